package claims

import (
	"slices"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

func TestStoredText(t *testing.T) {
	for message, held := range map[string][]string{
		"":         nil,
		"5432/tcp": {"5432/tcp"},
		"53/tcp, 53/udp, *.example.com, db.example.com": {"53/tcp", "53/udp", "*.example.com", "db.example.com"},
	} {
		if got := Format(held); got != message {
			t.Errorf("Format(%q) = %q, want %q", held, got, message)
		}
		if got := Parse(message); !slices.Equal(got, held) {
			t.Errorf("Parse(%q) = %q, want %q", message, got, held)
		}
	}
}

func TestAClaimThatDoesNotFitIsLeftOutWhole(t *testing.T) {
	if got := Format([]string{"80/tcp", strings.Repeat("a", model.MaxMessage-8), "b.example.com"}); got != "80/tcp, b.example.com" {
		t.Errorf("got %.40q", got)
	}
}
