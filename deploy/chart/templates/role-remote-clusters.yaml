{{- if .Values.rbac.remoteClusters }}
{{- include "portico.role" (list . "remote-clusters" "home" (list `{apiGroups: [""], resources: [secrets], verbs: [list, watch]}`)) }}
{{- end }}
