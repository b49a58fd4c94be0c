{{- if not (include "portico.onNodes" .) -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "portico.metadata" (list . "") | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- else if include "portico.replicasToKeep" . }}
  replicas: {{ include "portico.replicasToKeep" . }}
  {{- end }}
  # A load balancer has found the new pod before the old one stops.
  minReadySeconds: {{ int .Values.drain.delaySeconds }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "portico.selector" (list . "proxy") | nindent 6 }}
  template: {{- include "portico.proxyPod" . | nindent 4 }}
{{- include "portico.disruptionBudget" (list . "" "proxy") }}
{{- end }}
