{{- if and .Values.rbac.front (include "portico.hasFront" .) }}
{{- include "portico.role" (list . "front" "home" (list
  (printf `{apiGroups: [""], resources: [services], resourceNames: [%q], verbs: [get, list, watch, update]}` .Release.Name))) }}
{{- end }}
