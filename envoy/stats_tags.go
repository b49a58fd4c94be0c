package envoy

import (
	"fmt"

	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/config/metrics/v3"
)

// The tags, which Prometheus gets as labels. Labels called "namespace" and "service"
// would collide with those that Prometheus gives to the scraped pod.
const (
	namespaceTag = "portico_namespace"
	serviceTag   = "portico_service"
	portTag      = "portico_port"
)

// serviceTags split the resource name in a Service's stats, such as "shop/db-5432" in
// "cluster.shop/db-5432.upstream_cx_total", into a tag for each part.
//
// Envoy takes what a tag captures out of the metric's name. Its default tags already
// take out the whole resource name, so these change no name and no other label.
func serviceTags(legacy bool) []*metricsv3.TagSpecifier {
	// The port is the last number after a dash. Envoy runs these for each stat of a
	// cluster whenever its pods change, so they match no more than they must.
	const namespace, service = `[^./]+`, `[^.]+`
	var tags []*metricsv3.TagSpecifier
	// Envoy tries a regex that starts with a plain word only on the stats that start with it.
	for _, scope := range []string{"cluster", "listener", "udp"} {
		add := func(name, regex string) {
			tags = append(tags, &metricsv3.TagSpecifier{TagName: name, TagValue: &metricsv3.TagSpecifier_Regex{Regex: `^` + scope + `\.` + regex}})
		}
		add(namespaceTag, fmt.Sprintf(`(%s)/`, namespace))
		if legacy && scope == "cluster" {
			// nodeport-proxy's names end in the port's name, if it has one, so "db-1" cannot be split.
			continue
		}
		add(serviceTag, fmt.Sprintf(`%s/(%s)-\d`, namespace, service))
		add(portTag, fmt.Sprintf(`%s/%s-(\d+)`, namespace, service))
	}
	return tags
}
