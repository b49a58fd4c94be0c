{{- if include "portico.onNodes" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "portico.metadata" (list . "") | nindent 2 }}
spec:
  # Two pods cannot hold a node's ports, so the old one goes first.
  minReadySeconds: 10
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "portico.selector" (list . "proxy") | nindent 6 }}
  template: {{- include "portico.proxyPod" . | nindent 4 }}
{{- end }}
