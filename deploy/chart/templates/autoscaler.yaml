{{- if .Values.autoscaling.enabled -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "portico.metadata" (list . "") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name | quote }}}
  minReplicas: {{ int .Values.autoscaling.minReplicas }}
  maxReplicas: {{ int .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int .Values.autoscaling.targetCPUPercent }}}
  # A pod that goes takes its long connections along, so they go seldom.
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies:
        - {type: Pods, value: 1, periodSeconds: 600}
{{- end }}
