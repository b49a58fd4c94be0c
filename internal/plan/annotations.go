package plan

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

const prefix = "portico/"

// annotation is one row of the table, which yields the parser, the warning for
// a misspelt key, explain's settings and docs/annotations.md.
type annotation struct {
	name string
	// older finds the value elsewhere when the Service lacks the key.
	older func(*corev1.Service) (from, value string, ok bool)
	// parse stores the value in the wish, and stores nothing if it fails.
	parse  func(*wish, input) error
	effect effect

	form, example, fallback, help string
	// edit says what an edit does to open connections.
	edit string
}

// input is a value to parse, with where it stood.
type input struct {
	value, from string
	service     *service
}

// effect is what follows from a value that cannot be used. A value that decides
// who gets in or where traffic goes fails closed; one that tunes does not.
type effect string

const (
	closesService effect = "the Service is closed"
	closesSNI     effect = "SNI is closed"
	usesDefault   effect = "the default applies"
	leavesPools   effect = "the Service is in no pool"
	notExported   effect = "the Service is not exported"
	noCompanion   effect = "no companion is made"
)

const (
	keepsAll     = "Keeps TCP connections and UDP sessions."
	keepsPods    = "Keeps TCP connections; ends the UDP sessions of pods that drop out."
	keepsCluster = "Keeps TCP connections; ends UDP sessions."
)

