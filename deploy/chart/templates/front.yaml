{{- range $front := include "portico.fronts" . | fromJsonArray }}
{{- $live := lookup "v1" "Service" $.Release.Namespace .name }}
{{- $protocol := get .annotations "portico/front-protocols" | trim | upper | eq "UDP" | ternary "UDP" "TCP" }}
{{- range dig "spec" "ports" list $live }}
{{- if and (eq (.name | default "") "placeholder") (ne .protocol $protocol) }}
{{- fail (printf "the front Service %s cannot change to or from UDP alone: leave its protocols, and add a front to extraFronts" $front.name) }}
{{- end }}
{{- end }}
{{- $spec := .spec | default dict }}
{{- /* The API server keeps the policy of a live Service while the field is left out. */}}
{{- if and (has "::" ($.Values.bindAddresses | default list)) (not $live) (not $spec.ipFamilies) }}
{{- $spec = merge $spec (dict "ipFamilyPolicy" "PreferDualStack") }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "portico.metadata" (list $ (trimPrefix $.Release.Name .name)) | nindent 2 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .type }}
  {{- if ne .type "ClusterIP" }}
  externalTrafficPolicy: {{ .externalTrafficPolicy }}
  {{- end }}
  {{- with $spec }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  selector: {{- include "portico.selector" (list $ "proxy") | nindent 4 }}
  # Portico writes the other ports, and this one's targetPort. Nothing that it
  # changes is named here, so applying the Service again leaves its work alone.
  ports:
    - {name: placeholder, protocol: {{ $protocol }}, port: 9}
{{- end }}
