package annotation

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"

	"github.com/portico-proxy/portico/internal/model"
)

const (
	// DefaultWeight is the weight of a pod, unless Join gives it another.
	DefaultWeight = 100
	maxWeight     = 10000
	maxPriority   = 7
)

// PoolRef is one entry of Join.
type PoolRef struct {
	Pool               model.Name
	Port, PoolPort     PortRef
	Capacity, Priority uint32
}

func parsePoolAllow(c *Config, in Setting) (err error) {
	c.PoolAllow, err = parseList(in.Value, maxEntries, func(item string) (string, error) {
		if item == "*" || isLabel(item) {
			return item, nil
		}
		name, err := parseServiceName(item, "")
		return name.String(), err
	})
	return err
}

func parsePoolWeights(c *Config, in Setting) error {
	c.PoolWeights = map[model.Name]float64{}
	_, err := parseList(in.Value, maxEntries, func(item string) (model.Name, error) {
		ref, value, _ := cut(item, "=")
		name, err := parseServiceName(ref, c.service.Namespace)
		if err != nil {
			return name, err
		}
		if _, twice := c.PoolWeights[name]; twice {
			return name, fmt.Errorf("%s is given twice", name)
		}
		share, err := parseNumber(value, 0, maxWeight)
		c.PoolWeights[name] = float64(share)
		return name, err
	})
	return err
}

func parseJoin(c *Config, in Setting) (err error) {
	c.Join, err = parseList(in.Value, maxEntries, func(item string) (j PoolRef, err error) {
		pool, options, _ := cut(item, ";")
		if j.Pool, err = parseServiceName(pool, c.service.Namespace); err != nil {
			return j, err
		}
		if j.Pool == c.service {
			return j, fmt.Errorf("%s is this Service, whose pods are in its own pool already", j.Pool)
		}
		j.Capacity = DefaultWeight
		err = parseOptions(options, map[string]func(string) error{
			"port":      func(s string) (err error) { j.Port, err = parsePortRef(s); return },
			"pool-port": func(s string) (err error) { j.PoolPort, err = parsePortRef(s); return },
			"capacity":  func(s string) (err error) { j.Capacity, err = parseNumber(s, 0, maxWeight); return },
			"priority":  func(s string) (err error) { j.Priority, err = parseNumber(s, 0, maxPriority); return },
		})
		return j, err
	})
	return err
}

func parsePortRef(s string) (PortRef, error) {
	if ref := strings.ToLower(s); isLabel(ref) {
		return PortRef(ref), nil
	}
	return "", fmt.Errorf("%s is not a port's name or number", model.Quote(s))
}

func isLabel(s string) bool { return len(validation.IsDNS1123Label(s)) == 0 }

// parseServiceName reads "[NAMESPACE/]NAME".
func parseServiceName(s, namespace string) (model.Name, error) {
	name := model.Name{Namespace: namespace, Name: s}
	if before, after, qualified := cut(s, "/"); qualified {
		name = model.Name{Namespace: before, Name: after}
	}
	if !isLabel(name.Namespace) || !isLabel(name.Name) {
		return name, fmt.Errorf("%s is not a valid name", model.Quote(s))
	}
	return name, nil
}

// ClusterRef is one entry of Clusters.
type ClusterRef struct {
	Name     string
	Share    float64
	HasShare bool
}

// The names in a ClusterRef that are not those of a remote cluster.
const (
	LocalCluster  = "local"
	OtherClusters = "*"
)

func parseClusters(c *Config, in Setting) error {
	seen := map[string]bool{}
	for list := range strings.SplitSeq(in.Value, ">") {
		tier, err := parseList(list, maxEntries, func(item string) (ClusterRef, error) {
			ref, err := parseClusterRef(item)
			if err == nil && seen[ref.Name] {
				err = fmt.Errorf("%s is given twice", ref.Name)
			}
			seen[ref.Name] = true
			return ref, err
		})
		switch {
		case err != nil:
			return err
		case len(seen) > maxEntries:
			return fmt.Errorf("it has more than %d entries", maxEntries)
		case slices.ContainsFunc(tier, func(ref ClusterRef) bool { return ref.HasShare != tier[0].HasShare }):
			return errors.New("in one tier, either every cluster has a share or none has")
		}
		c.Clusters = append(c.Clusters, tier)
	}
	return nil
}

func parseClusterRef(item string) (ref ClusterRef, err error) {
	name, value, hasShare := cut(item, "=")
	if ref.Name = strings.ToLower(name); ref.Name != LocalCluster && ref.Name != OtherClusters {
		ref.Name, err = ParseClusterName(name)
	}
	if err != nil || !hasShare {
		return ref, err
	}
	share, err := parseNumber(value, 0, maxWeight)
	return ClusterRef{ref.Name, float64(share), true}, err
}

// ParseClusterName reads a remote cluster's name, in any letter case.
func ParseClusterName(value string) (string, error) {
	name := strings.ToLower(value)
	if name == "" || name == LocalCluster || len(validation.IsValidLabelValue(name)) > 0 {
		return "", fmt.Errorf("%s cannot be the name of a remote cluster", model.Quote(value))
	}
	return name, nil
}

func parseExport(c *Config, in Setting) (err error) {
	c.Export, err = parseBool(in.Value)
	return err
}

func parseActive(c *Config, in Setting) (err error) {
	c.Active, err = parseKeyword(in.Value, model.Elect, model.Exclusive, model.Probe)
	return err
}

func parseActivePrefer(c *Config, in Setting) error {
	c.ActivePrefer = strings.TrimSpace(in.Value)
	// An endpoint without a pod is named by its address.
	if len(validation.IsDNS1123Subdomain(c.ActivePrefer)) > 0 && netutils.ParseIPSloppy(c.ActivePrefer) == nil {
		return errors.New("it is not a pod's name")
	}
	return nil
}

// checkActive rejects the settings that conflict with having one active pod.
func (c *Config) checkActive() {
	if !c.Has(Active) {
		return
	}
	for _, other := range []Key{PoolAllow, Join, Clusters} {
		if c.Has(other) {
			c.Reject(Active, fmt.Errorf("it cannot be combined with %s; remove one", other))
		}
	}
	if c.Has(Join) {
		c.Reject(Join, fmt.Errorf("it cannot be combined with %s; remove one", Active))
		c.Join = nil
	}
	if c.Active == model.Probe && !c.Has(HealthCheck) {
		c.Reject(Active, fmt.Errorf(`probe needs a check; add %s: "http:8008/primary"`, HealthCheck))
	}
}

func parseCompanion(c *Config, in Setting) error {
	c.Companion = strings.TrimSpace(in.Value)
	if len(validation.IsDNS1035Label(c.Companion)) > 0 {
		return errors.New("it is not a valid name for a Service")
	}
	if c.Companion == c.service.Name {
		return errors.New("it is this Service's own name")
	}
	return nil
}

func parseNodeSelector(c *Config, in Setting) error {
	const maxLength = 4096
	if len(in.Value) > maxLength {
		return fmt.Errorf("it is longer than %d characters", maxLength)
	}
	selector, err := labels.Parse(strings.Join(SplitList(in.Value), ","))
	if err != nil {
		return errors.New(model.Text(err.Error(), 200))
	}
	if selector.Empty() {
		return errors.New("the selector is empty")
	}
	c.NodeSelector = selector.String()
	return nil
}
