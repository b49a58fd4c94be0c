package model

import (
	"fmt"
	"strings"
)

// List joins the first items, up to limit, for a message, and counts the rest:
// "a, b and 3 more".
func List[T any](items []T, limit int) string {
	words := make([]string, min(len(items), limit))
	for i := range words {
		words[i] = fmt.Sprint(items[i])
	}
	if more := len(items) - len(words); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(words, ", "), more)
	}
	return strings.Join(words, ", ")
}
