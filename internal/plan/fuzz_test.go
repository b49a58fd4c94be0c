package plan

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/portico-proxy/portico/internal/annotation"
)

// Whatever two annotations hold, planning ends, assigns no port or name twice, and
// reports each problem in one short, printable line.
func FuzzAnnotations(f *testing.F) {
	const examplePorts = "https=443:30443, ssh=22:30022, dns=53:30053/udp"
	page, err := os.ReadFile("../../docs/reference/annotations.md")
	examples := regexp.MustCompile(`\| Example \| .(.*). \|`).FindAllStringSubmatch(string(page), -1)
	if len(examples) != int(annotation.NumKeys) {
		f.Fatalf("docs/reference/annotations.md has %d examples, want one for each annotation (%v)", len(examples), err)
	}
	keys := annotation.AllKeys()
	for i := range keys {
		for _, example := range examples {
			f.Add(uint8(i), example[1], uint8(i+1), "\x00\xff,;=>/:*-\n")
		}
	}
	f.Fuzz(func(t *testing.T, key1 uint8, value1 string, key2 uint8, value2 string) {
		p := planAll(testConfig(), given(pods("x", examplePorts, "10.0.0.1"),
			svc("x", examplePorts, "expose: true, SNI, Tunneling", keys[int(key1)%len(keys)]+": "+value1, keys[int(key2)%len(keys)]+": "+value2)))
		if err := checkDistinct(p.Outcomes()); err != nil {
			t.Error(err)
		}
		for _, o := range p.Outcomes() {
			for _, problem := range o.Problems {
				if m := problem.Message; len(m) > 4096 || !utf8.ValidString(m) || strings.ContainsFunc(m, func(r rune) bool { return r < ' ' }) {
					t.Errorf("the message %q is not one short line", m)
				}
			}
		}
	})
}
