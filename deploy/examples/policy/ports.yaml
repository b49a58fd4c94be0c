# Has the API server refuse a Service that asks for a port that its namespace does not list:
#
#   kubectl annotate namespace shop portico/allowed-ports=5432,7000-7099
#
# It covers chosen ports, those of single pods and those of LoadBalancer Services. Edit
# the first two variables to match your installation. With -namespace-policy, Portico enforces
# the same annotation itself; see docs/reference/shared-clusters.md.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: portico-ports
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        # A write to a Service's status can change its annotations too.
        resources: [services, services/status]
  variables:
    - name: keys
      expression: "['portico/expose', 'nodeport-proxy.k8s.io/expose', 'portico/expose-pods']"
    # With -default-load-balancer, add ''.
    - name: classes
      expression: "['portico/envoy']"

    # Only what is new is judged, so that a Service whose port was taken back can
    # still be edited and deleted.
    - name: entries
      expression: >-
        variables.keys
          .filter(key, object.metadata.?annotations[?key].orValue('') != (oldObject == null ? '' : oldObject.metadata.?annotations[?key].orValue('')))
          .map(key, object.metadata.?annotations[?key].orValue(''))
          .join(',').replace('\n', ',').lowerAscii().split(',')
          .map(entry, entry.trim())
          .filter(entry, !(entry in ['', 'true', 'false', 'nodeport', 'sni', 'tunneling']))
    - name: balanced
      expression: >-
        [oldObject, object].map(s, s != null && s.spec.type == 'LoadBalancer' && s.spec.?loadBalancerClass.orValue('') in variables.classes
          ? s.spec.ports.map(p, string(p.port)) : [])
    # Each is PORT or FIRST-LAST, unless it is a mistake.
    - name: wanted
      expression: >-
        variables.entries.map(entry, entry.split('/')[0].split(':')[0].trim())
          + variables.balanced[1].filter(port, !(port in variables.balanced[0]))
    - name: allowed
      expression: >-
        namespaceObject.metadata.?annotations[?'portico/allowed-ports'].orValue('').findAll('[0-9]+( *- *[0-9]+)?')
          .map(span, span.findAll('[0-9]+').map(n, int(n)))
    - name: refused
      expression: >-
        variables.wanted.filter(span, !span.matches('^[0-9]{1,5}( *- *[0-9]{1,5})?$') ||
          !variables.allowed.exists(a, span.findAll('[0-9]+').all(n, a[0] <= int(n) && int(n) <= a[size(a) - 1])))
  validations:
    - expression: size(variables.refused) == 0
      reason: Forbidden
      messageExpression: >-
        variables.refused.join(', ') + ' is not among the ports in the annotation portico/allowed-ports of the namespace ' + request.namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: portico-ports
spec:
  policyName: portico-ports
  validationActions: [Deny]
