# One address from MetalLB, by layer 2 or BGP. Not tested with MetalLB: see
# docs/reference/cloud-balancers.md.
front:
  # MetalLB only announces the address, so it has no limit on ports.
  protocols: [TCP, UDP]
  # Keeps the client's address. But the address stays on a node while its pod drains,
  # so that pod gets new clients to the end. Cluster sends them elsewhere, and hides the client.
  externalTrafficPolicy: Local
  spec:
    # Clients arrive at the address itself, so the nodePorts would be wasted.
    allocateLoadBalancerNodePorts: false
  # To choose a pool or an address, set metallb.io/address-pool or metallb.io/loadBalancerIPs.
  annotations: {}

drain:
  # MetalLB has no health check to wait for.
  delaySeconds: 5
