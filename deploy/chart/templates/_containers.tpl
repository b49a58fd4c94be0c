{{- define "portico.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/*
Takes the root and a route of Portico. Two pods share a node's ports during an
upgrade, so on the host network each is asked through a socket of its own.
*/}}
{{- define "portico.probe" }}
{{- if include "portico.onNodes" (first .) -}}
exec: {command: [portico, probe, "-admin-address=unix:/run/portico/probes.sock", {{ last . }}]}
    {{- /* It starts a process, which can take long on a busy node. */}}
    timeoutSeconds: 30
{{- else -}}
httpGet: {port: {{ int (first .).Values.adminPort }}, path: {{ last . }}}
    timeoutSeconds: 5
{{- end }}
{{- end }}

{{/* The pod serves on while the front Service's load balancer notices that it stops. */}}
{{- define "portico.preStop" }}
{{- with include "portico.delay" . | int }}
  lifecycle:
    preStop:
      sleep: {seconds: {{ . }}}
{{- end }}
{{- end }}

{{- define "portico.workers" }}
{{- $resources := .Values.envoy.resources | default dict }}
{{- $cpu := dig "limits" "cpu" (dig "requests" "cpu" 1 $resources) $resources | toString }}
{{- $cpus := divf (trimSuffix "m" $cpu) (hasSuffix "m" $cpu | ternary 1000 1) }}
{{- /* On the host network no port is shared, and only one worker can have a UDP port then. */}}
{{- if include "portico.onNodes" . }}1{{ else }}{{ ceil $cpus | max 1 }}{{ end }}
{{- end }}

{{/* Takes a memory limit. Envoy's code and the sockets' buffers need the rest of it. */}}
{{- define "portico.maxHeap" }}
{{- $unit := regexFind "[A-Za-z]+$" . }}
{{- $bytes := mulf (trimSuffix $unit .) (get (dict "M" 1e6 "Mi" 1048576 "G" 1e9 "Gi" 1073741824) $unit) }}
{{- divf (mulf $bytes 0.75) 1048576 | int }}Mi
{{- end }}

{{/*
The value of -envoy-memory, or nothing. The flag changes every listener. A central
Portico is replaced beside running Envoys, which would then close their connections,
so there "auto" does not add the flag to an installation that lacks it.
*/}}
{{- define "portico.envoyMemory" }}
{{- $budgets := dig "budgets" "auto" .Values.envoy | toString }}
{{- if and (eq $budgets "auto") (include "portico.central" .) }}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace (print .Release.Name "-xds") }}
{{- $budgets = toJson .spec.template.spec.containers | contains "-envoy-memory=" | toString }}
{{- end }}
{{- end }}
{{- if ne $budgets "false" }}{{ dig "limits" "memory" "" (.Values.envoy.resources | default dict) }}{{ end }}
{{- end }}

{{- define "portico.bootstrapContainer" -}}
- name: bootstrap
  {{- include "portico.image" (list . .Values.portico.image) | nindent 2 }}
  args:
    - bootstrap
    - -o=/run/portico/envoy.yaml
    - -stats={{ .Values.envoy.stats }}
    - -max-connections={{ int .Values.envoy.maxConnections }}
    {{- with dig "limits" "memory" "" (.Values.envoy.resources | default dict) }}
    - -max-heap={{ include "portico.maxHeap" . }}
    {{- end }}
    {{- if include "portico.onNodes" . }}
    - -xds-address=unix:/run/portico/xds.sock
    - -envoy-admin-socket=/run/portico/envoy.sock
    {{- end }}
  resources: {{- toYaml .Values.portico.resources | nindent 4 }}
  {{- include "portico.unprivileged" . | nindent 2 }}
  volumeMounts:
    - {name: run, mountPath: /run/portico}
{{- end }}

