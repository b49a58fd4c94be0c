# Installs Portico with Argo CD. Set repoURL and targetRevision to where you keep the chart,
# and the repository to where you pushed the image.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  # Also the name of the Helm release, and so of the front Service.
  name: portico-production
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/portico.git
    targetRevision: v0.2.0
    path: deploy/chart
    helm:
      valuesObject:
        # Without this, Services would need the annotation portico-production/expose.
        annotationPrefix: portico
        portico: {image: {repository: REGISTRY/portico}}
  destination:
    server: https://kubernetes.default.svc
    namespace: portico
  # Portico writes the ports of each front Service. Add an entry for each further front.
  ignoreDifferences:
    - kind: Service
      name: portico-production
      jsonPointers: [/spec/ports]
  syncPolicy:
    # A plain sync leaves those ports alone. Replace=true would remove them, and
    # RespectIgnoreDifferences=true would write back the ports that Argo CD saw last.
    syncOptions: [CreateNamespace=true]
