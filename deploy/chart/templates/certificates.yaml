{{- if and (include "portico.central" .) (not .Values.central.serverSecret) }}
{{- $data := dict }}
{{- range list "server" "client" }}
{{- $_ := set $data . (lookup "v1" "Secret" $.Release.Namespace (print $.Release.Name "-xds-" .)).data }}
{{- end }}
{{- /* The authority's key is kept nowhere, so the two are only ever made together. */}}
{{- if not (and $data.server $data.client) }}
{{- $days := 3650 }}
{{- $authority := genCA (print .Release.Name "-xds") $days }}
{{- range $side, $name := dict "server" (include "portico.xdsHost" .) "client" "envoy" }}
{{- $pair := genSignedCert $side nil (list $name) $days $authority }}
{{- $_ := set $data $side (dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key)) }}
{{- end }}
{{- end }}
{{- range $side, $files := $data }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "portico.metadata" (list $ (print "-xds-" $side)) | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $files | nindent 2 }}
{{- end }}
{{- end }}
