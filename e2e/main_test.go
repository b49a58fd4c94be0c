// Package e2e tests the built binary with a real API server and a real Envoy.
// What a lower layer can show is tested there. Package rig says how to write one.
package e2e

import (
	"log"
	"testing"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestMain(m *testing.M) {
	if err := rig.Build(); err != nil {
		log.Fatal(err)
	}
	rig.Main(m)
}
