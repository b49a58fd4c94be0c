// Package claims formats and parses the message of the Claims condition, such as
// "53/udp, 5432/tcp, db.example.com": the ports and hostnames that a Service holds.
// The text is a stored format, which every version of Portico must be able to read.
package claims

import (
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

const separator = ", "

// Format returns the message. It leaves out the claims that do not fit in a condition.
func Format(held []string) string {
	var message strings.Builder
	for _, claim := range held {
		if message.Len()+len(separator+claim) <= model.MaxMessage {
			message.WriteString(separator + claim)
		}
	}
	return strings.TrimPrefix(message.String(), separator)
}

// Parse returns the claims in a message.
func Parse(message string) []string {
	return strings.Fields(strings.ReplaceAll(message, ",", " "))
}
