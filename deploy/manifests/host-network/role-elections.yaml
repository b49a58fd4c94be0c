# Generated from deploy/chart by `make update`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: portico-elections
  namespace: "portico"
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: portico-elections
  namespace: "portico"
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: portico-elections}
subjects:
  - {kind: ServiceAccount, name: "portico", namespace: "portico"}
