{{- if and .Values.rbac.front (include "portico.hasFront" .) }}
{{- include "portico.role" (list . "front" "home" (list
  (printf `{apiGroups: [""], resources: [services], resourceNames: %s, verbs: [get, list, watch, update]}`
    (include "portico.frontNames" . | splitList " " | toJson)))) }}
{{- end }}
