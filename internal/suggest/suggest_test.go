package suggest

import "testing"

func TestClosest(t *testing.T) {
	known := []string{"serve", "render", "source-ranges", "idle-timeout", "connect-timeout"}
	for word, want := range map[string]string{
		"sevre":        "serve",
		"RENDER":       "render",
		"sourceranges": "source-ranges",
		"ranges":       "source-ranges",
		"idle":         "idle-timeout",
		"banana":       "",
		"":             "",
	} {
		if got, ok := Closest(word, known); got != want || ok != (want != "") {
			t.Errorf("Closest(%q) = %q, %v; want %q", word, got, ok, want)
		}
	}
}
