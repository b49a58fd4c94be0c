# Prometheus rules for targets that have the labels that docs/guides/monitoring.md names.
# An alert about one Service keeps portico_namespace, by which it can be routed to a team.
groups:
  - name: portico
    rules:
      - alert: PorticoTargetDown
        expr: up{job="portico"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Portico or Envoy cannot be scraped at {{ $labels.instance }}.
          description: A new Envoy opens its stats port only once Portico has read the cluster. See the pod's events and both logs.

      - alert: PorticoNoLiveEnvoy
        expr: absent(envoy_server_live{job="portico"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Envoy is live.
          description: Every Envoy is gone, draining or out of Prometheus's reach, so probably no exposed port answers.

      - alert: PorticoEnvoyDisconnected
        expr: envoy_control_plane_connected_state{job="portico"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Envoy at {{ $labels.instance }} has lost Portico.
          description: It serves its last configuration, and misses every change of pods. See Portico's log, and the certificates of a central Portico.

      - alert: PorticoAPIStale
        expr: portico_api_staleness_seconds{job="portico"} > 120
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Portico at {{ $labels.instance }} has not reached the API server for {{ $value | humanizeDuration }}.
          description: Its Envoys serve the last known state.

      - alert: PorticoEnvoyLagging
        expr: min_over_time(portico_envoys_lagging{job="portico"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An Envoy of {{ $labels.instance }} does not answer updates.
          description: "`portico status` shows which. It may be short of CPU."

      - alert: PorticoEnvoyUnreadable
        expr: min_over_time(portico_envoys_unreadable{job="portico"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Portico at {{ $labels.instance }} cannot read an Envoy's counters.
          description: Services are not told when that Envoy's clients fail. See Portico's log, and any network policy in front of Envoy's stats port.

      - alert: PorticoPortRefused
        expr: max by (installation) (portico_services{job="portico", reason="BindFailed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Envoy cannot open the ports of {{ $value }} Services.
          description: "`portico status` names them and gives Envoy's words. Usually another process holds the port."

      - alert: PorticoServicesRefused
        expr: max by (installation, reason) (portico_services{job="portico", reason!~"Serving|NoReadyEndpoints|BindFailed"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} Services are not exposed, for the reason {{ $labels.reason }}."
          description: "`portico status` names them, and each says why in its conditions."

      - alert: PorticoClientsFindNoPod
        expr: sum by (installation, portico_namespace, portico_service, portico_port, envoy_cluster_name) (rate(envoy_cluster_upstream_cx_none_healthy{job="portico", envoy_cluster_name=~".+/.+"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Clients of {{ $labels.envoy_cluster_name }} are rejected, since it has no healthy pod.
          description: "`portico explain` says why each endpoint is left out."

      - alert: PorticoClientsCannotConnect
        expr: sum by (installation, portico_namespace, portico_service, portico_port, envoy_cluster_name) (rate(envoy_cluster_upstream_cx_connect_attempts_exceeded{job="portico", envoy_cluster_name=~".+/.+"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Clients of {{ $labels.envoy_cluster_name }} are disconnected, since every attempt to reach a pod fails.
          description: Check that the pods listen on the target port, and the network policies between Envoy and them.

      - alert: PorticoConnectFailures
        expr: |-
          sum by (installation, portico_namespace, portico_service, portico_port, envoy_cluster_name) (rate(envoy_cluster_upstream_cx_connect_fail{job="portico", envoy_cluster_name=~".+/.+"}[5m]))
            / sum by (installation, portico_namespace, portico_service, portico_port, envoy_cluster_name) (rate(envoy_cluster_upstream_cx_total{job="portico"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts to reach the pods of {{ $labels.envoy_cluster_name }} fail."
          description: Check that the pods listen on the target port, and the network policies between Envoy and them.

      - alert: PorticoServiceAtItsCap
        expr: sum by (installation, portico_namespace, portico_service, portico_port, envoy_cluster_name) (rate(envoy_cluster_upstream_cx_overflow{job="portico", envoy_cluster_name=~".+/.+"}[5m])) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Clients of {{ $labels.envoy_cluster_name }} run into portico/max-connections.
          description: Raise it, or add replicas of Envoy, each of which has the cap to itself.

      - alert: PorticoDatagramsDropped
        expr: |-
          sum by (installation, portico_namespace, portico_service, portico_port) (rate(envoy_listener_udp_downstream_rx_datagram_dropped{job="portico"}[5m])) > 0
            or sum by (installation, portico_namespace, portico_service, portico_port) (rate(envoy_cluster_udp_sess_tx_errors{job="portico"}[5m])) > 0
            or sum by (installation, portico_namespace, portico_service, portico_port) (rate(envoy_udp_downstream_sess_tx_errors{job="portico"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Envoy drops datagrams of {{ $labels.portico_namespace }}/{{ $labels.portico_service }}, port {{ $labels.portico_port }}.
          description: The dashboard shows in which direction. Envoy may be short of CPU, or its socket buffers too small for the bursts.

      - alert: PorticoCertificateExpiring
        expr: max by (installation, portico_namespace, portico_service, secret, key) (portico_certificate_expiring{job="portico"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.key }} in the Secret {{ $labels.secret }}, which {{ $labels.portico_namespace }}/{{ $labels.portico_service }} is served with, expires soon or has expired.'
          description: Renew it. The Service's Exposed condition has the date.

      - alert: PorticoEnvoyNearHeapLimit
        expr: envoy_overload_envoy_resource_monitors_fixed_heap_pressure{job="portico"} > 85
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The Envoy at {{ $labels.instance }} uses {{ $value }}% of its heap.
          description: At 95% it rejects new clients. Raise its memory limit, or add replicas.

      - alert: PorticoEnvoyNearConnectionLimit
        expr: envoy_overload_envoy_resource_monitors_global_downstream_max_connections_pressure{job="portico"} > 90
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The Envoy at {{ $labels.instance }} has {{ $value }}% of the connections that it may.
          description: At its limit it rejects new clients. Raise the limit, or add replicas.
