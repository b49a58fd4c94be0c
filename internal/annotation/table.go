package annotation

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/portico-proxy/portico/internal/model"
)

// Prefix starts the key of every annotation of Portico's.
const Prefix = "portico/"

// DefaultExposeKeys are where a default installation reads Expose from.
var DefaultExposeKeys = []string{Prefix + "expose", "nodeport-proxy.k8s.io/expose"}

// Key identifies an annotation, and is the index of its row in the table.
type Key uint8

// The annotations of a Service, in the order of the docs and of `portico explain`.
const (
	Expose Key = iota
	ExposePods
	Hostnames
	SourceRanges
	DenyRanges
	ProxyProtocol
	AcceptProxyProtocol
	TLSSecret
	TLSClientCA
	TLSALPN
	IdleTimeout
	ConnectTimeout
	MaxConnections
	Balance
	HealthCheck
	NodeSelector
	PoolAllow
	PoolWeights
	Join
	Clusters
	Export
	Active
	ActivePrefer
	Companion
	NumKeys
)

// String returns the key as users write it, such as "portico/expose".
func (k Key) String() string { return Prefix + table[k].name }

// In returns the key with an installation's name in place of Prefix.
func (k Key) In(installation string) string { return installation + "/" + table[k].name }

// row defines an annotation: how it is parsed, and what error messages,
// `portico explain` and docs/reference/annotations.md say about it.
type row struct {
	name string
	// parse stores the value in its field of the Config.
	parse     func(*Config, Setting) error
	ifInvalid Effect
	// worksUnexposed is set if the annotation also acts on a Service that is not exposed.
	worksUnexposed bool

	form, example, defaultText, help string
	// onEdit says what editing the annotation does to open connections.
	onEdit string
}

// Effect is what an invalid value leads to. A value that decides who may connect
// or where traffic goes fails closed. One that only tunes falls back to its default.
type Effect string

// The effects, as messages and the docs state them.
const (
	ClosesService    Effect = "the Service is closed"
	ClosesSNI        Effect = "SNI is closed"
	admitsNothingNew Effect = "the limit admits nothing new"
	usesDefault      Effect = "the default applies"
	leavesPools      Effect = "the Service is in no pool"
	notExported      Effect = "the Service is not exported"
	noCompanion      Effect = "no companion is made"
)

const (
	keepsAll                  = "Keeps TCP connections and UDP sessions."
	endsSessionsOfRemovedPods = "Keeps TCP connections; ends the UDP sessions of pods that are removed."
	endsSessions              = "Keeps TCP connections; ends UDP sessions."
)

