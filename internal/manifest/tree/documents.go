package tree

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on one input. docs/reference/files.md states them.
const (
	maxBytes      = 32 << 20
	maxDocuments  = 100_000
	maxEntries    = 1_000_000 // in one document
	maxDepth      = 200
	maxAliasBytes = 16 << 20 // that aliases add, with nodeBytes for each value
	nodeBytes     = 80
)

// ReadText reads r to its end, and returns it as UTF-8 with "\n" at the end of each
// line. A byte that is not valid, as from Latin-1 in a comment, becomes U+FFFD.
// source is what messages call the input.
func ReadText(source string, r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err != nil {
		return "", fmt.Errorf("%s: %w", source, err)
	}
	if len(data) > maxBytes {
		return "", fmt.Errorf("%s: larger than %d MiB, which is the limit: split the file", source, maxBytes>>20)
	}
	// These decoders replace what they cannot read, and never fail.
	text, _, _ := transform.String(transform.Chain(unicode.BOMOverride(transform.Nop), unicode.UTF8.NewDecoder()), string(data))
	// Files joined by cat have a byte-order mark at the start of a later line.
	for _, lineEnd := range []string{"\r\r\n", "\r\n", "\r", "\n\uFEFF"} {
		text = strings.ReplaceAll(text, lineEnd, "\n")
	}
	if before, _, found := strings.Cut(text, "\x00"); found {
		return "", Position{source, 1 + strings.Count(before, "\n")}.Errorf(
			"the text has a NUL byte, as UTF-16 without a byte-order mark does: save it as UTF-8, or as UTF-16 with the mark")
	}
	return text, nil
}

// EachDocument calls visit with the documents of text that are not empty, one at a
// time so that a long stream takes little memory. It stops at the first error.
func EachDocument(source, text string, visit func(*Node) error) error {
	sections, err := split(source, text)
	if err != nil {
		return err
	}
	c := converter{aliasBudget: maxAliasBytes}
	for _, c.section = range sections {
		documents, err := c.section.parse()
		if err != nil {
			return err
		}
		for _, document := range documents {
			n, err := c.convert(document, 0, false)
			if err == nil && n.Kind != Null {
				err = visit(n)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// section is the text between two document markers. In JSON it can hold several documents.
type section struct {
	start Position
	text  string
}

// markerOf returns the document marker with which line starts, or nothing. A directive
// counts as one, so that it is dropped: the parser refuses that of YAML 1.2.
func markerOf(line string) string {
	switch line = strings.TrimSuffix(line, "\n"); line[:min(len(line), 4)] {
	case "---", "--- ", "---\t", "...", "... ", "...\t":
		return line[:3]
	}
	if strings.HasPrefix(line, "%YAML ") {
		return line
	}
	return ""
}

// split cuts text at its markers, and refuses what would take too much memory to parse.
func split(source, text string) ([]section, error) {
	sections := []section{{Position{source, 1}, text}}
	here, entries := Position{Source: source}, 0
	for line := range strings.Lines(text) {
		here.Line++
		if marker := markerOf(line); marker != "" {
			if len(sections) > maxDocuments {
				return nil, here.Errorf("more than %d documents, which is the limit: split the file", maxDocuments)
			}
			last := &sections[len(sections)-1]
			last.text = last.text[:len(last.text)-len(text)]
			sections, entries = append(sections, section{here, text[len(marker):]}), 0
		}
		text = text[len(line):]
		if entries += countEntries(line); entries > maxEntries {
			return nil, here.Errorf("a document has more than %d entries, which is the limit: split it with ---", maxEntries)
		}
	}
	return sections, nil
}

// countEntries counts the punctuation that can start an entry of a map or list.
// The parser builds a whole document, at some 200 bytes for each value, before
// anything can be checked; this bounds the values beforehand.
func countEntries(line string) int {
	n := 0
	for i, c := range []byte(line) {
		switch c {
		case ',', '[', '{':
			n++
		case ':', '-', '?':
			// A byte beyond ASCII may start one of YAML's rarer line breaks.
			if i+1 == len(line) || line[i+1] <= ' ' || line[i+1] >= 0x80 {
				n++
			}
		}
	}
	return n
}
