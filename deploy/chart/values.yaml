# CLOSES marks a value whose change makes a running Envoy close connections. In
# the central topology that is every Envoy at once, so the chart asks first. In
# the others, a change of any flag replaces the pods, one at a time.

# sidecar:     a Deployment of Portico with Envoy, behind a front Service.
# hostNetwork: a DaemonSet of the same on the nodes' own addresses.
# central:     a Deployment of Portico, and one of Envoys behind a front Service.
#              Best for long connections: upgrading Portico leaves the Envoys alone.
topology: sidecar

# Of the pods that hold an Envoy. Not for hostNetwork.
replicas: 2
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # Of the pods' CPU requests.
  targetCPUPercent: 70
disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Portico's -name: with "edge", it serves the Services that have the annotation
# edge/expose, and writes the condition edge/Exposed. Empty is the release's name.
# Each installation needs its own. A change closes every Service that lacks the new
# annotation, and assigns ports and elects pods anew.
annotationPrefix: ""
# The only namespaces whose Services are read. Empty is all.
namespaces: []
# The numbers that portico/expose: auto assigns. The range reserves nothing. Empty
# turns that mode off.
autoPorts: 20000-29999
# The only networks that Envoy may be sent to. Empty is any.
backendCIDRs: []
# Serve ExternalName Services. Whoever writes one can then reach all of backendCIDRs,
# which must be set.
externalNames: false
# Defaults for every Service's traffic settings and every namespace's limits, such as
#   {idle-timeout: 1h, max-ports: 20, deny-ranges: [198.51.100.0/24]}
# Those for idle-timeout, accept-proxy-protocol and source-ranges are CLOSES.
defaults: {}
# Read defaults and limits from the annotations of Namespaces. This adds a ClusterRole
# to read them, which is narrowed to those in namespaces, if any.
namespacePolicy: false
# Where Envoy listens. Use ["::"] in an IPv6 or dual-stack cluster. A new
# front Service then gets both families. For hostNetwork, empty is the node's own
# addresses. CLOSES all.
bindAddresses: []
clusterDomain: cluster.local
# CLOSES all.
acceptProxyProtocol: false
# CLOSES all.
accessLog: false

# One port that Services share by TLS server name. Moving or disabling it CLOSES its own.
sni:
  enabled: false
  port: 443
# One port that Services share by HTTP CONNECT. It has no authentication. Moving or
# disabling it CLOSES its own.
tunnels:
  enabled: false
  port: 8088

# Services of type LoadBalancer.
loadBalancer:
  # The class to serve. For hostNetwork, empty is PREFIX/envoy.
  class: ""
  # Serve those without a class too.
  default: false
  # What to publish in place of the front Services' or the nodes' addresses. It
  # needs no class: every Service's Address condition has it too.
  publishAddresses: []

# The Service in front of the Envoys, whose ports Portico keeps. Not for hostNetwork.
front:
  enabled: true
  type: LoadBalancer
  externalTrafficPolicy: Local
  annotations: {}
  # More of its spec, such as loadBalancerClass or loadBalancerSourceRanges.
  spec: {}
  # The most ports that its load balancer takes, the placeholder included. 0 is no limit.
  maxPorts: 0
  # [TCP], [UDP] or [TCP, UDP]. Empty takes both as well, and does not make
  # Services wait for the load balancer's address.
  protocols: []
  # Two to five ports that it always has, for a load balancer that is replaced when
  # its lowest or highest port changes.
  pinnedPorts: []
  # How many such Services to make: RELEASE, RELEASE-2 and so on.
  count: 1

# Front Services with other settings, named RELEASE-KEY, RELEASE-KEY-2 and so on.
# Each has the values of front, except count, with its own merged over them. An
# empty annotation removes that of front, and enabled: false leaves the front out.
# For example:
#   udp: {protocols: [UDP], count: 2}
# deploy/examples/values has ready files for several load balancers.
extraFronts: {}

