# External passthrough Network Load Balancers on GKE. Not tested on Google Cloud:
# see docs/reference/cloud-balancers.md.
front:
  # The load balancer's firewall rule takes 100 ports. Raise count for more.
  maxPorts: 100
  count: 1
  # Without a feature flag, the controllers serve one protocol for each Service.
  protocols: [TCP]
  # The forwarding rule is deleted and made again when the lowest or highest port changes,
  # and may be on any change while it has at most five. With the placeholder, these make six.
  pinnedPorts: [1, 2, 3, 4, 65535]
  # Keeps the client's address.
  externalTrafficPolicy: Local
  annotations:
    # A backend service in place of a target pool. It counts only on a new Service.
    cloud.google.com/l4-rbs: enabled

extraFronts:
  udp:
    protocols: [UDP]

drain:
  # A node is out after 6 s, or after 24 s with a target pool.
  delaySeconds: 30
