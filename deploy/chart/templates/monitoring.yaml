{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "portico.metadata" (list . "") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "portico.labels" . | nindent 6 }}
  podMetricsEndpoints:
    {{- range $port, $path := dict "metrics" "/metrics" "stats" "/stats/prometheus" }}
    - port: {{ $port }}
      path: {{ $path }}
      interval: {{ $monitoring.interval }}
      # The dashboard and the alerts go by these two labels.
      relabelings:
        - {targetLabel: job, replacement: portico}
        - {targetLabel: installation, replacement: {{ quote $.Release.Name }}}
    {{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "portico.metadata" (list . "") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml"
    | replace `job="portico"` (printf `job="portico", installation=%q` .Release.Name)
    | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "portico.metadata" (list . "-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  portico.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
