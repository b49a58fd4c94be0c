{{/* On nodes there is no Service whose load balancer has to notice a stop. */}}
{{- define "portico.delay" }}{{ if include "portico.onNodes" . }}0{{ else }}{{ int .Values.drain.delaySeconds }}{{ end }}{{ end }}

{{/*
The replicas that an upgrade must name under autoscaling, or nothing. Taking the
field out of a live Deployment resets it to 1, unless Helm applies on the server
and no longer owns the field. From then on it is left out, so that an upgrade or
a rollback cannot conflict with the autoscaler.
*/}}
{{- define "portico.replicasToKeep" }}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace .Release.Name }}
{{- $serverSide := false }}
{{- $owned := false }}
{{- range .metadata.managedFields }}
{{- if eq .operation "Apply" }}
{{- $serverSide = true }}
{{- $owned = or $owned (hasKey (dig "fieldsV1" "f:spec" dict .) "f:replicas") }}
{{- end }}
{{- end }}
{{- if or $owned (not $serverSide) }}{{ max .spec.replicas $.Values.autoscaling.minReplicas }}{{ end }}
{{- end }}
{{- end }}

{{/*
Where a pod prefers to run. Takes the root and a component. The scheduler ignores
all of a pod's spread constraints on a node that lacks the label of any one, and
many nodes have no zone. So zones are an anti-affinity, added to the user's own.
*/}}
{{- define "portico.placement" }}
{{- $ := first . }}
{{- $affinity := $.Values.affinity | default dict | deepCopy }}
{{- $spread := $.Values.topologySpreadConstraints }}
{{- if not (or $spread (include "portico.onNodes" $)) }}
{{- $peers := dict "labelSelector" (dict "matchLabels" (include "portico.selector" . | fromYaml)) "matchLabelKeys" (list "pod-template-hash") }}
{{- $spread = list (merge (dict "topologyKey" "kubernetes.io/hostname" "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway") $peers) }}
{{- $zones := dict "weight" 100 "podAffinityTerm" (merge (dict "topologyKey" "topology.kubernetes.io/zone") $peers) }}
{{- $apart := $affinity.podAntiAffinity | default dict }}
{{- $preferred := "preferredDuringSchedulingIgnoredDuringExecution" }}
{{- $_ := set $affinity "podAntiAffinity" (set $apart $preferred (append (get $apart $preferred | default list) $zones)) }}
{{- end }}
{{- dict "affinity" $affinity "topologySpreadConstraints" $spread | toYaml }}
{{- end }}

{{/* What all pods have. Takes the root and a component, and ends inside the spec. */}}
{{- define "portico.pod" -}}
{{ $ := first . -}}
{{ $selector := include "portico.selector" . -}}
metadata:
  labels: {{- merge (fromYaml $selector) $.Values.podLabels | toYaml | nindent 4 }}
  {{- $annotations := $.Values.podAnnotations | default dict | deepCopy }}
  {{- if and (eq (last .) "proxy") (include "portico.central" $) }}
  {{- /* These values replace the Envoys. The rest of their bootstrap waits for that. */}}
  {{- $bootstrap := printf "stats=%s maxConnections=%d clusterDomain=%s" $.Values.envoy.stats (int $.Values.envoy.maxConnections) $.Values.clusterDomain }}
  {{- $annotations = merge $annotations (dict "portico/bootstrap" $bootstrap "kubectl.kubernetes.io/default-container" "envoy") }}
  {{- else if eq (last .) "proxy" }}
  {{- /* The cluster autoscaler keeps every node that has an emptyDir. This one's files are made at each start. */}}
  {{- $annotations = merge $annotations (dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "run") }}
  {{- end }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ $.Release.Name | quote }}
  enableServiceLinks: false
  nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") $.Values.nodeSelector | toYaml | nindent 4 }}
  {{- range $key, $value := merge (include "portico.placement" . | fromYaml) (pick $.Values "imagePullSecrets" "tolerations" "priorityClassName") }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
    {{- if not (include "portico.onNodes" $) }}
    sysctls:
      - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
    {{- end }}
{{- end }}

{{/* The pod that holds an Envoy. */}}
{{- define "portico.proxyPod" -}}
{{ include "portico.pod" (list . "proxy") }}
  {{- if include "portico.onNodes" . }}
  hostNetwork: true
  # The cluster's DNS may be behind this very pod.
  dnsPolicy: Default
  {{- end }}
  terminationGracePeriodSeconds: {{ add (include "portico.delay" .) .Values.drain.timeoutSeconds 15 }}
  {{- if include "portico.central" . }}
  {{- /* Nothing here may depend on Portico's image, version or flags, or an upgrade would replace the Envoys. */}}
  automountServiceAccountToken: false
  initContainers:
    {{- include "portico.envoyContainer" . | nindent 4 }}
  containers:
    {{- include "portico.drainContainer" . | nindent 4 }}
  volumes:
    - {name: run, configMap: {name: {{ print .Release.Name "-envoy" | quote }}}}
    - {name: tls, secret: {secretName: {{ .Values.central.clientSecret | default (print .Release.Name "-xds-client") | quote }}}}
  {{- else }}
  initContainers:
    {{- include "portico.bootstrapContainer" . | nindent 4 }}
    {{- include "portico.envoyContainer" . | nindent 4 }}
  containers:
    {{- include "portico.serveContainer" . | nindent 4 }}
  volumes:
    - {name: run, emptyDir: {}}
    {{- if include "portico.admits" . }}
    {{- include "portico.admissionVolume" . | nindent 4 }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* Takes the root, what to add to the release's name, and a component. */}}
{{- define "portico.disruptionBudget" }}
{{- $ := first . }}
{{- if $.Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "portico.metadata" (initial .) | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "portico.selector" (list $ (last .)) | nindent 6 }}
{{- end }}
{{- end }}
