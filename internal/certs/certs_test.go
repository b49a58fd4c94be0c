package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// identity is a self-signed certificate, which is therefore its own authority.
type identity struct{ cert, key string }

func newIdentity(t *testing.T, name string) identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	return identity{
		cert: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
		key:  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pathsIn(dir string) fileSet {
	return fileSet{filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"), filepath.Join(dir, "ca.crt")}
}

func write(t *testing.T, paths, content fileSet) {
	t.Helper()
	check(t, os.WriteFile(paths.cert, []byte(content.cert), 0o600))
	check(t, os.WriteFile(paths.key, []byte(content.key), 0o600))
	check(t, os.WriteFile(paths.clientCA, []byte(content.clientCA), 0o600))
}

// handshake returns the name in the server's certificate, or "rejected".
func handshake(t *testing.T, server *tls.Config, as *identity) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer func() { check(t, l.Close()) }()
	serverErr := make(chan error, 1)
	go func() {
		conn, err := l.Accept()
		if err == nil {
			err = errors.Join(tls.Server(conn, server).Handshake(), conn.Close())
		}
		serverErr <- err
	}()

	client := &tls.Config{InsecureSkipVerify: true} // the test looks at the certificate itself
	if as != nil {
		pair, err := tls.X509KeyPair([]byte(as.cert), []byte(as.key))
		check(t, err)
		// Present it even when the server asks for another authority's.
		client.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	conn, err := tls.Dial("tcp", l.Addr().String(), client)
	if errors.Join(err, <-serverErr) != nil {
		return "rejected"
	}
	defer func() { _ = conn.Close() }()
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
}

func TestRotation(t *testing.T) {
	first, second := newIdentity(t, "first"), newIdentity(t, "second")
	older, newer := newIdentity(t, "older client"), newIdentity(t, "newer client")
	paths := pathsIn(t.TempDir())
	write(t, paths, fileSet{first.cert, first.key, older.cert})
	core, logs := observer.New(zap.InfoLevel)
	config, err := ServerTLS(paths.cert, paths.key, paths.clientCA, zap.New(core))
	check(t, err)

	for _, step := range []struct {
		name         string
		files        fileSet
		older, newer string // what each client sees
		log          string
	}{
		{"at first", fileSet{first.cert, first.key, older.cert}, "first", "rejected", ""},
		{"a certificate ahead of its key", fileSet{second.cert, first.key, older.cert}, "first", "rejected", "keeping"},
		{"then the key", fileSet{second.cert, second.key, older.cert}, "second", "rejected", "reloaded"},
		{"an empty CA file", fileSet{second.cert, second.key, ""}, "second", "rejected", "keeping"},
		{"half of a bundle", fileSet{second.cert, second.key, newer.cert + older.cert[:100]}, "second", "rejected", "keeping"},
		{"both authorities", fileSet{second.cert, second.key, newer.cert + older.cert}, "second", "second", "reloaded"},
		{"the older one retired", fileSet{second.cert, second.key, newer.cert}, "rejected", "second", "reloaded"},
	} {
		write(t, paths, step.files)
		if o, n := handshake(t, config, &older), handshake(t, config, &newer); o != step.older || n != step.newer {
			t.Errorf("%s: the clients saw %q and %q, want %q and %q", step.name, o, n, step.older, step.newer)
		}
		if got := handshake(t, config, nil); got != "rejected" {
			t.Errorf("%s: a client without a certificate got in", step.name)
		}
		var said []string
		for _, line := range logs.TakeAll() {
			said = append(said, strings.Fields(line.Message)[0])
		}
		if got := strings.Join(said, ","); got != step.log {
			t.Errorf("%s: logged %q, want %q", step.name, got, step.log)
		}
	}

	check(t, os.Remove(paths.key))
	if got := handshake(t, config, &newer); got != "second" {
		t.Errorf("with the key gone, the client saw %q", got)
	}
}

func TestWithoutClientCA(t *testing.T) {
	server, paths := newIdentity(t, "server"), pathsIn(t.TempDir())
	write(t, paths, fileSet{cert: server.cert + server.key})
	config, err := ServerTLS(paths.cert, paths.cert, "", zap.NewNop())
	check(t, err)
	if got := handshake(t, config, nil); got != "server" {
		t.Errorf("the client saw %q", got)
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	a, b, paths := newIdentity(t, "a"), newIdentity(t, "b"), pathsIn(t.TempDir())
	good := fileSet{a.cert, a.key, b.cert}
	for _, c := range []struct {
		paths, content fileSet
		want           string
	}{
		{fileSet{clientCA: paths.clientCA}, good, "both a certificate and its key"},
		{fileSet{paths.cert, paths.key + ".gone", ""}, good, "reading the TLS key"},
		{paths, fileSet{a.key, a.key, b.cert}, "tls.crt: the file holds no PEM certificate"},
		{paths, fileSet{a.cert, b.key, b.cert}, "does not match"},
		{paths, fileSet{a.cert, a.key, b.cert[:80]}, "ca.crt: the file ends in the middle"},
	} {
		write(t, paths, c.content)
		_, err := ServerTLS(c.paths.cert, c.paths.key, c.paths.clientCA, zap.NewNop())
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}
