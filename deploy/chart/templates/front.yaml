{{- if include "portico.hasFront" . -}}
apiVersion: v1
kind: Service
metadata: {{- include "portico.metadata" (list . "") | nindent 2 }}
  {{- with .Values.front.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.front.type }}
  {{- if ne .Values.front.type "ClusterIP" }}
  externalTrafficPolicy: {{ .Values.front.externalTrafficPolicy }}
  {{- end }}
  {{- with .Values.front.spec }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  selector: {{- include "portico.selector" (list . "proxy") | nindent 4 }}
  # The other ports are Portico's. This entry is as Portico writes it and never
  # changes, so applying the Service again leaves them alone.
  ports:
    - {name: placeholder, protocol: TCP, port: 9, targetPort: 9}
{{- end }}
