{{/* The webhook's values, as YAML. helm upgrade --reuse-values hides the defaults that an older chart lacks. */}}
{{- define "portico.admission" }}
{{- merge (.Values.admission | default dict | deepCopy) (dict "port" 8004) | toYaml }}
{{- end }}

{{- define "portico.admits" }}{{ if (.Values.admission | default dict).enabled }}true{{ end }}{{ end }}

{{/* Each maker has its own Secret, so that a switch between them takes over nothing. */}}
{{- define "portico.admissionSecret" }}{{ .Release.Name }}-admission{{ if .Values.admission.certManager }}-issued{{ end }}{{ end }}

{{- define "portico.admissionArgs" }}
{{- if include "portico.admits" . }}
- -admission-address={{ if include "portico.onNodes" . }}[$(HOST_IP)]{{ end }}:{{ int (include "portico.admission" . | fromYaml).port }}
- -admission-cert=/etc/portico/admission/tls.crt
- -admission-key=/etc/portico/admission/tls.key
{{- end }}
{{- end }}

{{/* It is optional, so that no pod waits for cert-manager. */}}
{{- define "portico.admissionVolume" -}}
- {name: admission, secret: {secretName: {{ include "portico.admissionSecret" . | quote }}, optional: true}}
{{- end }}
