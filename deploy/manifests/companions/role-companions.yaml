# Generated from deploy/chart by `make update`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portico-companions
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
rules:
  - {apiGroups: [""], resources: [services], verbs: [create, update, delete]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, update, delete]}
  - {apiGroups: [""], resources: [events], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: portico-companions
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portico-companions}
subjects:
  - {kind: ServiceAccount, name: "portico", namespace: "portico"}
