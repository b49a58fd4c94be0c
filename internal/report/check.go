package report

import (
	"fmt"

	"github.com/portico-proxy/portico/internal/model"
)

// Check is the answer of `portico check`.
type Check struct {
	// Services counts those in the files, and ForPortico the ones among them that were checked.
	Services   int       `json:"services"`
	ForPortico int       `json:"forPortico"`
	Findings   []Finding `json:"findings"`
	// Unreadable has a message for each input that could not be checked.
	Unreadable []string `json:"unreadable"`
}

// Finding is a mistake in a file or, if Warning is set, something that may be meant.
type Finding struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Object string `json:"object,omitempty"` // as in "Service shop/db"
	model.Problem
}

// Errors counts the findings that are mistakes.
func (c Check) Errors() (n int) {
	for _, f := range c.Findings {
		if !f.Warning {
			n++
		}
	}
	return n
}

// Text has a line for each finding, in the form that editors and CI systems link to, and a summary.
func (c Check) Text(style Style) string {
	p := &page{style: style}
	for _, f := range c.Findings {
		level := paint(red, "error: ")
		if f.Warning {
			level = paint(yellow, "warning: ")
		}
		p.line(plain(fmt.Sprintf("%s:%d: ", f.File, f.Line)), level, problemText(f.Object, f.Problem))
	}
	summary := fmt.Sprintf("%s, %d for Portico: %s, %s", counted(c.Services, "Service"), c.ForPortico,
		counted(c.Errors(), "error"), counted(len(c.Findings)-c.Errors(), "warning"))
	if len(c.Unreadable) > 0 {
		summary += ", " + counted(len(c.Unreadable), "input") + " not read"
	}
	p.line(plain(summary))
	return p.b.String()
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
