{{- if and .Values.rbac.nodes (include "portico.onNodes" .) }}
{{- include "portico.role" (list . "nodes" "cluster" (list `{apiGroups: [""], resources: [nodes], verbs: [list, watch]}`)) }}
{{- end }}
