{{- /* Also for central, where only the sidecar pods need it that stop after a move to there. */}}
{{- if dig "pods" true .Values.rbac }}
{{- include "portico.role" (list . "pods" "home" (list `{apiGroups: [""], resources: [pods], verbs: [get]}`)) }}
{{- end }}
