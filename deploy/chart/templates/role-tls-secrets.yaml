{{- if .Values.rbac.tlsSecrets }}
{{- include "portico.role" (list . "tls-secrets" "watched" (list `{apiGroups: [""], resources: [secrets], verbs: [list, watch]}`)) }}
{{- end }}
