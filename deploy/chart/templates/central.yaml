{{- if include "portico.central" . -}}
{{- include "portico.checkClosingFlags" . -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "portico.metadata" (list . "-xds") | nindent 2 }}
spec:
  replicas: {{ int .Values.central.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "portico.selector" (list . "xds") | nindent 6 }}
  template: {{- include "portico.pod" (list . "xds") | nindent 4 }}
      containers: {{- include "portico.serveContainer" . | nindent 8 }}
      volumes:
        - {name: tls, secret: {secretName: {{ .Values.central.serverSecret | default (print .Release.Name "-xds-server") | quote }}}}
        {{- if include "portico.admits" . }}
        {{- include "portico.admissionVolume" . | nindent 8 }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "portico.metadata" (list . "-xds") | nindent 2 }}
spec:
  # Envoy then knows every replica, and tries another when one fails.
  clusterIP: None
  selector: {{- include "portico.selector" (list . "xds") | nindent 4 }}
  ports:
    - {name: xds, port: 8001}
{{- include "portico.disruptionBudget" (list . "-xds" "xds") }}
{{- end }}
