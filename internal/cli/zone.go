package cli

import (
	"cmp"
	"os"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/portico-proxy/portico/internal/plan"
)

var parseZone = checked(validation.IsValidLabelValue, "auto, or a zone as in the label topology.kubernetes.io/zone")

func declareZone(f *Flags, p *plan.Config) {
	Value(f, &p.Locality.Zone, "zone", "", parseZone,
		"ZONE: Follow topology hints for this zone. auto reads it from the Node in -node-name or $NODE_NAME.")
}

// completeZone finds the node that the Envoys run on.
func completeZone(p *plan.Config) error {
	p.Locality.Node = cmp.Or(p.NodeName, os.Getenv("NODE_NAME"))
	if p.Locality.Zone == plan.AutoZone && p.Locality.Node == "" {
		return UsageErrorf("-zone=auto needs a node to read the zone from: set NODE_NAME, or name the zone")
	}
	return nil
}
