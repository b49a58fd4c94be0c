package bench

import (
	"fmt"
	"io"
	"net"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

var (
	connections = load{clients: 8, work: connect, perSecond: figure, cpuEach: microseconds}
	datagrams   = load{clients: 8, work: exchangeDatagrams, perSecond: figure, cpuEach: microseconds}
	uploads     = load{
		clients: 2, work: upload,
		perSecond: func(bytes float64) string { return megabytes(bytes) + "/s" },
		cpuEach:   func(seconds float64) string { return duration(seconds * 1e9) },
	}
)

// message is a small request or datagram.
var message = make([]byte, 100)

func connect(to rig.Target, until time.Time) (connections int, err error) {
	for ; err == nil && (connections == 0 || time.Now().Before(until)); connections++ {
		_, err = to.Greeting()
	}
	return connections, err
}

// upload ends when the pod has read everything, so that what waits in buffers is not counted early.
func upload(to rig.Target, until time.Time) (bytes int, err error) {
	conn, err := to.Dial()
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(until.Add(rig.Patience))
	chunk := make([]byte, 256<<10)
	for ; bytes == 0 || time.Now().Before(until); bytes += len(chunk) {
		if _, err := conn.Write(chunk); err != nil {
			return 0, err
		}
	}
	if err := conn.Conn.(*net.TCPConn).CloseWrite(); err != nil {
		return 0, err
	}
	_, err = io.Copy(io.Discard, conn)
	return bytes, err
}

// exchangeDatagrams keeps a few datagrams of one session on their way. All clients
// together send too few to overflow a socket's buffer, so a lost one is an error.
func exchangeDatagrams(to rig.Target, until time.Time) (answered int, err error) {
	const inFlight = 8
	conn, err := net.Dial("udp", to.String())
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(until.Add(rig.Patience))
	answer := make([]byte, len(message))
	for sent := 0; sent == 0 || answered < sent; answered++ {
		for ; sent < answered+inFlight && (sent == 0 || time.Now().Before(until)); sent++ {
			if _, err := conn.Write(message); err != nil {
				return 0, err
			}
		}
		if _, err := conn.Read(answer); err != nil {
			return 0, fmt.Errorf("%d of %d datagrams through %s were answered: %w", answered, sent, to, err)
		}
	}
	return answered, nil
}
