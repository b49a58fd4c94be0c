{{/*
The front Services, as a JSON list in the order in which Portico fills them. Each
has a name, type, externalTrafficPolicy, annotations and spec. The first is named
after the release. The list is empty where there is no front.
*/}}
{{- define "portico.fronts" }}
{{- $fronts := list }}
{{- if include "portico.hasFront" . }}
{{- $groups := list (dict "name" .Release.Name) }}
{{- range $key, $values := .Values.extraFronts }}
{{- if dig "enabled" true $values }}
{{- $groups = append $groups (merge (dict "name" (print $.Release.Name "-" $key)) $values (dict "count" 1)) }}
{{- end }}
{{- end }}
{{- range $groups }}
{{- $group := mergeOverwrite (deepCopy $.Values.front) . }}
{{- $annotations := $group.annotations | default dict }}
{{- range $key, $value := .annotations }}
{{- if not $value }}{{ $_ := unset $annotations $key }}{{ end }}
{{- end }}
{{- with $group.maxPorts }}{{ $_ := set $annotations "portico/front-max-ports" (int . | toString) }}{{ end }}
{{- with $group.protocols }}{{ $_ := set $annotations "portico/front-protocols" (join "," .) }}{{ end }}
{{- with $group.pinnedPorts }}{{ $_ := set $annotations "portico/front-pinned-ports" (join "," .) }}{{ end }}
{{- $_ := set $group "annotations" $annotations }}
{{- range $index := until ($group.count | default 1 | int) }}
{{- $name := eq $index 0 | ternary $group.name (print $group.name "-" (add1 $index)) }}
{{- $fronts = append $fronts (set (pick $group "type" "externalTrafficPolicy" "annotations" "spec") "name" $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $fronts }}
{{- end }}

{{/* Their names, separated by spaces. */}}
{{- define "portico.frontNames" }}
{{- range $index, $front := include "portico.fronts" . | fromJsonArray }}{{ if $index }} {{ end }}{{ $front.name }}{{ end }}
{{- end }}

{{- define "portico.checkFronts" }}
{{- $taken := include "portico.central" . | empty | ternary list (list (print .Release.Name "-xds")) }}
{{- range include "portico.fronts" . | fromJsonArray }}
{{- if has .name $taken }}
{{- fail (printf "two Services would be named %s: choose another key in extraFronts" .name) }}
{{- end }}
{{- if gt (len .name) 63 }}
{{- fail (printf "the front Service's name %s is longer than 63 characters: shorten its key in extraFronts" .name) }}
{{- end }}
{{- $taken = append $taken .name }}
{{- end }}
{{- if and .Values.extraFronts (not (include "portico.hasFront" .)) }}
{{- fail "extraFronts needs front.enabled, and is not for topology hostNetwork" }}
{{- end }}
{{- end }}
