package annotation

import (
	"slices"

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
func (k Key) String() string { return keyTexts[k] }

// keyNames has the name of each Key, and keyTexts the same with Prefix.
var keyNames, keyTexts = func() (names, texts []string) {
	for _, r := range table {
		names, texts = append(names, r.name), append(texts, Prefix+r.name)
	}
	return names, texts
}()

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
	endsSessionsOfRemovedPods = "Keeps TCP connections. Ends the UDP sessions of pods that are removed."
	endsSessions              = "Keeps TCP connections. Ends UDP sessions."
)

var table = [NumKeys]row{Expose: {
	name: "expose", parse: parseExpose, ifInvalid: ClosesService,
	form:    "A list of `true` or `NodePort`, `SNI`, `Tunneling`, `auto[:SERVICE_PORT]` and `LISTEN[-LAST][:SERVICE_PORT][/tcp|/udp]`; or `false`",
	example: "5432, 2222:ssh, 53/udp", defaultText: "false",
	help: "Opens ports for the Service. Give [a port number](traffic.md#chosen-ports), such as `5432` or `2222:ssh`, or `auto` to have one [assigned](assigned-ports.md). " +
		"`true` opens the nodePorts of a NodePort Service. `SNI` and `Tunneling` use [the shared ports](sni-and-tunnels.md). " +
		"`nodeport-proxy.k8s.io/expose` is read too.",
	onEdit: "Closes the connections of a port or hostname that is removed or now leads to another Service port.",
}, ExposePods: {
	name: "expose-pods", parse: parseExposePods, ifInvalid: ClosesService,
	form: "A list of `FIRST-LAST[:SERVICE_PORT]`", example: "9094-9103:kafka",
	help: "Opens [a port for each pod](pod-ports.md) of a StatefulSet: `FIRST` leads to the pod with ordinal 0, the next to ordinal 1, and so on. " +
		"It works with or without `portico/expose`.",
	onEdit: "Closes the connections of a port that is removed or now leads to another pod or Service port.",
}, Hostnames: {
	name: "hostnames", parse: parseHostnames, ifInvalid: ClosesSNI,
	form: "A list of `[SERVICE_PORT=]HOST`", example: "https=shop.example.com, https=*.shop.example.com",
	help: "The TLS server names for [`SNI`](sni-and-tunnels.md#sni). " +
		"Without this key, Portico reads `nodeport-proxy.k8s.io/port-mapping`, a JSON object that maps port names to hostnames.",
	onEdit: "Closes the connections of a name that is removed or now leads to another Service port.",
}, SourceRanges: {
	name: "source-ranges", parse: parseSourceRanges, ifInvalid: ClosesService,
	form: "A list of CIDRs or addresses", example: "203.0.113.0/24, 2001:db8::/32", defaultText: "everyone",
	help: "Admits [only these clients](traffic.md#source-ranges), in every mode. `0.0.0.0/0` admits no IPv6 client. " +
		"An invalid entry is skipped with a warning. The value is invalid only if every entry is.",
	onEdit: "Closes the TCP and SNI connections of a removed range, or all of them if you add or remove the whole list. Ends UDP sessions.",
}, DenyRanges: {
	name: "deny-ranges", parse: parseDenyRanges, ifInvalid: ClosesService,
	form: "A list of CIDRs or addresses", example: "198.51.100.0/24, 2001:db8::1",
	help:   "Keeps [these clients](traffic.md#deny-ranges) out in every mode, even if a source range admits them. Inherited deny ranges apply as well.",
	onEdit: "Keeps TCP connections, even those of a newly denied client, unless its whole source range is now denied. Ends UDP sessions.",
}, ProxyProtocol: {
	name: "proxy-protocol", parse: parseProxyProtocol, ifInvalid: ClosesService,
	form: "A list of `[SERVICE_PORT=]v1` or `v2`; or `off`", example: "v2", defaultText: "off",
	help:   "Sends each client's address to the pod in a PROXY protocol header. TCP only.",
	onEdit: keepsAll,
}, AcceptProxyProtocol: {
	name: "accept-proxy-protocol", parse: parseAcceptProxy, ifInvalid: ClosesService,
	form: "`true` or `false`", example: "true", defaultText: "false",
	help: "Requires a PROXY protocol header from clients on the Service's own TCP ports, and applies source ranges to the address in it. " +
		"Envoy trusts the header from anyone. For the shared ports, use `-accept-proxy-protocol`.",
	onEdit: "Closes the connections on the Service's own TCP ports.",
}, TLSSecret: {
	name: "tls-secret", parse: parseTLSSecret, ifInvalid: ClosesService,
	form: "A list of `[SERVICE_PORT=]SECRET`", example: "redis-tls",
	help:   "Makes Envoy [terminate TLS](tls.md) on all TCP ports or on one, with a `kubernetes.io/tls` Secret in the Service's namespace. The pods get plaintext.",
	onEdit: "Closes the connections of a port that gains or loses TLS. Changing the Secret keeps them.",
}, TLSClientCA: {
	name: "tls-client-ca", parse: parseTLSClientCA, ifInvalid: ClosesService,
	form: "A Secret's name", example: "redis-clients",
	help:   "Requires a client certificate from a CA in that Secret's `ca.crt`. Closes every exposed port that `portico/tls-secret` does not cover.",
	onEdit: "Closes all connections when it is set or removed. Changing the Secret keeps them.",
}, TLSALPN: {
	name: "tls-alpn", parse: parseTLSALPN, ifInvalid: usesDefault,
	form: "A list of protocol names", example: "postgresql",
	help:   "The ALPN protocols that Envoy accepts when it terminates TLS. PostgreSQL's `sslnegotiation=direct` needs `postgresql`.",
	onEdit: "Closes the connections of the ports that terminate TLS.",
}, IdleTimeout: {
	name: "idle-timeout", parse: parseIdleTimeout, ifInvalid: usesDefault,
	form: "A duration; for TCP, `0` is none", example: "30m", defaultText: "none for TCP; 60s for UDP, 5s on Service port 53",
	help:   "Ends a connection, tunnel or UDP session that has been idle for this long.",
	onEdit: "Closes TCP and SNI connections, and ends UDP sessions.",
}, ConnectTimeout: {
	name: "connect-timeout", parse: parseConnectTimeout, ifInvalid: usesDefault,
	form: "A duration", example: "2s", defaultText: "1s; 5s with portico/active",
	help:   "How long Envoy waits for a pod to accept a connection before it tries again. TCP only.",
	onEdit: keepsAll,
}, MaxConnections: {
	name: "max-connections", parse: parseMaxConnections, ifInvalid: usesDefault,
	form: "A number from 1", example: "500", defaultText: "none for TCP; 4096 for UDP",
	help:   "The most connections or UDP sessions that each Service port may have on each Envoy.",
	onEdit: "Keeps TCP connections, but does not count them towards the new limit. Ends UDP sessions.",
}, Balance: {
	name: "balance", parse: parseBalance, ifInvalid: usesDefault,
	form: "`round-robin`, `least-connections` or `source-ip`", example: "least-connections", defaultText: string(model.RoundRobin),
	help:   "How Envoy [picks a pod](traffic.md#balancing).",
	onEdit: "Keeps TCP connections, but `least-connections` does not count them. A change to or from `source-ip` ends UDP sessions.",
}, HealthCheck: {
	name: "health-check", parse: parseHealthCheck, ifInvalid: ClosesService,
	form:    "`tcp[:PORT]` or `http:PORT/PATH`, then any of `;interval=1s;timeout=1s;fall=3;rise=1`; or `none`",
	example: "http:8008/primary;interval=2s", defaultText: "none",
	help: "Each Envoy checks each pod, and sends it traffic only while it passes. `PORT` is the pod's port. The timeout can be at most 3s. " +
		"A UDP port is checked only if you give `PORT`, or the Service has a TCP port with the same number.",
	onEdit: endsSessions,
}, NodeSelector: {
	name: "node-selector", parse: parseNodeSelector, ifInvalid: ClosesService,
	form: "A label selector", example: "edge=true", defaultText: "all nodes",
	help:   "On the host network, only these nodes open a LoadBalancer Service's ports and appear in its status.",
	onEdit: "Closes the connections on nodes that no longer match.",
}, PoolAllow: {
	name: "pool-allow", parse: parsePoolAllow, ifInvalid: ClosesService,
	form: "A list of `NAMESPACE`, `NAMESPACE/SERVICE` or `*`", example: "shop, canary/web",
	help:   "Makes the Service a [pool](pools.md), and says who may join it.",
	onEdit: endsSessionsOfRemovedPods,
}, PoolWeights: {
	name: "pool-weights", parse: parsePoolWeights, ifInvalid: ClosesService,
	form: "A list of `[NAMESPACE/]SERVICE=SHARE`, each from 0 to 10000", example: "shop/blue=90, shop/green=10",
	help:   "Gives each member a fixed share, however many pods it has. Members that are not listed get none, including the owner.",
	onEdit: endsSessionsOfRemovedPods,
}, Join: {
	name: "join", parse: parseJoin, ifInvalid: leavesPools, worksUnexposed: true,
	form:    "A list of `[NAMESPACE/]POOL`, each with any of `;port=;pool-port=;capacity=100;priority=0`",
	example: "edge/web;capacity=50",
	help:    "Adds the Service's pods to a pool, with [these options](pools.md#a-members-options).",
	onEdit:  endsSessionsOfRemovedPods,
}, Clusters: {
	name: "clusters", parse: parseClusters, ifInvalid: ClosesService, worksUnexposed: true,
	form: "Tiers separated by `>`, each a list of `CLUSTER[=SHARE]`, `local` or `*`", example: "local > east=3,west=1 > *", defaultText: LocalCluster,
	help:   "The [clusters](remote-clusters.md) whose pods serve this Service. Clusters in one tier share the traffic, and later tiers are for failover.",
	onEdit: endsSessionsOfRemovedPods,
}, Export: {
	name: "export", parse: parseExport, ifInvalid: notExported, worksUnexposed: true,
	form: "`true` or `false`", example: "true", defaultText: "false",
	help:   "Lets a Portico in another cluster send traffic to this Service.",
	onEdit: endsSessionsOfRemovedPods,
}, Active: {
	name: "active", parse: parseActive, ifInvalid: ClosesService, worksUnexposed: true,
	form: "`elect`, `exclusive` or `probe`", example: "elect",
	help:   "Sends all traffic to [one pod](active-passive.md), and closes its connections when another takes over.",
	onEdit: endsSessions,
}, ActivePrefer: {
	name: "active-prefer", parse: parseActivePrefer, ifInvalid: usesDefault, worksUnexposed: true,
	form: "A pod's name", example: "db-1",
	help:   "With `elect`, makes this pod the active one whenever it is ready. Remove it after a switchover unless you want failback.",
	onEdit: "Closes the connections to the pod that was active before.",
}, Companion: {
	name: "companion", parse: parseCompanion, ifInvalid: noCompanion, worksUnexposed: true,
	form: "A Service's name", example: "db-active",
	help:   "For clients inside the cluster, creates [a Service with this name](active-passive.md#the-companion) that points at the pods that Portico chooses.",
	onEdit: "Keeps Envoy's connections.",
}}

// AllKeys returns every annotation key that a default installation reads on a Service.
func AllKeys() []string {
	return slices.Concat([]string{DefaultExposeKeys[1], portMappingKey, corev1.AnnotationLoadBalancerSourceRangesKey}, keyTexts, frontKeys)
}
