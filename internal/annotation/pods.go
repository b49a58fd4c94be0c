package annotation

import (
	"fmt"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// PodRange is FIRST-LAST[:SERVICE_PORT], an entry of ExposePods.
type PodRange struct {
	Listen PortRange
	Port   PortRef
}

// PodChoiceKeys choose among a Service's pods, or add others. They do not apply to the
// port of a single pod, which a mistake in them therefore leaves open.
var PodChoiceKeys = []Key{PoolAllow, PoolWeights, Clusters, Active}

// effectOf returns what a mistake in a setting leads to, for its message.
func (c *Config) effectOf(key Key) Effect {
	if c.ExposePods != nil && slices.Contains(PodChoiceKeys, key) {
		return ClosesService + ", except for the ports of single pods"
	}
	return table[key].ifInvalid
}

func parseExposePods(c *Config, in Setting) (err error) {
	count := 0
	c.ExposePods, err = parseList(in.Value, maxEntries, func(item string) (r PodRange, err error) {
		numbers, port, hasPort := cut(item, ":")
		if hasPort && port == "" {
			return r, fmt.Errorf("%s has no Service port after the colon", model.Quote(item))
		}
		r.Port = PortRef(strings.ToLower(port))
		r.Listen, err = ParsePortRange(numbers)
		count += r.Listen.Size()
		return r, err
	})
	if err == nil && count > MaxChosenPorts {
		return fmt.Errorf("it has %d ports, and the limit is %d", count, MaxChosenPorts)
	}
	return err
}
