package report

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/portico-proxy/portico/internal/model"
)

// Style is the way in which text is written.
type Style bool

// The styles. Coloured is for a terminal.
const (
	Plain    Style = false
	Coloured Style = true
)

// colour is the parameter of an ANSI escape, or empty for none.
type colour string

const (
	bold   colour = "1"
	faint  colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

// cell is the only way on to a page, so no user's text can move the cursor or
// start a line of its own.
type cell struct {
	text   string
	colour colour
}

func paint(c colour, text string) cell { return cell{model.Text(text, model.MaxMessage), c} }

func plain(text string) cell { return paint("", text) }

// page collects text, in paragraphs.
type page struct {
	style     Style
	noHeaders bool
	b         strings.Builder
}

func (p *page) write(c cell) {
	if p.style == Plain || c.colour == "" {
		p.b.WriteString(c.text)
		return
	}
	p.b.WriteString("\x1b[" + string(c.colour) + "m" + c.text + "\x1b[0m")
}

func (p *page) line(cells ...cell) {
	for _, c := range cells {
		p.write(c)
	}
	p.b.WriteByte('\n')
}

// paragraph starts the next one, with a first line if cells are given.
func (p *page) paragraph(cells ...cell) {
	if p.b.Len() > 0 {
		p.line()
	}
	if len(cells) > 0 {
		p.line(cells...)
	}
}

// section writes a table under a heading, unless it would be empty.
func section[T any](p *page, heading, header string, items []T, rowOf func(T) []cell) {
	if len(items) > 0 {
		p.paragraph(paint(bold, heading))
		table(p, indent, header, items, rowOf)
	}
}

// table writes a row for each item, under a header of comma-separated titles. An
// empty cell shows as a dash. A column whose title ends in "?" is left out when
// all its cells are empty.
func table[T any](p *page, indent, header string, items []T, rowOf func(T) []cell) {
	rows := make([][]cell, len(items))
	for i, item := range items {
		rows[i] = rowOf(item)
	}
	var titles []cell
	var shown, widths []int
	for column, title := range strings.Split(header, ",") {
		title, optional := strings.CutSuffix(title, "?")
		titles = append(titles, paint(faint, title))
		width := 0
		for _, row := range rows {
			width = max(width, utf8.RuneCountInString(row[column].text))
		}
		if width > 0 || !optional {
			shown, widths = append(shown, column), append(widths, max(width, len(title)))
		}
	}
	if !p.noHeaders {
		rows = slices.Concat([][]cell{titles}, rows)
	}
	for _, row := range rows {
		gap := indent
		for i, column := range shown {
			c := cell{cmp.Or(row[column].text, "-"), row[column].colour}
			p.b.WriteString(gap)
			p.write(c)
			gap = strings.Repeat(" ", widths[i]-utf8.RuneCountInString(c.text)+2)
		}
		p.line()
	}
}

func cellIf(shown bool, c cell) cell {
	if shown {
		return c
	}
	return cell{}
}
