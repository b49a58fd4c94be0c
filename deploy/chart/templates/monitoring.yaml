{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "portico.metadata" (list . "") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "portico.releaseLabels" . | nindent 6 }}
  podMetricsEndpoints:
    {{- range $port, $path := dict "metrics" "/metrics" "stats" "/stats/prometheus" }}
    - path: {{ $path }}
      {{- if not (include "portico.onNodes" $) }}
      port: {{ $port }}
      {{- end }}
      interval: {{ $monitoring.interval }}
      # The dashboard and the alerts go by these two labels.
      relabelings:
        - {targetLabel: job, replacement: portico}
        - {targetLabel: installation, replacement: {{ quote $.Release.Name }}}
        {{- if include "portico.onNodes" $ }}
        # These pods declare no port, so each container is a target with only an address.
        {{- $number := int (eq $port "stats" | ternary $.Values.statsPort $.Values.adminPort) }}
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: {{ eq $port "stats" | ternary "envoy" "portico" }}}
        - {targetLabel: __address__, sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", replacement: "$1:{{ $number }}"}
        - {targetLabel: __address__, sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", replacement: "[$1]:{{ $number }}"}
        {{- end }}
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
