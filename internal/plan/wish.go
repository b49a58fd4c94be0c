package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/suggest"
)

// wish is what a Service asks of Portico, as far as that follows from the
// Service and the flags alone.
type wish struct {
	// These are filled in by the table of annotations.
	exposure       exposure
	hostnames      []hostname
	sources        []netip.Prefix
	sendProxy      []proxyRule
	acceptProxy    bool
	idleTimeout    *time.Duration
	connectTimeout time.Duration
	maxConnections uint32
	balance        model.Balance
	healthCheck    *healthCheck
	nodeSelector   string
	poolAllow      []string
	poolWeights    map[model.Name]float64
	joins          []join
	clusters       [][]clusterRef
	active         model.ActiveMode
	prefer         string
	companion      string

	given    []given
	problems []model.Problem

	// addressed is set when the Service is this installation's to deal with.
	addressed    bool
	loadBalancer bool
	listens      []listen
	hosts        []host
	tunnels      []*servicePort
	claims       map[claim]rank
	reserved     []model.Port   // asked for, and open to nobody
	adrift       map[claim]bool // chosen ports that no Service port fits
}

// given is a setting as the Service states it.
type given struct {
	name, from, value string
	// fault is the whole message if the value cannot be used, and effect is what
	// follows from that.
	fault  string
	effect effect
}

// parseWish returns nil for a Service that says nothing to Portico.
func (c *Config) parseWish(s *service, o *corev1.Service) *wish {
	loadBalancer := c.balances(o) && s.front == nil
	keyed := slices.ContainsFunc(c.exposeKeys(), func(key string) bool {
		_, ok := o.Annotations[key]
		return ok
	})
	if !loadBalancer && !keyed && !mentionsPortico(o.Annotations) && !mentionsPortico(o.Labels) {
		return nil
	}
	w := &wish{loadBalancer: loadBalancer, addressed: loadBalancer || keyed || c.Installation() == defaultName}
	for _, a := range annotations {
		if from, value, ok := a.lookUp(c, o); ok {
			w.given = append(w.given, given{name: a.name, from: from, value: value, effect: a.effect})
			if err := a.parse(w, input{value, from, s}); err != nil {
				w.reject(a.name, fmt.Errorf("%w; write it like %s", err, a.exampleFor(from)))
			}
		}
	}
	w.checkKeys(o)
	w.checkActive()
	w.resolve(c, s)
	return w
}

func mentionsPortico(m map[string]string) bool {
	for key := range m {
		if _, ok := cutPrefix(key); ok {
			return true
		}
	}
	return false
}

func cutPrefix(key string) (string, bool) {
	if len(key) < len(prefix) || !strings.EqualFold(key[:len(prefix)], prefix) {
		return "", false
	}
	return key[len(prefix):], true
}

// find returns the setting of that name if the Service states it.
func (w *wish) find(name string) *given {
	for i := range w.given {
		if w.given[i].name == name {
			return &w.given[i]
		}
	}
	return nil
}

func (w *wish) has(name string) bool { return w.find(name) != nil }

func (w *wish) broken(name string) bool {
	g := w.find(name)
	return g != nil && g.fault != ""
}

// suffers reports whether a setting that cannot be used has that effect.
func (w *wish) suffers(e effect) bool {
	return slices.ContainsFunc(w.given, func(g given) bool { return g.fault != "" && g.effect == e })
}

// reject records that a stated setting cannot be used. The first cause stands.
func (w *wish) reject(name string, cause error) {
	if g := w.find(name); g.fault == "" {
		// A cause that is about the whole value begins with it.
		value := model.Quote(g.value)
		text := cause.Error()
		if !strings.HasPrefix(text, value) {
			text = value + ": " + text
		}
		g.fault = fmt.Sprintf("%s: %s. Until then %s", g.from, text, g.effect)
	}
}

// exposing reports whether the Service asks to be served, however badly.
func (w *wish) exposing() bool {
	e := w.exposure
	return w.loadBalancer || e.nodePort || e.sni || e.tunneling || len(e.chosen) > 0 || w.broken("expose")
}

// maxUnknownKeys bounds the warnings about one Service's keys.
const maxUnknownKeys = 8

// checkKeys warns of keys that look like ours and would be ignored.
func (w *wish) checkKeys(o *corev1.Service) {
	names := make([]string, len(annotations))
	for i, a := range annotations {
		names[i] = a.name
	}
	var found []model.Problem
	for _, key := range slices.Sorted(maps.Keys(o.Annotations)) {
		name, ours := cutPrefix(key)
		if !ours || key == prefix+name && slices.Contains(names, name) ||
			slices.ContainsFunc(w.given, func(g given) bool { return g.from == key }) {
			continue
		}
		if meant, ok := suggest.Closest(name, names); ok {
			found = append(found, warning(model.UnknownAnnotation, "%s is ignored; did you mean %s%s?", model.Quote(key), prefix, meant))
		} else {
			found = append(found, warning(model.UnknownAnnotation, "%s is ignored: Portico has no such annotation", model.Quote(key)))
		}
	}
	for _, name := range names {
		if _, mislaid := o.Labels[prefix+name]; mislaid && !w.has(name) {
			found = append(found, warning(model.UnknownAnnotation, "the label %s%s is ignored; make it an annotation", prefix, name))
		}
	}
	w.problems = append(w.problems, found[:min(len(found), maxUnknownKeys)]...)
}

// refusal trusts no argument: in a file, even a Service's type may hold anything.
func refusal(reason model.Reason, format string, args ...any) model.Problem {
	return model.Problem{Reason: reason, Message: model.Text(fmt.Sprintf(format, args...), model.MaxMessage)}
}

func warning(reason model.Reason, format string, args ...any) model.Problem {
	p := refusal(reason, format, args...)
	p.Warning = true
	return p
}

// maxListed is how many items a message names.
const maxListed = 10

// listOf joins items for a message.
func listOf[T fmt.Stringer](items []T) string {
	if len(items) == 0 {
		return "none"
	}
	words := make([]string, min(len(items), maxListed))
	for i := range words {
		words[i] = items[i].String()
	}
	if more := len(items) - len(words); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(words, ", "), more)
	}
	return strings.Join(words, ", ")
}
