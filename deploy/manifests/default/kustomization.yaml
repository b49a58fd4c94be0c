# Generated from deploy/chart by `make update`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - account.yaml
  - deployment.yaml
  - front.yaml
  - namespace.yaml
  - role-elections.yaml
  - role-front.yaml
  - role-nodes.yaml
  - role-pods.yaml
  - role-status.yaml
