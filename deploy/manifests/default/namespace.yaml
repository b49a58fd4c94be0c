# Generated from deploy/chart by `make update`.
apiVersion: v1
kind: Namespace
metadata:
  name: portico
  labels:
    pod-security.kubernetes.io/enforce: restricted
