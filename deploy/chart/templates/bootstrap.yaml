{{- if include "portico.central" . }}
{{- /* What `portico bootstrap` writes, without Portico's image in the Envoy pods. */}}
{{- $memory := dig "limits" "memory" "" (.Values.envoy.resources | default dict) }}
{{- $heapMiB := $memory | default "0Mi" | include "portico.maxHeap" | trimSuffix "Mi" }}
{{- $generated := .Files.Get "files/bootstrap.yaml"
  | replace "XDS_ADDRESS" (print (include "portico.xdsHost" .) "." .Values.clusterDomain)
  | replace "XDS_NAME" (include "portico.xdsHost" .)
  | replace "MAX_CONNECTIONS" (int .Values.envoy.maxConnections | quote)
  | replace "MAX_HEAP" (mul $heapMiB 1048576 | quote)
  | fromYaml }}
{{- $bootstrap := get $generated.files "envoy.yaml" }}
{{- range $variant, $applies := dict "fullStats" (eq .Values.envoy.stats "full") "noMemoryLimit" (empty $memory) }}
{{- range $key, $value := $applies | ternary (get $generated.variants $variant) dict }}
{{- if $value }}{{ $_ := set $bootstrap $key $value }}{{ else }}{{ $_ := unset $bootstrap $key }}{{ end }}
{{- end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "portico.metadata" (list . "-envoy") | nindent 2 }}
data:
  {{- range $name, $content := $generated.files }}
  {{ $name }}: | {{- toYaml $content | nindent 4 }}
  {{- end }}
{{- end }}
