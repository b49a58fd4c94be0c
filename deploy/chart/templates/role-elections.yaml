{{- if .Values.rbac.elections }}
{{- include "portico.role" (list . "elections" "home" (list (include "portico.leaseRule" .))) }}
{{- end }}
