{{- if include "portico.onNodes" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "portico.metadata" (list . "") | nindent 2 }}
spec:
  minReadySeconds: 10
  updateStrategy:
    {{- $live := lookup "apps/v1" "DaemonSet" .Release.Namespace .Release.Name }}
    {{- if and $live (not (toJson $live.spec.template.spec.containers | contains "-handover-socket=")) }}
    # The running pods cannot hand their ports over. With a surge, all nodes would drain at once.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    # The new pod starts beside the old one, which then hands it the node's ports.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "portico.selector" (list . "proxy") | nindent 6 }}
  template: {{- include "portico.proxyPod" . | nindent 4 }}
{{- end }}
