# In a cluster, Kubernetes writes these from the pods. Here they name the two
# backends that `make demo` starts. A slice has one port, so each gets its own.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: hello-blue
  namespace: demo
  labels:
    kubernetes.io/service-name: hello
addressType: IPv4
ports:
  - name: http
    port: 18081
endpoints:
  - addresses: [127.0.0.1]
    conditions:
      ready: true
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: hello-green
  namespace: demo
  labels:
    kubernetes.io/service-name: hello
addressType: IPv4
ports:
  - name: http
    port: 18082
endpoints:
  - addresses: [127.0.0.1]
    conditions:
      ready: true
