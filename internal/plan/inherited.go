package plan

import (
	"regexp"
	"strings"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// This file writes and reads the InheritedRanges condition. A team can read neither
// Portico's flags nor, often, its own Namespace, and must still know who can connect.
// The message is a stored format:
//
//	source-ranges: 10.0.0.0/8 (-default source-ranges); deny-ranges: 10.1.0.0/16, 10.2.0.0/16 (-default deny-ranges)

var inheritedEntry = regexp.MustCompile(`([a-z-]+): ([^;(]*) \(([^)]*)\)`)

// reportInheritedRanges takes a Service that has its defaults filled in.
func (c *Config) reportInheritedRanges(s *service, p *policy, o *model.Outcome) {
	var entries []string
	add := func(level *annotation.Config, key annotation.Key) {
		if !level.Inherited(key) {
			return
		}
		setting := level.Explain(key)
		if ranges := annotation.RangesIn(setting.Value); ranges != nil {
			entries = append(entries, setting.Name+": "+model.List(ranges, len(ranges))+" ("+setting.From+")")
		}
	}
	add(&s.request.Config, annotation.SourceRanges)
	add(&p.namespace.Defaults, annotation.DenyRanges)
	add(&c.Defaults.Defaults, annotation.DenyRanges)
	if entries == nil {
		return
	}
	condition := model.Condition{Type: model.InheritedRanges, True: true, Reason: model.RangesListed, Message: strings.Join(entries, "; ")}
	if len(condition.Message) > model.MaxMessage {
		condition.Reason, condition.Message = model.TooManyRanges, "The Service inherits more ranges than a condition can list."
	}
	o.Conditions = append(o.Conditions, condition)
}

// InheritedRangesIn returns the settings that the conditions of a Service say it inherits.
func InheritedRangesIn(conditions model.Conditions) (settings []model.Setting) {
	condition, _ := conditions.Get(model.InheritedRanges)
	for _, entry := range inheritedEntry.FindAllStringSubmatch(condition.Message, -1) {
		settings = append(settings, model.Setting{Name: entry[1], Value: entry[2], From: entry[3]})
	}
	return settings
}
