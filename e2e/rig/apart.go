package rig

import (
	"fmt"
	"testing"
)

// StartEnvoyApart starts an Envoy in a network of its own, as on another
// machine: it binds the same addresses as this network's Envoy, takes none of
// its clients and reaches no pod. The configuration must put xDS and the admin
// interface on Unix sockets.
func StartEnvoyApart(t testing.TB, config string) *Envoy {
	t.Helper()
	furnish := fmt.Sprintf(`%[1]s link set lo up && %[1]s route add local %s dev lo && exec "$@"`, Tool(t, "ip"), Network)
	return startEnvoy(t, []string{Tool(t, "unshare"), "--net", "sh", "-c", furnish, "sh", Tool(t, "envoy")}, config)
}
