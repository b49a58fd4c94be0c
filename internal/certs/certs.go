// Package certs makes a server's TLS configuration from files that are
// replaced while it runs. It must not know what the server speaks.
package certs

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"sync"

	"go.uber.org/zap"
)

// ServerTLS returns a configuration that presents the certificate and, if
// clientCAFile is not empty, admits only clients certified by an authority in it.
//
// The files are read at each handshake, so there is nothing to watch or to
// stop, and a change applies to the next connection and leaves open ones
// alone. While they do not make a valid set, the last good one is used.
func ServerTLS(certFile, keyFile, clientCAFile string, log *zap.Logger) (*tls.Config, error) {
	if certFile == "" || keyFile == "" {
		return nil, errors.New("TLS needs both a certificate and its key")
	}
	r := &reloader{paths: fileSet{certFile, keyFile, clientCAFile}, log: log}
	if _, err := r.load(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: r.current}, nil
}

// fileSet is the three files, by path or by content.
type fileSet struct{ cert, key, clientCA string }

type reloader struct {
	paths fileSet
	log   *zap.Logger

	mu      sync.Mutex
	loaded  fileSet
	config  *tls.Config
	failure string // the last one logged
}

func (r *reloader) current(*tls.ClientHelloInfo) (*tls.Config, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	changed, err := r.load()
	if err != nil {
		if err.Error() != r.failure {
			r.log.Warn("keeping the previous TLS certificates", zap.Error(err))
		}
		r.failure = err.Error()
		return r.config, nil
	}
	if changed {
		r.log.Info("reloaded the TLS certificates", zap.Time("expires", r.config.Certificates[0].Leaf.NotAfter))
	}
	r.failure = ""
	return r.config, nil
}

// load replaces the configuration if the files have changed and are valid.
func (r *reloader) load() (changed bool, err error) {
	cert, certErr := read("certificate", r.paths.cert)
	key, keyErr := read("key", r.paths.key)
	clientCA, caErr := read("client CA", r.paths.clientCA)
	if err := cmp.Or(certErr, keyErr, caErr); err != nil {
		return false, err
	}
	now := fileSet{cert, key, clientCA}
	if r.config != nil && now == r.loaded {
		return false, nil
	}
	config, err := configure(r.paths, now)
	if err != nil {
		return false, err
	}
	r.loaded, r.config = now, config
	return true, nil
}

func read(what, path string) (string, error) {
	if path == "" {
		return "", nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("reading the TLS %s: %w", what, err)
	}
	return string(content), nil
}

func configure(paths, content fileSet) (*tls.Config, error) {
	chain, err := certificates(content.cert)
	if err != nil {
		return nil, fmt.Errorf("TLS certificate %s: %w", paths.cert, err)
	}
	pair, err := tls.X509KeyPair([]byte(content.cert), []byte(content.key))
	if err != nil {
		return nil, fmt.Errorf("TLS key %s, for certificate %s: %w", paths.key, paths.cert, err)
	}
	pair.Leaf = chain[0]
	config := &tls.Config{
		MinVersion:   tls.VersionTLS12,
		Certificates: []tls.Certificate{pair},
		// A resumed session would outlive the authority that signed the client's certificate.
		SessionTicketsDisabled: true,
	}
	if paths.clientCA == "" {
		return config, nil
	}

	authorities, err := certificates(content.clientCA)
	if err != nil {
		return nil, fmt.Errorf("TLS client CA %s: %w", paths.clientCA, err)
	}
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	for _, authority := range authorities {
		config.ClientCAs.AddCert(authority)
	}
	return config, nil
}

// certificates is stricter than the standard library, which would take the
// first half of a bundle that is still being written for the whole.
func certificates(content string) ([]*x509.Certificate, error) {
	var all []*x509.Certificate
	block, rest := pem.Decode([]byte(content))
	for ; block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		all = append(all, certificate)
	}
	if bytes.Contains(rest, []byte("-----")) {
		return nil, errors.New("the file ends in the middle of a PEM block")
	}
	if len(all) == 0 {
		return nil, errors.New("the file holds no PEM certificate")
	}
	return all, nil
}
