# Generated from deploy/chart by `make update`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - role-tls-secrets.yaml
