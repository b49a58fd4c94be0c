package annotation

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// The annotations of a front Service. Portico writes the last one itself.
const (
	FrontMaxPorts    = Prefix + "front-max-ports"
	FrontProtocols   = Prefix + "front-protocols"
	FrontPinnedPorts = Prefix + "front-pinned-ports"
	FrontRefused     = Prefix + "front-refused"
)

var frontKeys = []string{FrontMaxPorts, FrontProtocols, FrontPinnedPorts, FrontRefused}

// maxPinnedPorts and the placeholder make six, from which on GCP no longer lists a
// forwarding rule's ports one by one.
const maxPinnedPorts = 5

// Front is a front Service's annotations, parsed.
type Front struct {
	model.FrontSettings
	Pinned  []uint16
	Refusal model.FrontRefusal
	// InvalidKey is the annotation that did not parse.
	InvalidKey string
}

// ParseFront returns no settings if an annotation is invalid, but the first such key and its error.
// No port of ownPorts may be pinned, since that would publish it.
func ParseFront(o *corev1.Service, ownPorts []uint16) (Front, error) {
	var f Front
	for _, setting := range []struct {
		key, example string
		parse        func(string) error
	}{
		{FrontMaxPorts, "50", func(s string) error {
			n, err := parseNumber(s, 1, 65535)
			f.MaxPorts = int(n)
			return err
		}},
		{FrontProtocols, "TCP, UDP", func(s string) (err error) {
			f.Protocols, err = parseList(s, 2, func(item string) (model.Protocol, error) { return parseKeyword(item, model.TCP, model.UDP) })
			return err
		}},
		{FrontPinnedPorts, "1, 65535", func(s string) (err error) {
			f.Pinned, err = parseList(s, maxPinnedPorts, func(item string) (uint16, error) {
				n, err := ParsePort(item)
				if err == nil && slices.Contains(ownPorts, n) {
					err = fmt.Errorf("port %d is used by Envoy or Portico itself", n)
				}
				return n, err
			})
			return err
		}},
	} {
		if value, ok := o.Annotations[setting.key]; ok {
			if err := setting.parse(value); err != nil {
				return Front{InvalidKey: setting.key}, fmt.Errorf("%s: %w; write it like %q", setting.key, err, setting.example)
			}
		}
	}
	if json.Unmarshal([]byte(o.Annotations[FrontRefused]), &f.Refusal) != nil {
		f.Refusal = model.FrontRefusal{} // The next write finds out again.
	}
	return f, nil
}
