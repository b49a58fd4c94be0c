# Generated from deploy/chart by `make update`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portico-nodes
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: portico-nodes
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portico-nodes}
subjects:
  - {kind: ServiceAccount, name: "portico", namespace: "portico"}
