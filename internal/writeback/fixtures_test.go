package writeback

import (
	"net/netip"
	"time"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/lease"
	"github.com/portico-proxy/portico/internal/model"
)

var (
	start = time.Unix(1_000_000, 0)
	db    = model.Name{Namespace: "ns", Name: "db"}
)

func at(seconds float64) time.Time { return start.Add(time.Duration(seconds * float64(time.Second))) }

func tcp(number uint16) model.Port { return model.Port{Number: number, Protocol: model.TCP} }

func endpoint(pod, address string) model.Endpoint {
	return model.Endpoint{Address: netip.MustParseAddrPort(address), Origin: model.Origin{Service: db, Pod: pod}}
}

// entry is a Service with one ready pod behind some ports, as of update 5.
func entry(mode model.Mode, ports ...uint16) board.Entry {
	o := &model.Outcome{Service: db, UID: "uid", Exposing: true,
		Backends: []model.Backend{{Name: "b", Endpoints: []model.Endpoint{endpoint("db-0", "10.0.0.1:80")}}}}
	for _, port := range ports {
		o.Frontends = append(o.Frontends, model.Frontend{Mode: mode, Port: tcp(port), Routes: []model.Route{{Backend: "b"}}})
	}
	return board.Entry{Outcome: o, Sequence: 5, Since: start}
}

func accepting(node string) witness { return witness{node: node, answered: true} }
func settling(node string) witness  { return witness{node: node, unsure: true} }

func stopping(node string) witness {
	return witness{node: node, unsure: true, hearsay: true, stopping: true}
}

func refusing(node, port string) witness {
	return witness{node: node, answered: true, refusals: []lease.Refusal{{Ports: []string{port}, Why: "cannot bind"}}}
}

// unheard is w as a new leader finds it.
func unheard(w witness) witness {
	w.answered, w.unsure, w.hearsay = false, true, true
	return w
}
