{{/*
Keeps a stopping Envoy until its connections have ended, as Portico does beside one.
Only the kubelet's SIGTERM starts that. Editing this replaces every central Envoy.
*/}}
{{- define "portico.drainContainer" -}}
{{- /* helm upgrade --reuse-values hides the defaults that an older chart lacks. */ -}}
{{ $image := merge (.Values.central.drainImage | default dict | deepCopy) (dict "repository" "busybox" "tag" "1.37.0" "pullPolicy" "IfNotPresent") -}}
- name: drain
  {{- include "portico.image" (list . $image) | nindent 2 }}
  command: [sh, -c]
  args:
    - |
      trap : TERM
      echo "waiting for SIGTERM"
      sleep 2147483647 & wait
      kill $!
      deadline=$(( `date +%s` + {{ int .Values.drain.timeoutSeconds }} ))
      envoy() { path=$1; shift; timeout 5 wget -q -Y off -O - "$@" "http://127.0.0.1:9001/$path" 2>&1; }
      # HTTP/2 clients then open their next tunnels on a new connection.
      envoy 'drain_listeners?graceful&skip_exit' --post-data '' >/dev/null
      echo draining
      while [ `date +%s` -lt $deadline ]; do
        if stats=`envoy 'stats?usedonly&filter=upstream_cx_active'`; then
          # Only a Service's cluster has a slash in its name. Envoy does not count UDP sessions here.
          echo "$stats" | grep -q '^cluster\.[^.]*/.*: [1-9]' || { echo drained; exit; }
        elif echo "$stats" | grep -q refused; then
          echo "Envoy went away during the drain"; exit
        fi
        sleep 1
      done
      echo "the drain ends with connections still open"
  {{- include "portico.preStop" . }}
  resources:
    requests: {cpu: 1m, memory: 8Mi}
    limits: {memory: 64Mi}
  {{- include "portico.unprivileged" . | nindent 2 }}
{{- end }}

{{/* Takes a flag's name and a list of arguments. Gives the flag as it is written there, or nothing. */}}
{{- define "portico.flagIn" }}
{{- regexFindAll (printf "(?m)^--?%s(=.*|\n[^-].*)?$" (first . | replace "=" "[=\n]")) (join "\n" (last .)) -1 | join " " | replace "\n" "=" | trimAll "-" }}
{{- end }}

{{/*
A new central Portico reconfigures every Envoy within seconds. So an upgrade that
changes a flag which closes connections must be confirmed, and only for one revision.
*/}}
{{- define "portico.checkClosingFlags" }}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace (print .Release.Name "-xds") }}
{{- $oldArgs := list }}
{{- range .spec.template.spec.containers }}{{ if eq .name "portico" }}{{ $oldArgs = .args }}{{ end }}{{ end }}
{{- $newArgs := include "portico.serveArgs" $ | fromYamlArray }}
{{- $found := list }}
{{- range $flag, $closesWhen := $.Files.Get "files/closing-flags.yaml" | fromYaml }}
{{- $old := include "portico.flagIn" (list $flag $oldArgs) }}
{{- $new := include "portico.flagIn" (list $flag $newArgs) }}
{{- $change := empty $old | ternary "added" (empty $new | ternary "removed" "changed") }}
{{- if and (ne $old $new) (has $change $closesWhen) }}{{ $found = append $found (printf "-%s is %s" $flag $change) }}{{ end }}
{{- end }}
{{- if and $found (ne (int $.Values.central.closeConnectionsAtRevision) (int $.Release.Revision)) }}
{{- fail (printf "this upgrade would close connections on every Envoy at the same moment, %d s after it, because %s. To go ahead, add --set central.closeConnectionsAtRevision=%d"
  (int $.Values.envoy.drainTimeSeconds) (join " and " $found) $.Release.Revision) }}
{{- end }}
{{- end }}
{{- end }}
