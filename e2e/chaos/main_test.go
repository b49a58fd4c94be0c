// Package chaos tests the promises of docs/how-it-works/reliability.md under faults and bad
// input. The flags' defaults make a short run; `make chaos` makes a long one.
package chaos

import (
	"flag"
	"log"
	"testing"
	"time"

	"github.com/portico-proxy/portico/e2e/rig"
)

var (
	seed     = flag.Int("seed", 1, "decides every random choice")
	rounds   = flag.Int("rounds", 1, "how often each fault strikes; the random Services grow with it")
	longest  = flag.Duration("longest", 2*time.Second, "the longest that a fault of the chaos run lasts")
	pause    = flag.Duration("pause", 400*time.Millisecond, "how long the clients of the chaos run wait between connections")
	outage   = flag.Duration("outage", 0, "how long an outage goes on once Portico has noticed it")
	services = flag.Int("services", 5, "how many Services come and go in each round of the search for leaks")
)

const exposed, address, claims = "portico/Exposed", "portico/Address", "portico/Claims"

func TestMain(m *testing.M) {
	if err := rig.Build(); err != nil {
		log.Fatal(err)
	}
	rig.Main(m)
}