var annotations = []annotation{{
	name: "expose", parse: parseExpose, effect: closesService,
	form:    "A list of `true` or `NodePort`, `SNI`, `Tunneling` and `LISTEN[-LAST][:SERVICE_PORT][/tcp|/udp]`; or `false`",
	example: "true, 2222:ssh, 53/udp", fallback: "false",
	help: "How the Service is reached. `true` opens each nodePort of a Service of type NodePort; a chosen port works for any type. " +
		"Without a Service port, a chosen port leads to the one of that number, else to the only one. Without a protocol, it has every protocol of that port. " +
		"A range maps each number to the Service port of that number. `nodeport-proxy.k8s.io/expose` means the same.",
	edit: "Closes the connections of a port or hostname that is removed or led elsewhere. The others live on, and so do open tunnels.",
}, {
	name: "hostnames", older: portMapping, parse: parseHostnames, effect: closesSNI,
	form: "A list of `[SERVICE_PORT=]HOST`", example: "https=shop.example.com, https=*.shop.example.com",
	help: "The TLS server names for `SNI`, compared without case. A wildcard needs two labels after it, and an exact name beats it. " +
		"`nodeport-proxy.k8s.io/port-mapping`, a JSON object from port name to hostname, is read when this key is absent.",
	edit: "Closes the connections of a name that is removed or led elsewhere.",
}, {
	name: "source-ranges", older: loadBalancerRanges, parse: parseSources, effect: closesService,
	form: "A list of CIDRs or addresses", example: "203.0.113.0/24, 2001:db8::/32", fallback: "everyone",
	help: "The only clients let in, in every mode. Without this key, `spec.loadBalancerSourceRanges` applies, else `" + olderRangesKey + "`. " +
		"`0.0.0.0/0` admits no IPv6 client.",
	edit: "Closes the TCP and SNI connections of a removed range, and all of them when the first list is set or the list is removed. " +
		"Ends UDP sessions. Open tunnels last until one end closes them.",
}, {
	name: "proxy-protocol", parse: parseSendProxy, effect: closesService,
	form: "A list of `[SERVICE_PORT=]v1` or `v2`", example: "v2", fallback: "off",
	help: "Tells the pods each client's address in a PROXY protocol header. TCP only.",
	edit: keepsAll,
}, {
	name: "accept-proxy-protocol", parse: parseAcceptProxy, effect: closesService,
	form: "`true` or `false`", example: "true", fallback: "false",
	help: "Requires a PROXY protocol header from clients on the Service's own TCP ports; source ranges then apply to the address in it. " +
		"The header is believed from anyone who can reach the port. The shared ports follow `-accept-proxy-protocol` alone.",
	edit: "Closes the connections on the Service's own TCP ports.",
}, {
	name: "idle-timeout", parse: parseIdleTimeout, effect: usesDefault,
	form: "A duration; for TCP, `0` is none", example: "30m", fallback: "none for TCP; 60s for UDP, 5s on Service port 53",
	help: "Ends a connection, tunnel or UDP session that has been quiet for this long.",
	edit: "Closes TCP and SNI connections, and ends UDP sessions. Keeps tunnels.",
}, {
	name: "connect-timeout", parse: parseConnectTimeout, effect: usesDefault,
	form: "A duration", example: "2s", fallback: defaultConnectTimeout.String(),
	help: "How long one attempt to reach a pod may take before another is made. TCP only.",
	edit: keepsAll,
}, {
	name: "max-connections", parse: parseMaxConnections, effect: usesDefault,
	form: "A number from 1", example: "500", fallback: "none for TCP; 4096 for UDP",
	help: "The most connections or UDP sessions, per Service port and Envoy.",
	edit: "Keeps TCP connections, which the new cap does not count; ends UDP sessions.",
}, {
	name: "balance", older: sessionAffinity, parse: parseBalance, effect: usesDefault,
	form: "`round-robin`, `least-connections` or `source-ip`", example: "least-connections", fallback: string(model.RoundRobin),
	help: "How a pod is picked. `source-ip` gives a client the same pod on every port and replica, and is what `sessionAffinity: ClientIP` means. " +
		"`least-connections` is round robin for UDP.",
	edit: "Keeps TCP connections, which `least-connections` does not count. A change to or from `source-ip` ends UDP sessions.",
}, {
	name: "health-check", parse: parseHealthCheck, effect: closesService,
	form:    "`tcp[:PORT]` or `http:PORT/PATH`, then any of `;interval=1s;timeout=1s;fall=3;rise=1`",
	example: "http:8008/primary;interval=2s", fallback: "none",
	help: "A check that each Envoy runs against each pod, which gets nothing until it passes. `PORT` is the pod's. The timeout is at most 3s. " +
		"A UDP port is checked only if `PORT` is given or the Service has a TCP port of the same number.",
	edit: keepsCluster,
}, {
	name: "node-selector", parse: parseNodeSelector, effect: closesService,
	form: "A label selector", example: "edge=true", fallback: "all nodes",
	help: "The nodes that open the ports of a LoadBalancer Service and are listed in its status.",
	edit: "Closes the connections on nodes that no longer match.",
}, {
	name: "pool-allow", parse: parsePoolAllow, effect: closesService,
	form: "A list of `NAMESPACE`, `NAMESPACE/SERVICE` or `*`", example: "shop, canary/web",
	help: "Makes the Service a pool, and says who may join it.",
	edit: keepsPods,
}, {
	name: "pool-weights", parse: parsePoolWeights, effect: closesService,
	form: "A list of `[NAMESPACE/]SERVICE=SHARE`, each from 0 to 10000", example: "shop/blue=90, shop/green=10",
	help: "Fixes the members' shares whatever their pod counts. Unlisted members, the owner included, get none.",
	edit: keepsPods,
}, {
	name: "join", parse: parseJoins, effect: leavesPools,
	form:    "A list of `[NAMESPACE/]POOL`, each with any of `;port=;pool-port=;capacity=100;priority=0`",
	example: "edge/web;capacity=50",
	help: "Offers the Service's pods to a pool. Ports match by name, or as the only one. `capacity` (0-10000) is each pod's weight, and 0 drains. " +
		"A higher `priority` (0-7) serves only when the lower ones have nobody.",
	edit: keepsPods,
}, {
	name: "clusters", parse: parseClusters, effect: closesService,
	form: "Tiers parted by `>`, each a list of `CLUSTER[=SHARE]`, `local` or `*`", example: "local > east=3,west=1 > *", fallback: localCluster,
	help: "The clusters whose pods serve this Service. Commas merge, `>` starts a failover tier, and `*` is every cluster not named.",
	edit: keepsPods,
}, {
	name: "export", parse: parseExport, effect: notExported,
	form: "`true` or `false`", example: "true", fallback: "false",
	help: "Lets a Portico in another cluster send traffic to this Service.",
	edit: keepsPods,
}, {
	name: "active", parse: parseActive, effect: closesService,
	form: "`elect`, `exclusive` or `probe`", example: "elect",
	help: "Sends everything to one pod, and closes the old pod's connections on a switch.",
	edit: keepsCluster,
}, {
	name: "active-prefer", parse: parsePrefer, effect: usesDefault,
	form: "A pod's name", example: "db-1",
	help: "With `elect`, makes this pod the active one whenever it is ready. Remove it after a switchover unless you want failback.",
	edit: "Closes the connections to the pod that it deposes.",
}, {
	name: "companion", parse: parseCompanion, effect: noCompanion,
	form: "A Service's name", example: "db-active",
	help: "Keeps an in-cluster Service of this name pointing at the backends that Portico chooses.",
	edit: "Keeps Envoy's connections.",
}}

// lookUp finds the setting on a Service.
func (a annotation) lookUp(c *Config, o *corev1.Service) (from, value string, ok bool) {
	keys := []string{prefix + a.name}
	if a.name == "expose" {
		keys = c.exposeKeys()
	}
	for _, key := range keys {
		if value, ok := o.Annotations[key]; ok {
			return key, value, true
		}
	}
	if a.older == nil {
		return "", "", false
	}
	return a.older(o)
}

// exampleFor returns a valid value for the place where the setting stood.
func (a annotation) exampleFor(from string) string {
	if from == portMappingKey {
		return `{"https": "shop.example.com"}`
	}
	return `"` + a.example + `" (` + strings.ReplaceAll(strings.ToLower(a.form[:1])+a.form[1:], "`", "") + ")"
}
