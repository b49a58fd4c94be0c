{{- if .Values.rbac.companions }}
{{- include "portico.role" (list . "companions" "watched" (list
  `{apiGroups: [""], resources: [services], verbs: [create, update, delete]}`
  `{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, update, delete]}`
  (include "portico.eventRule" .))) }}
{{- end }}
