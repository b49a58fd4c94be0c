// Package check finds the mistakes in manifests before they are applied. The planner
// finds them. This package gives it the files and the live objects, and adds the lines.
package check

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/portico-proxy/portico/internal/manifest"
	"github.com/portico-proxy/portico/internal/manifest/tree"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
	"github.com/portico-proxy/portico/internal/report"
)

// The reasons of the findings that are about a file, and come from no Problem.
const (
	invalidManifest model.Reason = "InvalidManifest"
	skipped         model.Reason = "Skipped"
)

// Files checks the Services and Namespaces of some files, as if they were applied together.
func Files(flags Flags, files manifest.Inspection, live Live) report.Check {
	c := &checker{config: flags.withEveryMode(), flags: flags, live: live, defined: map[string]tree.Position{}}
	c.report.Findings, c.report.Unreadable = []report.Finding{}, []string{}
	for _, err := range files.Unreadable {
		c.report.Unreadable = append(c.report.Unreadable, model.Text(err.Error(), model.MaxMessage))
	}
	for _, e := range files.Malformed {
		c.add(e.Position, "", model.Problem{Reason: invalidManifest, Message: e.Message})
	}
	for _, s := range files.Skipped {
		// A document without a kind may be a chart's values, which can hold annotations too.
		unchecked := s.Tree.Has("kind") && mentionsPortico(s.Tree)
		c.add(s.Tree.Position, "", model.Problem{Reason: skipped, Message: s.Why, Warning: !unchecked})
	}
	for _, d := range files.Definitions {
		switch o := d.Object.(type) {
		case *corev1.Service:
			c.addService(d, o)
		case *corev1.Namespace:
			c.addNamespace(d, o)
		}
	}
	c.planServices()
	slices.SortStableFunc(c.report.Findings, func(a, b report.Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return c.report
}

type checker struct {
	flags  Flags
	config plan.Config
	live   Live
	report report.Check

	defined map[string]tree.Position // of the objects that are meant for Portico
	// others are the Namespaces, and the Services that are not meant for Portico.
	others []runtime.Object
	// services and edits are parallel, as edits and their Results are.
	services []manifest.Definition
	edits    []plan.Edit
}

func (c *checker) addService(d manifest.Definition, o *corev1.Service) {
	c.report.Services++
	edit := c.live.edit(d, o)
	if !c.config.Concerns(o) && !mentionsPortico(d.Tree) && (edit.Old == nil || !c.config.Concerns(edit.Old)) {
		c.others = append(c.others, edit.New)
		return
	}
	if c.report.ForPortico++; c.define(d) {
		c.services, c.edits = append(c.services, d), append(c.edits, edit)
	}
}

func (c *checker) addNamespace(d manifest.Definition, o *corev1.Namespace) {
	// Many applications declare the Namespace that they share, and say nothing of its limits.
	findings := plan.CheckNamespace(o)
	if findings == nil && !mentionsPortico(d.Tree) {
		return
	}
	if c.define(d) {
		c.others = append(c.others, o)
	}
	c.addFindings(d, findings)
}

// define reports the mistakes in an object's text, and whether this is its first definition.
func (c *checker) define(d manifest.Definition) bool {
	object := nameOf(d)
	for _, e := range d.Mistakes {
		c.add(e.Position, object, model.Problem{Reason: invalidManifest, Message: strings.TrimPrefix(e.Message, object+": ")})
	}
	first, twice := c.defined[object]
	if twice {
		c.add(d.Tree.Position, object, model.Problem{Reason: invalidManifest, Message: fmt.Sprintf("it is defined twice, first at %s", first)})
		return false
	}
	c.defined[object] = d.Tree.Position
	return true
}

var porticoKey = regexp.MustCompile(`(?i)^portico/|/expose$`)

// mentionsPortico also finds the annotations that a slip of indentation has put elsewhere.
func mentionsPortico(n *tree.Node) bool {
	return porticoKey.MatchString(n.Key) || slices.ContainsFunc(n.Children, mentionsPortico)
}

func (c *checker) planServices() {
	known := plan.New(c.config)
	for _, o := range slices.Concat(c.live.objects, c.others) {
		known.Set(c.config.Parse("", o))
	}
	known.Flush()
	run := func(config plan.Config, edits []plan.Edit) []plan.Result {
		k := config.NewCheck(edits...)
		k.WithoutCluster = c.live.services == nil
		k.Read(known)
		return k.Run()
	}

	results, otherwise := run(c.config, c.edits), run(c.flags.withEverySetting(c.config, c.edits))
	for i, d := range c.services {
		// A warning that a missing flag would remove may not be true of the installation.
		findings := slices.DeleteFunc(results[i].After.Findings, func(f model.Problem) bool {
			return f.Warning && !slices.Contains(otherwise[i].After.Findings, f)
		})
		if !d.Invalid && !slices.ContainsFunc(findings, func(f model.Problem) bool { return !f.Warning }) {
			findings = append(findings, results[i].Closing...)
		}
		c.addFindings(d, findings)
	}
}

func (c *checker) addFindings(d manifest.Definition, findings []model.Problem) {
	for _, f := range findings {
		c.add(positionOf(d.Tree, f.Field), nameOf(d), f)
	}
}

func (c *checker) add(at tree.Position, object string, p model.Problem) {
	c.report.Findings = append(c.report.Findings, report.Finding{File: at.Source, Line: at.Line, Object: object, Problem: p})
}

func nameOf(d manifest.Definition) string {
	name := model.Name{Namespace: d.Object.GetNamespace(), Name: d.Object.GetName()}
	return d.Object.GetObjectKind().GroupVersionKind().Kind + " " + strings.TrimPrefix(name.String(), "/")
}

// positionOf returns the line of a Problem's Field, or else that of the object's name.
func positionOf(object *tree.Node, field string) tree.Position {
	metadata := object.Get("metadata")
	for _, keys := range []*tree.Node{metadata.Get("annotations"), metadata.Get("labels")} {
		if keys.Has(field) {
			return keys.Get(field).Position
		}
	}
	if name, inSpec := strings.CutPrefix(field, "spec."); inSpec {
		return object.Get("spec").Get(name).Position
	}
	return metadata.Get("name").Position
}
