# Network Load Balancers from the AWS Load Balancer Controller, which send straight
# to the pods' VPC addresses. Not tested on AWS: see docs/reference/cloud-balancers.md.
front:
  # An NLB takes 50 listeners. Raise count for more ports.
  maxPorts: 50
  count: 1
  # With TCP and UDP on one number, the controller would drop one of them.
  protocols: [TCP]
  spec:
    loadBalancerClass: service.k8s.aws/nlb
    allocateLoadBalancerNodePorts: false
  annotations:
    # Or internal.
    service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
    # With instance, every node would count against the quota of targets, once for each port.
    service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
    # Two pods cannot be in every zone.
    service.beta.kubernetes.io/aws-load-balancer-attributes: load_balancing.cross_zone.enabled=true
    # Source ranges need the client's address. The rest keeps connections open while
    # a pod stops: 495 s is its grace period, which is the two drain values and 15 s.
    service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: >-
      preserve_client_ip.enabled=true,
      deregistration_delay.timeout_seconds=495,
      target_health_state.unhealthy.connection_termination.enabled=false,
      target_health_state.unhealthy.draining_interval_seconds=495
    # Ask Envoy on statsPort. The default check connects to each port, which would
    # reach your pods and cannot work for UDP.
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: http
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: "8002"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: /healthz

extraFronts:
  udp:
    protocols: [UDP]
    annotations:
      # UDP always keeps the client's address, and has no connections to keep open.
      service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: ""

drain:
  # An NLB takes minutes to start using a new target, and to stop using an old one.
  delaySeconds: 180
  timeoutSeconds: 300
