{{- if include "portico.readsNode" . }}
{{- include "portico.role" (list . "nodes" "cluster" (list `{apiGroups: [""], resources: [nodes], verbs: [list, watch]}`)) }}
{{- end }}