var table = [NumKeys]row{Expose: {
	name: "expose", parse: parseExpose, ifInvalid: ClosesService,
	form:    "A list of `true` or `NodePort`, `SNI`, `Tunneling`, `auto[:SERVICE_PORT]` and `LISTEN[-LAST][:SERVICE_PORT][/tcp|/udp]`; or `false`",
	example: "true, 2222:ssh, 53/udp", defaultText: "false",
	help: "How the Service is reached. `true` opens each nodePort of a Service of type NodePort; a chosen port works for any type. " +
		"`5432` goes to Service port 5432. If the Service has only one port, it goes there instead. Without a protocol, it opens every protocol of that port. " +
		"A range maps each number to the Service port of that number. `auto` has Portico [assign a number](assigned-ports.md) to each Service port. " +
		"`nodeport-proxy.k8s.io/expose` means the same.",
	onEdit: "Closes the connections of a port or hostname that is removed or pointed at another Service port. Keeps the others, and open tunnels.",
}, ExposePods: {
	name: "expose-pods", parse: parseExposePods, ifInvalid: ClosesService,
	form: "A list of `FIRST-LAST[:SERVICE_PORT]`", example: "9094-9103:kafka",
	help: "Opens [a port for each pod](pod-ports.md) of a StatefulSet: `FIRST` leads to the pod with ordinal 0, the next to ordinal 1, and so on. " +
		"It works with or without `portico/expose`.",
	onEdit: "Closes the connections of a port that is removed, or pointed at another pod or Service port. Keeps the others.",
}, Hostnames: {
	name: "hostnames", parse: parseHostnames, ifInvalid: ClosesSNI,
	form: "A list of `[SERVICE_PORT=]HOST`", example: "https=shop.example.com, https=*.shop.example.com",
	help: "The TLS server names for `SNI`, compared without case. A wildcard needs two labels after it, and an exact name takes precedence. " +
		"`nodeport-proxy.k8s.io/port-mapping`, a JSON object from port name to hostname, is read when this key is absent.",
	onEdit: "Closes the connections of a name that is removed or pointed at another Service port.",
}, SourceRanges: {
	name: "source-ranges", parse: parseSourceRanges, ifInvalid: ClosesService,
	form: "A list of CIDRs or addresses", example: "203.0.113.0/24, 2001:db8::/32", defaultText: "everyone",
	help: "The only clients that may connect, in every mode. Without this key, `spec.loadBalancerSourceRanges` applies, else `" + corev1.AnnotationLoadBalancerSourceRangesKey + "`. " +
		"`0.0.0.0/0` admits no IPv6 client. An entry that does not parse is left out and reported; the list as a whole does not parse if no entry does.",
	onEdit: "Closes the TCP and SNI connections of a removed range, and all of them when the first list is set or the list is removed. " +
		"Ends UDP sessions. Open tunnels last until one end closes them.",
}, DenyRanges: {
	name: "deny-ranges", parse: parseDenyRanges, ifInvalid: ClosesService,
	form: "A list of CIDRs or addresses", example: "198.51.100.0/24, 2001:db8::1",
	help: "Clients that may not connect, in every mode, even if a source range has them. Those of the Namespace and of `-default` apply as well.",
	onEdit: "Keeps TCP connections and tunnels, those of a newly denied client too, except that it closes the TCP and SNI connections of a source range that is now denied whole. " +
		"Ends UDP sessions.",
}, ProxyProtocol: {
	name: "proxy-protocol", parse: parseProxyProtocol, ifInvalid: ClosesService,
	form: "A list of `[SERVICE_PORT=]v1` or `v2`; or `off`", example: "v2", defaultText: "off",
	help:   "Tells the pods each client's address in a PROXY protocol header. TCP only.",
	onEdit: keepsAll,
}, AcceptProxyProtocol: {
	name: "accept-proxy-protocol", parse: parseAcceptProxy, ifInvalid: ClosesService,
	form: "`true` or `false`", example: "true", defaultText: "false",
	help: "Requires a PROXY protocol header from clients on the Service's own TCP ports; source ranges then apply to the address in it. " +
		"The header is trusted from anyone who can reach the port. The shared ports follow `-accept-proxy-protocol` alone.",
	onEdit: "Closes the connections on the Service's own TCP ports.",
}, TLSSecret: {
	name: "tls-secret", parse: parseTLSSecret, ifInvalid: ClosesService,
	form: "A list of `[SERVICE_PORT=]SECRET`", example: "redis-tls",
	help: "Makes Envoy [end TLS](tls.md) with a `kubernetes.io/tls` Secret of the Service's namespace, on all TCP ports or on one. The pods get plaintext. " +
		"A tunnel to such a port is closed. A Secret that cannot be used turns new clients away.",
	onEdit: "Closes the connections of a port that gains or loses TLS. Another Secret, or a new certificate in it, keeps them.",
}, TLSClientCA: {
	name: "tls-client-ca", parse: parseTLSClientCA, ifInvalid: ClosesService,
	form: "A Secret's name", example: "redis-clients",
	help:   "Requires a client certificate from an authority in that Secret's `ca.crt`. Closes every exposed port that `portico/tls-secret` does not cover.",
	onEdit: "Closes all connections when it is set or removed. Another Secret, or a new CA in it, keeps them.",
}, TLSALPN: {
	name: "tls-alpn", parse: parseTLSALPN, ifInvalid: usesDefault,
	form: "A list of protocol names", example: "postgresql",
	help:   "The ALPN protocols that Envoy accepts where it ends TLS. PostgreSQL's `sslnegotiation=direct` needs `postgresql`.",
	onEdit: "Closes the connections of the ports that end TLS.",
}, IdleTimeout: {
	name: "idle-timeout", parse: parseIdleTimeout, ifInvalid: usesDefault,
	form: "A duration; for TCP, `0` is none", example: "30m", defaultText: "none for TCP; 60s for UDP, 5s on Service port 53",
	help:   "Ends a connection, tunnel or UDP session that has been idle for this long.",
	onEdit: "Closes TCP and SNI connections, and ends UDP sessions. Keeps tunnels.",
}, ConnectTimeout: {
	name: "connect-timeout", parse: parseConnectTimeout, ifInvalid: usesDefault,
	form: "A duration", example: "2s", defaultText: "1s; 5s with portico/active",
	help:   "How long one attempt to reach a pod may take before another is made. TCP only.",
	onEdit: keepsAll,
}, MaxConnections: {
	name: "max-connections", parse: parseMaxConnections, ifInvalid: usesDefault,
	form: "A number from 1", example: "500", defaultText: "none for TCP; 4096 for UDP",
	help:   "The limit on connections or UDP sessions, per Service port and Envoy.",
	onEdit: "Keeps TCP connections, which the new limit does not count; ends UDP sessions.",
}, Balance: {
	name: "balance", parse: parseBalance, ifInvalid: usesDefault,
	form: "`round-robin`, `least-connections` or `source-ip`", example: "least-connections", defaultText: string(model.RoundRobin),
	help: "How a pod is picked. `source-ip` gives a client the same pod on every port and replica, and is what `sessionAffinity: ClientIP` means. " +
		"`least-connections` is round robin for UDP.",
	onEdit: "Keeps TCP connections, which `least-connections` does not count. A change to or from `source-ip` ends UDP sessions.",
}, HealthCheck: {
	name: "health-check", parse: parseHealthCheck, ifInvalid: ClosesService,
	form:    "`tcp[:PORT]` or `http:PORT/PATH`, then any of `;interval=1s;timeout=1s;fall=3;rise=1`; or `none`",
	example: "http:8008/primary;interval=2s", defaultText: "none",
	help: "A check that each Envoy runs against each pod, which gets no traffic until it passes. `PORT` is the pod's. The timeout is at most 3s. " +
		"A UDP port is checked only if `PORT` is given or the Service has a TCP port of the same number.",
	onEdit: endsSessions,
}, NodeSelector: {
	name: "node-selector", parse: parseNodeSelector, ifInvalid: ClosesService,
	form: "A label selector", example: "edge=true", defaultText: "all nodes",
	help:   "The nodes that open the ports of a LoadBalancer Service and are listed in its status.",
	onEdit: "Closes the connections on nodes that no longer match.",
}, PoolAllow: {
	name: "pool-allow", parse: parsePoolAllow, ifInvalid: ClosesService,
	form: "A list of `NAMESPACE`, `NAMESPACE/SERVICE` or `*`", example: "shop, canary/web",
	help:   "Makes the Service a pool, and says who may join it.",
	onEdit: endsSessionsOfRemovedPods,
}, PoolWeights: {
	name: "pool-weights", parse: parsePoolWeights, ifInvalid: ClosesService,
	form: "A list of `[NAMESPACE/]SERVICE=SHARE`, each from 0 to 10000", example: "shop/blue=90, shop/green=10",
	help:   "Fixes the members' shares whatever their pod counts. Unlisted members, the owner included, get none.",
	onEdit: endsSessionsOfRemovedPods,
}, Join: {
	name: "join", parse: parseJoin, ifInvalid: leavesPools, worksUnexposed: true,
	form:    "A list of `[NAMESPACE/]POOL`, each with any of `;port=;pool-port=;capacity=100;priority=0`",
	example: "edge/web;capacity=50",
	help: "Offers the Service's pods to a pool. Ports match by name, or as the only one. `capacity` (0-10000) is each pod's weight, and 0 drains. " +
		"A higher `priority` (0-7) serves only when the lower ones have no healthy pod.",
	onEdit: endsSessionsOfRemovedPods,
}, Clusters: {
	name: "clusters", parse: parseClusters, ifInvalid: ClosesService, worksUnexposed: true,
	form: "Tiers separated by `>`, each a list of `CLUSTER[=SHARE]`, `local` or `*`", example: "local > east=3,west=1 > *", defaultText: LocalCluster,
	help:   "The clusters whose pods serve this Service. Commas merge, `>` starts a failover tier, and `*` is every cluster not named.",
	onEdit: endsSessionsOfRemovedPods,
}, Export: {
	name: "export", parse: parseExport, ifInvalid: notExported, worksUnexposed: true,
	form: "`true` or `false`", example: "true", defaultText: "false",
	help:   "Lets a Portico in another cluster send traffic to this Service.",
	onEdit: endsSessionsOfRemovedPods,
}, Active: {
	name: "active", parse: parseActive, ifInvalid: ClosesService, worksUnexposed: true,
	form: "`elect`, `exclusive` or `probe`", example: "elect",
	help:   "Sends everything to one pod, and closes the old pod's connections on a switch.",
	onEdit: endsSessions,
}, ActivePrefer: {
	name: "active-prefer", parse: parseActivePrefer, ifInvalid: usesDefault, worksUnexposed: true,
	form: "A pod's name", example: "db-1",
	help:   "With `elect`, makes this pod the active one whenever it is ready. Remove it after a switchover unless you want failback.",
	onEdit: "Closes the connections to the pod that was active before.",
}, Companion: {
	name: "companion", parse: parseCompanion, ifInvalid: noCompanion, worksUnexposed: true,
	form: "A Service's name", example: "db-active",
	help:   "Keeps an in-cluster Service of this name pointing at the backends that Portico chooses.",
	onEdit: "Keeps Envoy's connections.",
}}

// AllKeys returns every annotation key that a default installation reads on a Service.
func AllKeys() []string {
	keys := []string{DefaultExposeKeys[1], portMappingKey, corev1.AnnotationLoadBalancerSourceRangesKey}
	for key := range NumKeys {
		keys = append(keys, key.String())
	}
	return append(keys, frontKeys...)
}