# How a pod stops. Its grace period follows from these.
drain:
  # How long it serves on as before, while the front Service's load balancer notices.
  delaySeconds: 20
  # How long it then waits for connections to end.
  timeoutSeconds: 300

hostNetwork:
  # Ports below 1024 take an Envoy that is root, with NET_BIND_SERVICE alone.
  lowPorts: true
  # Serve stats, metrics and status on the node's address, and not on loopback.
  # A PodMonitor needs it. Leave it off where that address is public.
  metricsOnNodeAddress: false

central:
  # Of Portico.
  replicas: 2
  # Secrets with tls.crt, tls.key and ca.crt. The server's certificate is for
  # RELEASE-xds.NAMESPACE.svc. Without them, the chart makes both, once.
  serverSecret: ""
  clientSecret: ""
  # Keeps a stopping Envoy until its connections have ended. It needs BusyBox's sh,
  # wget, timeout, grep, date and sleep. A change of it replaces the Envoy pods.
  drainImage:
    repository: busybox
    tag: 1.37.0
    digest: ""
    pullPolicy: IfNotPresent
  # Lets the upgrade that makes this revision of the release change a CLOSES value.
  closeConnectionsAtRevision: 0

# A webhook that denies a Service with a new mistake at kubectl apply. While Portico
# is down, it admits everything.
admission:
  enabled: false
  # The API server must reach it on the pods; for hostNetwork, on the nodes' addresses.
  # No Service can have this TCP port.
  port: 8004
  # Take the certificate from cert-manager. Without it, the chart makes one, once.
  # Set it under Argo CD or helm template, which would make a new one every time.
  certManager: false
  # Such as {kind: ClusterIssuer, name: internal}. Empty is a self-signed Issuer.
  issuerRef: {}

# Each feature that writes, or reads more than Services, has a role of its own.
rbac:
  # Conditions, Events and LoadBalancer addresses on Services.
  status: true
  # The front Services' ports, where there are any.
  front: true
  # portico/active: elect, and portico/expose: auto.
  elections: true
  # Reading its own pod, to tell a restart of its container from the end of the pod.
  pods: true
  # Nodes' addresses and labels: for hostNetwork, and for a sidecar's zone unless namespaces is set.
  nodes: true
  # portico/companion. Portico may then write any Service and EndpointSlice that it reads.
  companions: false
  # portico/clusters. Portico may then read every Secret of its own namespace.
  remoteClusters: false
  # portico/tls-secret, for all teams at once. Portico may then read every Secret
  # wherever it reads Services. Without it, each team grants its own Secret.
  tlsSecrets: false

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  interval: 30s
  # By which Prometheus selects the PodMonitor and the rules.
  labels: {}

portico:
  image:
    repository: portico
    # Empty is the chart's appVersion.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  # Go's memory limit follows from the container's.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 256Mi}
  # More flags of `portico serve`. Those in files/closing-flags.yaml are CLOSES.
  extraArgs: []

envoy:
  image:
    repository: envoyproxy/envoy
    tag: distroless-v1.40.0
    digest: ""
    pullPolicy: IfNotPresent
  # Envoy gets a worker for each CPU of its limit, or else of its request; for
  # hostNetwork, always one. It rejects new clients before its heap is three
  # quarters of the memory limit.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {cpu: "2", memory: 1Gi}
  # Bound what one Service may take of the memory limit, and use smaller buffers:
  # true, false or auto. With topology central, a change makes the running Envoys
  # close their connections. So auto is true, except that it leaves a central
  # installation without budgets as it is. CLOSES all.
  budgets: auto
  # How long connections outlive the removal or change of their port. Envoy holds
  # each replaced listener in memory for as long.
  drainTimeSeconds: 60
  # With topology central, keep it below three eighths of the containers' limit on
  # open files. The other topologies lower it by themselves.
  maxConnections: 100000
  # lean or full.
  stats: lean
  logLevel: warn
  extraArgs: []

statsPort: 8002
adminPort: 8003

# For every pod.
imagePullSecrets: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# Empty spreads a Deployment's pods over nodes and zones, as far as there are any.
topologySpreadConstraints: []
