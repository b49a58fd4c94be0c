// Package suggest finds what somebody meant to type.
package suggest

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Closest returns the known word that word is most likely a slip for: one that
// is a few edits away, or else one that contains it.
func Closest(word string, known []string) (string, bool) {
	word = strings.ToLower(word)
	best, least := "", max(len(word)/3, 2)+1
	for _, candidate := range known {
		if d := levenshtein.ComputeDistance(word, strings.ToLower(candidate)); d < least {
			best, least = candidate, d
		}
	}
	if best != "" || len(word) < 3 {
		return best, best != ""
	}
	for _, candidate := range known {
		if strings.Contains(strings.ToLower(candidate), word) {
			return candidate, true
		}
	}
	return "", false
}