{{- define "portico.envoyContainer" -}}
- name: envoy
  {{- include "portico.image" (list . .Values.envoy.image) | nindent 2 }}
  # A native sidecar is stopped only after the container that drains it.
  restartPolicy: Always
  command: [/usr/local/bin/envoy]
  args:
    - --config-path
    - /run/portico/envoy.yaml
    - --service-node
    - $(POD_NAME)
    - --concurrency
    - {{ include "portico.workers" . | quote }}
    - --drain-time-s
    - {{ int .Values.envoy.drainTimeSeconds | quote }}
    - --log-level
    - {{ .Values.envoy.logLevel }}
    - --disable-hot-restart
    {{- range .Values.envoy.extraArgs }}
    - {{ quote . }}
    {{- end }}
  env:
    - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
  {{- if not (include "portico.onNodes" .) }}
  ports:
    - {name: stats, containerPort: {{ int .Values.statsPort }}}
  # For readiness only. Portico configures /healthz, and would wait for a startup
  # probe of it for ever. A liveness probe would kill Envoy while it drains.
  readinessProbe:
    httpGet: {port: {{ int .Values.statsPort }}, path: /healthz}
    periodSeconds: 2
    timeoutSeconds: 2
    failureThreshold: 2
  {{- end }}
  resources: {{- toYaml .Values.envoy.resources | nindent 4 }}
  {{- if and (include "portico.onNodes" .) .Values.hostNetwork.lowPorts }}
  # The node's sysctls are not a pod's to set, and Kubernetes passes a capability
  # on to root alone. This root has no other.
  securityContext:
    runAsUser: 0
    runAsNonRoot: false
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
  {{- else }}
  {{- include "portico.unprivileged" . | nindent 2 }}
  {{- end }}
  volumeMounts:
    - {name: run, mountPath: /run/portico}
    {{- if include "portico.central" . }}
    - {name: tls, mountPath: /etc/portico/tls, readOnly: true}
    {{- end }}
{{- end }}

