# Generated from deploy/chart by `make update`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portico-status
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
rules:
  - {apiGroups: [""], resources: [services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: portico-status
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portico-status}
subjects:
  - {kind: ServiceAccount, name: "portico", namespace: "portico"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: portico-replicas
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
  name: portico-replicas
  namespace: "portico"
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: portico-replicas}
subjects:
  - {kind: ServiceAccount, name: "portico", namespace: "portico"}
