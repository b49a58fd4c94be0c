package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/model"
)

const (
	localCluster  = "local"
	otherClusters = "*"
)

// Cluster is the Fact of a remote cluster. Its Services, pods and Nodes are Facts
// of their own, under its name.
type Cluster struct {
	Name  string
	Reach Reach
	// State is Synced, Stale or Expired: time reaches the planner in this way.
	State model.Reason
	// Fault says why the cluster's Secret cannot be used.
	Fault string
}

// Key returns the key of the Fact.
func (c *Cluster) Key() Key { return Key{clusterObject, "", c.Name} }

func (*Cluster) topics() []Key { return []Key{{kind: clustersTopic}} }

// Reach is the way in which Envoy gets to a remote cluster's pods.
type Reach string

// The ways to reach a cluster, as its Secret spells them.
const (
	ReachPod          Reach = "pod"
	ReachNodePort     Reach = "nodeport"
	ReachLoadBalancer Reach = "loadbalancer"
)

// ParseReach reads the value of a Secret's portico/reach annotation.
func ParseReach(value string) (Reach, error) {
	reach, err := parseKeyword(value, ReachPod, ReachNodePort, ReachLoadBalancer)
	if err != nil {
		return "", fmt.Errorf("%sreach is %s, and must be pod, nodeport or loadbalancer", prefix, model.Quote(value))
	}
	return reach, nil
}

// ParseClusterName reads a remote cluster's name, whose case does not count.
func ParseClusterName(value string) (string, error) {
	name := strings.ToLower(value)
	if name == "" || name == localCluster || len(validation.IsValidLabelValue(name)) > 0 {
		return "", fmt.Errorf("%s cannot be the name of a remote cluster", model.Quote(value))
	}
	return name, nil
}

// clusterRef is one entry of the clusters annotation.
type clusterRef struct {
	name  string
	share float64
	fixed bool
}

func parseClusters(w *wish, in input) error {
	var tiers [][]clusterRef
	seen := map[string]bool{}
	for list := range strings.SplitSeq(in.value, ">") {
		tier, err := parseList(list, maxEntries, func(item string) (clusterRef, error) {
			ref, err := parseClusterRef(item)
			if err == nil && seen[ref.name] {
				err = fmt.Errorf("%s is given twice", ref.name)
			}
			seen[ref.name] = true
			return ref, err
		})
		switch {
		case err != nil:
			return err
		case len(seen) > maxEntries:
			return fmt.Errorf("it has more than %d entries", maxEntries)
		case slices.ContainsFunc(tier, func(ref clusterRef) bool { return ref.fixed != tier[0].fixed }):
			return errors.New("in one tier, either every cluster has a share or none has")
		}
		tiers = append(tiers, tier)
	}
	w.clusters = tiers
	return nil
}

func parseClusterRef(item string) (ref clusterRef, err error) {
	name, value, fixed := cut(item, "=")
	if ref.name = strings.ToLower(name); ref.name != localCluster && ref.name != otherClusters {
		ref.name, err = ParseClusterName(name)
	}
	if err != nil || !fixed {
		return ref, err
	}
	share, err := parseNumber(value, 0, maxWeight)
	return clusterRef{ref.name, float64(share), true}, err
}

// parseExport only checks the value: it is another cluster's Portico that acts on it.
func parseExport(_ *wish, in input) error {
	_, err := parseBool(in.value)
	return err
}

func (w *wish) usesRemotes() bool {
	return len(w.clusters) > 1 || len(w.clusters) == 1 && (len(w.clusters[0]) > 1 || w.clusters[0][0].name != localCluster)
}

func (w *wish) namesCluster(name string) bool {
	return slices.ContainsFunc(w.clusters, func(tier []clusterRef) bool {
		return slices.ContainsFunc(tier, func(ref clusterRef) bool { return ref.name == name })
	})
}
