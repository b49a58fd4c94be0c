# Generated from deploy/chart by `make update`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "portico"
  namespace: "portico"
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portico-read
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
rules:
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: portico-read
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portico-read}
subjects:
  - {kind: ServiceAccount, name: "portico", namespace: "portico"}
