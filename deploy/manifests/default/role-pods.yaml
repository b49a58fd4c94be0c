# Generated from deploy/chart by `make update`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: portico-pods
  namespace: "portico"
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: portico-pods
  namespace: "portico"
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: portico-pods}
subjects:
  - {kind: ServiceAccount, name: "portico", namespace: "portico"}
