{{- if .Values.namespacePolicy }}
{{- /* Only a ClusterRole can allow a watch of Namespaces. An empty resourceNames is all of them. */}}
{{- $rule := printf `{apiGroups: [""], resources: [namespaces], resourceNames: %s, verbs: [list, watch]}` (toJson (.Values.namespaces | default list)) }}
{{- include "portico.role" (list . "namespaces" "cluster" (list $rule)) }}
{{- end }}
