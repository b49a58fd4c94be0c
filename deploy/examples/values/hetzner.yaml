# Hetzner Cloud Load Balancers. Not tested on Hetzner: see docs/reference/cloud-balancers.md.
front:
  # What the type below takes. Raise count for more ports.
  maxPorts: 15
  count: 1
  # The load balancer has no UDP.
  protocols: [TCP]
  # The controller ignores healthCheckNodePort, so with Local the load balancer would go
  # on sending clients to a node whose pod has stopped.
  externalTrafficPolicy: Cluster
  annotations:
    load-balancer.hetzner.cloud/type: lb21
    # Your nodes' network zone. It cannot be changed later.
    load-balancer.hetzner.cloud/network-zone: eu-central
    # The load balancer is a proxy, so only this header tells the client's address.
    load-balancer.hetzner.cloud/uses-proxyprotocol: "true"
    # Keeps its private address out of what Portico publishes.
    load-balancer.hetzner.cloud/disable-private-ingress: "true"

# Envoy believes the header from anyone, so let only the load balancer reach the nodePorts.
acceptProxyProtocol: true

drain:
  # With Cluster, only kube-proxy has to notice that a pod stops.
  delaySeconds: 20