{{- define "portico.serveArgs" -}}
{{ $v := .Values -}}
- serve
- -name={{ include "portico.prefix" . }}
- -envoy-stats-port={{ int $v.statsPort }}
{{- with include "portico.envoyMemory" . }}
- -envoy-memory={{ . }}
- -envoy-workers={{ include "portico.workers" $ }}
{{- end }}
{{- if include "portico.onNodes" . }}
- -node-name=$(NODE_NAME)
- {{ print "-bind-address=" (join "," $v.bindAddresses | default "$(HOST_IPS)") | quote }}
- -envoy-stats-address={{ $v.hostNetwork.metricsOnNodeAddress | ternary "$(HOST_IP)" "127.0.0.1" }}
- -admin-address={{ $v.hostNetwork.metricsOnNodeAddress | ternary "[$(HOST_IP)]" "127.0.0.1" }}:{{ int $v.adminPort }}
- -listen-address=unix:/run/portico/xds.sock
- -envoy-admin-socket=/run/portico/envoy.sock
- -handover-socket=/run/portico/probes.sock
{{- else }}
- -admin-address=:{{ int $v.adminPort }}
{{- with $v.bindAddresses }}
- {{ print "-bind-address=" (join "," .) | quote }}
{{- end }}
{{- end }}
{{- if include "portico.central" . }}
- -listen-address=:8001
- -tls-cert=/etc/portico/tls/tls.crt
- -tls-key=/etc/portico/tls/tls.key
- -tls-client-ca=/etc/portico/tls/ca.crt
{{- else }}
- -drain-timeout={{ int $v.drain.timeoutSeconds }}s
{{- end }}
{{- if include "portico.readsNode" . }}
- -zone=auto
{{- else if not (include "portico.central" .) }}
- -zone=$(POD_ZONE)
{{- end }}
{{- with include "portico.frontNames" . }}
- -front-service=$(POD_NAMESPACE)/{{ replace " " ",$(POD_NAMESPACE)/" . }}
{{- end }}
{{- with $v.namespaces }}
- -namespace={{ join "," . }}
{{- end }}
{{- with $v.autoPorts }}
- -auto-ports={{ . }}
{{- end }}
{{- with $v.backendCIDRs }}
- {{ print "-backend-cidrs=" (join "," .) | quote }}
{{- end }}
{{- range $key, $value := $v.defaults }}
{{- /* A number from a file is a float, which would print as 1e+06. */}}
- {{ print "-default=" $key "=" (kindIs "float64" $value | ternary (int64 $value) $value | join ",") | quote }}
{{- end }}
{{- if $v.namespacePolicy }}
- -namespace-policy
{{- end }}
{{- if $v.sni.enabled }}
- -envoy-sni-port={{ int $v.sni.port }}
{{- end }}
{{- if $v.tunnels.enabled }}
- -envoy-tunneling-port={{ int $v.tunnels.port }}
{{- end }}
{{- if or $v.tunnels.enabled $v.externalNames }}
- -cluster-domain={{ $v.clusterDomain }}
{{- end }}
{{- if $v.externalNames }}
- -external-names
{{- end }}
{{- with include "portico.class" . }}
- -load-balancer-class={{ . }}
{{- end }}
{{- if $v.loadBalancer.default }}
- -default-load-balancer
{{- end }}
{{- with $v.loadBalancer.publishAddresses }}
- {{ print "-publish-address=" (join "," .) | quote }}
{{- end }}
{{- if $v.acceptProxyProtocol }}
- -accept-proxy-protocol
{{- end }}
{{- if $v.accessLog }}
- -access-log
{{- end }}
{{- include "portico.admissionArgs" . }}
{{- range $v.portico.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "portico.serveContainer" -}}
- name: portico
  {{- include "portico.image" (list . .Values.portico.image) | nindent 2 }}
  args: {{- include "portico.serveArgs" . | nindent 4 }}
  env:
    - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
    - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
    {{- if not (include "portico.central" .) }}
    - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
    {{- if not (include "portico.readsNode" .) }}
    - {name: POD_ZONE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}}
    {{- end }}
    {{- end }}
    {{- if include "portico.onNodes" . }}
    - {name: HOST_IP, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.hostIP}}}
    - {name: HOST_IPS, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.hostIPs}}}
    {{- end }}
  {{- /* On the host network a declared port would keep the next pod off the node. */}}
  {{- if not (include "portico.onNodes" .) }}
  ports:
    - {name: metrics, containerPort: {{ int .Values.adminPort }}}
    {{- if include "portico.central" . }}
    - {name: xds, containerPort: 8001}
    {{- end }}
  {{- end }}
  startupProbe:
    {{ include "portico.probe" (list . "/healthz") }}
    periodSeconds: 1
    failureThreshold: 300
    {{- /* Otherwise a Portico that hangs would be killed only after the time for a whole drain. */}}
    terminationGracePeriodSeconds: {{ add (include "portico.delay" .) 10 }}
  livenessProbe:
    {{ include "portico.probe" (list . "/healthz") }}
    failureThreshold: 6
    terminationGracePeriodSeconds: {{ add (include "portico.delay" .) 10 }}
  {{- if include "portico.central" . }}
  readinessProbe:
    {{ include "portico.probe" (list . "/readyz") }}
    periodSeconds: 2
  {{- else if include "portico.onNodes" . }}
  # Whether Envoy serves, or is ready to take the old pod's ports.
  readinessProbe:
    {{ include "portico.probe" (list . "/readyz") }}
    periodSeconds: 5
  {{- else }}
  # It has no readiness probe: Envoy serves on while Portico waits for the API.
  {{- include "portico.preStop" . }}
  {{- end }}
  resources: {{- toYaml .Values.portico.resources | nindent 4 }}
  {{- include "portico.unprivileged" . | nindent 2 }}
  {{- if or (ne .Values.topology "sidecar") (include "portico.admits" .) }}
  volumeMounts:
    {{- if include "portico.central" . }}
    - {name: tls, mountPath: /etc/portico/tls, readOnly: true}
    {{- else if include "portico.onNodes" . }}
    - {name: run, mountPath: /run/portico}
    {{- end }}
    {{- if include "portico.admits" . }}
    - {name: admission, mountPath: /etc/portico/admission, readOnly: true}
    {{- end }}
  {{- end }}
{{- end }}
