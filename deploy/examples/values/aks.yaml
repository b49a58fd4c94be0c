# The Standard Load Balancer of AKS. Not tested on Azure: see docs/reference/cloud-balancers.md.
front:
  # A node takes 300 rules, for all the cluster's LoadBalancer Services together, so
  # more fronts add no room. This leaves 50 for the others and for outbound rules.
  maxPorts: 250
  protocols: [TCP, UDP]
  # Keeps the client's address.
  externalTrafficPolicy: Local

drain:
  # A node is out after 10 s.
  delaySeconds: 20
