package tree

import (
	"fmt"
	"io"
)

// The limits on one input. docs/files.md states them.
const (
	maxBytes      = 32 << 20
	maxDocuments  = 100_000
	maxEntries    = 1_000_000 // in one document
	maxDepth      = 200
	maxAliasBytes = 16 << 20 // that aliases add, with nodeBytes for each value
	nodeBytes     = 80
)

// ReadAll reads r to its end, unless it is longer than the limit on a file.
func ReadAll(source string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	if len(data) > maxBytes {
		return nil, &Error{Source: source, Message: fmt.Sprintf("larger than %d MiB, which is the limit: split the file", maxBytes>>20)}
	}
	return data, nil
}

// countEntries counts the punctuation that can start an entry of a map or list.
// The YAML parser builds a whole document, at some 200 bytes for each value,
// before anything can be checked; this bounds the values beforehand.
func countEntries(line []byte) int {
	n := 0
	for i, c := range line {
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

func tooDeep(line int) *Error {
	return errorAt(line, "nested more than %d levels deep, which is the limit", maxDepth)
}
