// Package claims formats and parses the message of the Claims condition, such as
// "53/udp, 5432/tcp, db.example.com": the ports and hostnames that a Service holds.
// The text is a stored format, which every version of Portico must be able to read.
package claims

import (
	"maps"
	"slices"
	"sort"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

const (
	separator = ", "
	// portsPerGroup keeps a group short, since one that does not fit is left out whole.
	portsPerGroup = 100
)

// Format returns the message. If it would be too long for a condition, the last ports
// share their protocol, as in "5432+5433/tcp". As few as possible do, since the first
// release skips such a group. Claims that still do not fit are left out.
func Format(held []string) string {
	if plain := strings.Join(held, separator); len(plain) <= model.MaxMessage {
		return plain
	}
	grouped := sort.Search(len(held), func(n int) bool {
		return len(separator+strings.Join(groupLast(held, n), separator)) <= model.MaxMessage
	})
	var message strings.Builder
	for _, claim := range groupLast(held, grouped) {
		if message.Len()+len(separator+claim) <= model.MaxMessage {
			message.WriteString(separator + claim)
		}
	}
	return strings.TrimPrefix(message.String(), separator)
}

// groupLast joins the ports among the last n claims into groups.
func groupLast(held []string, n int) []string {
	items, numbers := slices.Clone(held[:len(held)-n]), map[string][]string{}
	var names []string
	for _, claim := range held[len(held)-n:] {
		if number, protocol, isPort := strings.Cut(claim, "/"); isPort {
			numbers[protocol] = append(numbers[protocol], number)
		} else {
			names = append(names, claim)
		}
	}
	for _, protocol := range slices.Sorted(maps.Keys(numbers)) {
		for group := range slices.Chunk(numbers[protocol], portsPerGroup) {
			items = append(items, strings.Join(group, "+")+"/"+protocol)
		}
	}
	return append(items, names...)
}

// Parse returns the claims in a message.
func Parse(message string) []string {
	items := strings.Fields(strings.ReplaceAll(message, ",", " "))
	if !strings.Contains(message, "+") {
		return items
	}
	var held []string
	for _, item := range items {
		numbers, protocol, _ := strings.Cut(item, "/")
		if protocol != "tcp" && protocol != "udp" {
			held = append(held, item)
			continue
		}
		for number := range strings.SplitSeq(numbers, "+") {
			held = append(held, number+"/"+protocol)
		}
	}
	return held
}
