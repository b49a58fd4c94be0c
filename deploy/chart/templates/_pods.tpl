{{/* On nodes there is no Service whose balancer has to notice a stop. */}}
{{- define "portico.delay" }}{{ if include "portico.onNodes" . }}0{{ else }}{{ int .Values.drain.delaySeconds }}{{ end }}{{ end }}

{{/* What all pods have. Takes the root and a component, and ends inside the spec. */}}
{{- define "portico.pod" -}}
{{ $ := first . -}}
{{ $selector := include "portico.selector" . -}}
metadata:
  labels: {{- merge (fromYaml $selector) $.Values.podLabels | toYaml | nindent 4 }}
  {{- with $.Values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ $.Release.Name | quote }}
  enableServiceLinks: false
  nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") $.Values.nodeSelector | toYaml | nindent 4 }}
  {{- range $key, $value := pick $.Values "imagePullSecrets" "tolerations" "affinity" "priorityClassName" }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if $.Values.topologySpreadConstraints }}
  topologySpreadConstraints: {{- toYaml $.Values.topologySpreadConstraints | nindent 4 }}
  {{- else if not (include "portico.onNodes" $) }}
  topologySpreadConstraints:
    {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      matchLabelKeys: [pod-template-hash]
      labelSelector:
        matchLabels: {{- $selector | nindent 10 }}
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
  initContainers:
    {{- include "portico.bootstrapContainer" . | nindent 4 }}
  {{- if include "portico.central" . }}
  automountServiceAccountToken: false
  containers:
    {{- include "portico.envoyContainer" . | nindent 4 }}
  {{- else }}
    {{- include "portico.envoyContainer" . | nindent 4 }}
  containers:
    {{- include "portico.serveContainer" . | nindent 4 }}
  {{- end }}
  volumes:
    - {name: run, emptyDir: {}}
    {{- if include "portico.central" . }}
    - {name: tls, secret: {secretName: {{ .Values.central.clientSecret | default (print .Release.Name "-xds-client") | quote }}}}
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
