# Generated from deploy/chart by `make update`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - account.yaml
  - daemonset.yaml
  - namespace.yaml
  - role-elections.yaml
  - role-nodes.yaml
  - role-pods.yaml
  - role-status.yaml
