{{/*
A role and its binding. Takes the root, the role's name, where it holds, and its
rules. Where is "home", "cluster", or "watched" for wherever Services are read.
*/}}
{{- define "portico.role" }}
{{- $ := index . 0 }}
{{- $name := printf "%s-%s" $.Release.Name (index . 1) }}
{{- $rules := index . 3 }}
{{- $everywhere := list "" }}
{{- range get (dict "home" (list $.Release.Namespace) "cluster" $everywhere "watched" ($.Values.namespaces | default $everywhere)) (index . 2) }}
{{- $kind := empty . | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "portico.labels" $ | nindent 4 }}
rules:
  {{- range $rules }}
  - {{ . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "portico.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $.Release.Name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}

{{- define "portico.leaseRule" }}{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}{{ end }}
{{- define "portico.eventRule" }}{apiGroups: [""], resources: [events], verbs: [get, create]}{{ end }}
