// Package manual reads the examples in a page of the manual, for the tests that
// check or run them.
package manual

import (
	"regexp"
	"strings"
)

// Block is a fenced block of code.
type Block struct {
	// Heading is the last one before the block.
	Heading        string
	Language, Text string
}

var headingOrBlock = regexp.MustCompile("(?m)^#+ (.+)$|^ *```(\\w*)\n((?s:.*?))^ *```")

// Blocks returns the blocks of a page, in order.
func Blocks(page string) (blocks []Block) {
	var heading string
	for _, m := range headingOrBlock.FindAllStringSubmatch(page, -1) {
		if m[1] != "" {
			heading = m[1]
		} else {
			blocks = append(blocks, Block{heading, m[2], m[3]})
		}
	}
	return blocks
}

// FileName returns the name that a first line such as "# db.yaml" gives the block, if any.
func (b Block) FileName() string {
	line, _, _ := strings.Cut(b.Text, "\n")
	if name, ok := strings.CutPrefix(line, "# "); ok && strings.HasSuffix(name, ".yaml") {
		return name
	}
	return ""
}

// Command is a line for a shell, with the output that the page shows for it.
type Command struct{ Line, Output string }

// Commands returns the lines of an "sh" block, or those after a prompt in a "console" block.
func (b Block) Commands() (commands []Command) {
	if b.Language != "sh" && b.Language != "console" {
		return nil
	}
	for line := range strings.Lines(strings.ReplaceAll(b.Text, "\\\n", " ")) {
		if typed, prompted := strings.CutPrefix(line, "$ "); prompted || b.Language == "sh" {
			commands = append(commands, Command{Line: strings.TrimSpace(typed)})
		} else if len(commands) > 0 {
			commands[len(commands)-1].Output += line
		}
	}
	return commands
}

var ageAtEndOfLine = regexp.MustCompile(`(?m) \d+[smhd](\d+[smh])?$`)

// Shows reports whether the page's output stands for a real one. Spacing and the
// ages in a table may differ, and "..." stands for any text.
func (c Command) Shows(output string) bool {
	normalize := func(text string) string {
		return strings.Join(strings.Fields(ageAtEndOfLine.ReplaceAllString(text, " AGE")), " ")
	}
	parts := strings.Split(normalize(c.Output), "...")
	for i, part := range parts {
		parts[i] = regexp.QuoteMeta(strings.TrimSpace(part))
	}
	return regexp.MustCompile("^" + strings.Join(parts, ".*") + "$").MatchString(normalize(output))
}
