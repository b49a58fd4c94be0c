package envoy

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

func withNames(t *testing.T, names int) *Translator {
	translator := NewTranslator(Options{SNIPort: 6443, TunnelPort: 8088, AcceptProxy: true, AccessLog: true})
	for i := range names {
		addName(t, translator, i)
	}
	return translator
}

func addName(t *testing.T, translator *Translator, i int) {
	host := fmt.Sprint(i, ".example.com")
	o := onlyShared(service(fmt.Sprint("s", i), 443, sni(host), tunnel(host+":443")))
	if _, errs := translator.Apply([]model.Change{{Service: o.Service, New: o}}); errs != nil {
		t.Fatal(errs)
	}
}

// A resource's version is a hash of its bytes. With other bytes, a new Portico would
// send a running Envoy the same listener again.
func TestThePartsAreTheEncodingOfTheWhole(t *testing.T) {
	for _, names := range []int{0, 12, 3 * maxBlock} {
		shared := withNames(t, names).Shared()
		if len(shared) != 2 {
			t.Fatalf("%d shared resources", len(shared))
		}
		for i, r := range shared {
			if !bytes.Equal(slices.Concat(r.Parts...), encode(t, decoded(shared)[i].Message)) {
				t.Errorf("%s with %d names has other bytes in parts", r.Name, names)
			}
		}
	}
}

func TestOneMoreNameBuildsNoOther(t *testing.T) {
	allocations := func(names int) float64 {
		translator := withNames(t, names)
		return testing.AllocsPerRun(10, func() {
			names++
			addName(t, translator, names)
			translator.Shared()
		})
	}
	if few, many := allocations(20), allocations(200); many > 1.2*few {
		t.Errorf("a name takes %.0f allocations among 200, and %.0f among 20", many, few)
	}
}
