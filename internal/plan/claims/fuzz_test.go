package claims

import (
	"slices"
	"strconv"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

// Whatever a status holds, and however many ports are added to it, the message fits a
// condition and reads back as no other claims. None is lost while the ports fit in groups.
func FuzzStoredText(f *testing.F) {
	f.Add("53/udp, 5432+5433/tcp, *.example.com", uint16(0))
	f.Add("a.example.com,b+c/sctp", uint16(4000))
	f.Add("1/udp", uint16(6000))
	f.Fuzz(func(t *testing.T, stored string, added uint16) {
		held := Parse(stored)
		for i := range int(added) % 8000 {
			held = append(held, strconv.Itoa(10000+i)+"/tcp")
		}
		message := Format(held)
		if len(message) > model.MaxMessage {
			t.Fatalf("the message has %d bytes", len(message))
		}
		unread := map[string]int{}
		for _, claim := range held {
			unread[claim]++
		}
		read := Parse(message)
		for _, claim := range read {
			if unread[claim]--; unread[claim] < 0 {
				t.Fatalf("%q is read back, and was not written", claim)
			}
		}
		if len(stored) < 500 && added <= 4500 && len(read) != len(held) {
			t.Errorf("%d of %d claims are read back", len(read), len(held))
		}
		if added == 0 && len(stored) < 500 && !slices.Equal(read, held) {
			t.Errorf("%q is read back as %q", held, read)
		}
	})
}
