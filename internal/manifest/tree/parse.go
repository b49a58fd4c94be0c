package tree

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/portico-proxy/portico/internal/model"
)

// firstLine is the number that parsed nodes give to a section's first line. The YAML
// parser leaves a line 1 out of its errors, so it is given an empty line first.
const firstLine = 2

func (s section) position(line int) Position {
	return Position{s.start.Source, s.start.Line + max(line-firstLine, 0)}
}

var jsonStart = regexp.MustCompile(`^\s*(\[\s*)*\{\s*["}]`)

// parse tries JSON first, as kubectl does: YAML in flow style starts in the same way.
func (s section) parse() (documents []*yaml.Node, err error) {
	var jsonErr error
	if jsonStart.MatchString(s.text) {
		if documents, jsonErr = s.parseJSON(); jsonErr == nil {
			return documents, nil
		}
	}
	if documents, err = parseYAML(s.text); err != nil {
		return nil, cmp.Or(jsonErr, s.yamlError(err))
	}
	return documents, nil
}

// parseJSON exists because JSON is not quite YAML: values may follow one another
// with nothing between, and strings may hold surrogate pairs.
func (s section) parseJSON() ([]*yaml.Node, error) {
	decoder := json.NewDecoder(strings.NewReader(s.text))
	decoder.UseNumber()
	open := []*yaml.Node{{}} // the stream, then each map or list that has not ended
	for line := firstLine; ; {
		start := decoder.InputOffset()
		token, err := decoder.Token()
		line += strings.Count(s.text[start:decoder.InputOffset()], "\n")
		switch {
		case errors.Is(err, io.EOF) && len(open) == 1:
			return open[0].Content, nil
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return nil, s.position(line).Errorf("not valid JSON: it is truncated")
		case err != nil:
			return nil, s.position(line).Errorf("not valid JSON: %v", err)
		}
		parent, n := open[len(open)-1], &yaml.Node{Kind: yaml.ScalarNode, Line: line, Value: fmt.Sprint(token)}
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			n.Kind, open = yaml.MappingNode, append(open, n)
		case json.Delim('['):
			n.Kind, open = yaml.SequenceNode, append(open, n)
		case nil:
			n.Value = "null"
		case n.Value: // only a string equals its own text
			n.Style = yaml.DoubleQuotedStyle
		}
		parent.Content = append(parent.Content, n)
	}
}

func parseYAML(text string) (documents []*yaml.Node, err error) {
	decoder := yaml.NewDecoder(strings.NewReader("\n" + text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, document.Content...)
	}
}

var yamlErrorParts = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// anchorName is left out of errors, since it may be a Secret's value that starts with "*".
var anchorName = regexp.MustCompile(`anchor '[^']*'`)

// maxReparsed is the longest document that is parsed again to find an error's line.
const maxReparsed = 256 << 10

// yamlError adds the position to a syntax error. The parser names the start of the
// enclosing block, or no line, so look for the fewest lines that fail in the same way.
func (s section) yamlError(err error) error {
	parts := yamlErrorParts.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // zero if there is none
	message := model.Text(anchorName.ReplaceAllString(parts[2], "anchor"), 200)
	if len(s.text) <= maxReparsed {
		lines := slices.Collect(strings.Lines(s.text))
		i := sort.Search(len(lines)-1, func(i int) bool {
			_, again := parseYAML(strings.Join(lines[:i+1], ""))
			return again != nil && again.Error() == err.Error()
		})
		// The quotes show a tab. The value is left out: it may be a Secret's.
		key, _, isKey := strings.Cut(strings.TrimSuffix(lines[i], "\n"), ":")
		if text := strings.IndexFunc(key, isBase64); !isKey && text >= 0 { // It may be a line of a private key.
			key = key[:text]
		}
		line, message = firstLine+i, fmt.Sprintf("%s, in the line that starts with %.16q", message, key)
	}
	if before, _, found := strings.Cut(s.text, "\u00a0"); found { // which no editor shows
		message += fmt.Sprintf("; line %d has a no-break space (U+00A0)", s.start.Line+strings.Count(before, "\n"))
	}
	return s.position(line).Errorf("not valid YAML: %s", message)
}

func isBase64(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '+' || r == '/' }
