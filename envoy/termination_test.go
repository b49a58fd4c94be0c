package envoy

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

// These sums are pinned for the reason that TestListenerBytesArePinned gives.
func TestTLSListenerBytesArePinned(t *testing.T) {
	for tls, want := range map[model.Termination]string{
		{On: true}: "467a66c4ec5a",
		{On: true, ClientCertificates: true, ALPN: "postgresql"}: "1d08b73e2cef",
	} {
		db := service("db", 5432, frontend(func(f *model.Frontend) { f.Routes[0].TLS = tls }))
		if got := fmt.Sprintf("%.6x", sha256.Sum256(encode(t, listenersOf(t, Options{}, db)["shop/db-5432"]))); got != want {
			t.Errorf("%+v: got %q, want %q: an upgrade would close its connections", tls, got, want)
		}
	}
}
