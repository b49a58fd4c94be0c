{{/* Names, labels, and what follows from the values. A condition is "true" or empty. */}}

{{- define "portico.onNodes" }}{{ if eq .Values.topology "hostNetwork" }}true{{ end }}{{ end }}
{{- define "portico.central" }}{{ if eq .Values.topology "central" }}true{{ end }}{{ end }}
{{- /* Sidecars for some namespaces get no ClusterRole, which their installer may not be allowed to make. */}}
{{- define "portico.readsNode" }}{{ if and .Values.rbac.nodes (not (include "portico.central" .)) (or (include "portico.onNodes" .) (not .Values.namespaces)) }}true{{ end }}{{ end }}
{{- define "portico.hasFront" }}{{ if and .Values.front.enabled (not (include "portico.onNodes" .)) }}true{{ end }}{{ end }}

{{- /* Portico's -name, which starts the expose key and the types of the conditions. */}}
{{- define "portico.prefix" }}{{ .Values.annotationPrefix | default .Release.Name }}{{ end }}

{{- /* The annotation that exposes a Service, which portico.extraArgs can also change. */}}
{{- define "portico.exposeKey" }}
{{- $args := include "portico.serveArgs" . | fromYamlArray }}
{{- $keys := include "portico.flagIn" (list "expose-annotation-key" $args) | regexFind "[^=]*$" }}
{{- $name := include "portico.flagIn" (list "name" $args) | regexFind "[^=]*$" }}
{{- regexFind "[^, ]+" $keys | default (print $name "/expose") }}
{{- end }}

{{- define "portico.class" }}
{{- .Values.loadBalancer.class | default (and (include "portico.onNodes" .) (print (include "portico.prefix" .) "/envoy")) }}
{{- end }}

{{- define "portico.xdsHost" }}{{ .Release.Name }}-xds.{{ .Release.Namespace }}.svc{{ end }}

{{/* For pods and selectors. A selector cannot change, and a new label would replace the Envoy pods. */}}
{{- define "portico.releaseLabels" -}}
app.kubernetes.io/name: portico
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* For every object's own metadata. */}}
{{- define "portico.labels" -}}
{{ include "portico.releaseLabels" . }}
app.kubernetes.io/version: {{ .Values.portico.image.tag | default .Chart.AppVersion | include "portico.labelValue" }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | include "portico.labelValue" }}
{{- end }}

{{- /* Flux adds a plus and a digest to a chart's version. */}}
{{- define "portico.labelValue" }}{{ regexReplaceAll "[^-.\\w]" . "_" | trunc 63 | trimAll "-._" | quote }}{{ end }}

{{/* Takes the root and a component: "proxy" for pods with an Envoy, or "xds". */}}
{{- define "portico.selector" -}}
{{ include "portico.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root and what to add to the release's name. */}}
{{- define "portico.metadata" -}}
{{ $ := first . -}}
name: {{ print $.Release.Name (last .) | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels: {{- include "portico.labels" $ | nindent 2 }}
{{- end }}

{{/* Takes the root and an image's values. */}}
{{- define "portico.image" -}}
{{ $image := last . -}}
image: {{ $image.repository }}:{{ $image.tag | default (first .).Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* Rejects the values that would install and then not work. */}}
{{- define "portico.check" }}
{{- $v := .Values }}
{{- if not (regexMatch "^[a-z]([-a-z0-9]*[a-z0-9])?$" .Release.Name) }}
{{- fail "the release's name is also a Service's: start it with a letter, and use no dot" }}
{{- end }}
{{- if include "portico.onNodes" . }}
{{- if $v.autoscaling.enabled }}
{{- fail "autoscaling is not for topology hostNetwork, which has a pod on each node" }}
{{- end }}
{{- if and $v.monitoring.podMonitor (not $v.hostNetwork.metricsOnNodeAddress) }}
{{- fail "monitoring.podMonitor cannot reach loopback: set hostNetwork.metricsOnNodeAddress, unless the nodes' addresses are public" }}
{{- end }}
{{- end }}
{{- if gt (int $v.autoscaling.minReplicas) (int $v.autoscaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- if ne (empty $v.central.serverSecret) (empty $v.central.clientSecret) }}
{{- fail "central.serverSecret and central.clientSecret go together" }}
{{- end }}
{{- if and $v.externalNames (not $v.backendCIDRs) }}
{{- fail "externalNames needs backendCIDRs: list the pod networks, and the outside networks that Envoy may connect to" }}
{{- end }}
{{- include "portico.checkFronts" . }}
{{- range $v.portico.extraArgs }}
{{- if regexMatch "^--?drain-timeout(=|$)" . }}
{{- fail "set drain.timeoutSeconds in place of -drain-timeout, so that the grace period follows" }}
{{- end }}
{{- end }}
{{- end }}
