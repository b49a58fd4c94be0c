{{- include "portico.check" . -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "portico.metadata" (list . "") | nindent 2 }}
{{- include "portico.role" (list . "read" "watched" (list
  `{apiGroups: [""], resources: [services], verbs: [get, list, watch]}`
  `{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}`)) }}
