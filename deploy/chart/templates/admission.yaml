{{- if include "portico.admits" . }}
{{- $values := include "portico.admission" . | fromYaml }}
{{- $name := print .Release.Name "-admission" }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $authority := "" }}
{{- if $values.certManager }}
{{- if not $values.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "portico.metadata" (list . "-admission") | nindent 2 }}
spec: {selfSigned: {}}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "portico.metadata" (list . "-admission") | nindent 2 }}
spec:
  secretName: {{ include "portico.admissionSecret" . | quote }}
  commonName: portico
  dnsNames: [{{ quote $host }}]
  issuerRef: {{- $values.issuerRef | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- else }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $days := 3650 }}
{{- $signer := genCA $name $days }}
{{- $pair := genSignedCert "portico" nil (list $host) $days $signer }}
{{- $data = dict "ca.crt" (b64enc $signer.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
{{- $authority = get $data "ca.crt" }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "portico.metadata" (list . "-admission") | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "portico.metadata" (list . "-admission") | nindent 2 }}
spec:
  selector: {{- include "portico.selector" (list . (include "portico.central" . | empty | ternary "proxy" "xds")) | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: {{ int $values.port }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  # Releases in two namespaces may have one name.
  name: {{ printf "%s.%s" $name .Release.Namespace | quote }}
  labels: {{- include "portico.labels" . | nindent 4 }}
  {{- if $values.certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ printf "%s/%s" .Release.Namespace $name | quote }}
  {{- end }}
webhooks:
  - name: {{ quote $host }}
    clientConfig:
      service: {namespace: {{ quote .Release.Namespace }}, name: {{ quote $name }}, port: 443, path: /validate-service}
      {{- with $authority }}
      caBundle: {{ . }}
      {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE], scope: Namespaced}
    {{- with .Values.namespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
    matchConditions:
      # The front Services and the companions must not wait for the process that writes them.
      - name: not-written-by-portico
        expression: request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
      # The running pods do not know of a front that an upgrade adds, or of another release's.
      - name: not-made-by-the-chart
        expression: >-
          !has(object.metadata.labels) || !("app.kubernetes.io/name" in object.metadata.labels) ||
          object.metadata.labels["app.kubernetes.io/name"] != "portico"
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: None
    admissionReviewVersions: [v1]
{{- end }}
