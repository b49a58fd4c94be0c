{{- if include "portico.onNodes" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "portico.metadata" (list . "") | nindent 2 }}
spec:
  # The new pod starts beside the old one, which then hands it the node's ports.
  minReadySeconds: 10
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "portico.selector" (list . "proxy") | nindent 6 }}
  template: {{- include "portico.proxyPod" . | nindent 4 }}
{{- end }}
