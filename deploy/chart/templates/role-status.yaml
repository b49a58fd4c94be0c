{{- if .Values.rbac.status }}
{{- include "portico.role" (list . "status" "watched" (list
  `{apiGroups: [""], resources: [services/status], verbs: [patch]}`
  (include "portico.eventRule" .))) }}
{{- /* The replicas choose a writer, and report to it, through Leases. */}}
{{- include "portico.role" (list . "replicas" "home" (list (include "portico.leaseRule" .))) }}
{{- end }}
