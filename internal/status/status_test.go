package status

import (
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

func BenchmarkDecideBehindAFront(b *testing.B) {
	in := input(model.ChosenPort, 80)
	in.Network, in.Replicas = withFronts(frontOf("front", "lb.example", tcp(80))), []Replica{self("", 5)}
	in.Current = Decide(in).Status
	b.ReportAllocs()
	for b.Loop() {
		Decide(in)
	}
}
