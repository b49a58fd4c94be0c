package rig

import (
	"io"
	"net/http"
	"strings"
	"sync"
)

// lag holds back the bodies of responses whose path has a text.
type lag struct {
	text     string
	released chan struct{}
}

// Lag holds back what the API sends on paths that hold the text, until release is
// called. Unlike Stall it acts on open watches, and their clients cannot tell.
func (p *APIProxy) Lag(text string) (release func()) {
	released := make(chan struct{})
	p.locked(func() { p.lag = lag{text, released} })
	return sync.OnceFunc(func() { close(released) })
}

func (p *APIProxy) letLag(response *http.Response) error {
	response.Body = laggingBody{response.Body, response.Request, p}
	return nil
}

type laggingBody struct {
	io.ReadCloser
	request *http.Request
	proxy   *APIProxy
}

func (b laggingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	var now lag
	b.proxy.locked(func() { now = b.proxy.lag })
	if now.released != nil && strings.Contains(b.request.URL.Path, now.text) {
		select {
		case <-now.released:
		case <-b.request.Context().Done():
		}
	}
	return n, err
}
