admin:
  address:
    socket_address:
      address: 127.0.0.1
      port_value: 9001
  ignore_global_conn_limit: true
deferred_stat_options:
  enable_deferred_creation_stats: true
layered_runtime:
  layers:
  - name: portico
    static_layer:
      envoy.reloadable_features.propagate_upstream_rst_through_tunneled_tcp_proxy: false
  - admin_layer: {}
    name: admin
memory_allocator_manager:
  bytes_to_release: "8388608"
overload_manager:
  resource_monitors:
  - name: envoy.resource_monitors.global_downstream_max_connections
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
      max_active_downstream_connections: "100000"
static_resources:
  clusters:
  - load_assignment:
      cluster_name: service_stats
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: 127.0.0.1
                port_value: 9001
    name: service_stats
    type: STATIC
  listeners:
  - address:
      socket_address:
        address: 0.0.0.0
        port_value: 8002
    bypass_overload_manager: true
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          common_http_protocol_options:
            idle_timeout: 120s
          http_filters:
          - name: envoy.filters.http.health_check
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.health_check.v3.HealthCheck
              headers:
              - name: :path
                string_match:
                  safe_regex:
                    regex: /healthz(\?.*)?
              pass_through_mode: false
          - name: envoy.filters.http.router
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              dynamic_stats: false
          http_protocol_options:
            accept_http_10: true
            default_host_for_http_10: envoy
          request_headers_timeout: 10s
          route_config:
            validate_clusters: false
            virtual_hosts:
            - domains:
              - '*'
              name: service_stats
              routes:
              - match:
                  headers:
                  - name: :method
                    string_match:
                      exact: GET
                  path: /stats
                route:
                  cluster: service_stats
                  timeout: 60s
              - match:
                  headers:
                  - name: :method
                    string_match:
                      exact: GET
                  path: /stats/prometheus
                route:
                  cluster: service_stats
                  timeout: 60s
          stat_prefix: service_stats
          use_remote_address: true
      name: http
    ignore_global_conn_limit: true
    name: service_stats
    per_connection_buffer_limit_bytes: 262144
    socket_options:
    - int_value: "1"
      level: "1"
      name: "9"
    - int_value: "60"
      level: "6"
      name: "4"
    - int_value: "30"
      level: "6"
      name: "5"
    - int_value: "8"
      level: "6"
      name: "6"
    stat_prefix: service_stats
  - address:
      socket_address:
        address: 0.0.0.0
        port_value: 6443
    filter_chains:
    - name: unknown name
    listener_filters:
    - name: envoy.filters.listener.tls_inspector
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector
    name: sni_listener
    per_connection_buffer_limit_bytes: 262144
    socket_options:
    - int_value: "1"
      level: "1"
      name: "9"
    - int_value: "60"
      level: "6"
      name: "4"
    - int_value: "30"
      level: "6"
      name: "5"
    - int_value: "8"
      level: "6"
      name: "6"
    stat_prefix: sni_listener
  - address:
      socket_address:
        address: 0.0.0.0
        port_value: 8088
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          common_http_protocol_options:
            idle_timeout: 300s
          delayed_close_timeout: 0s
          http_filters:
          - name: envoy.filters.http.rbac
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC
          - name: envoy.filters.http.router
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              dynamic_stats: false
          http_protocol_options:
            accept_http_10: true
            default_host_for_http_10: envoy
          http2_protocol_options:
            initial_connection_window_size: 268435456
            initial_stream_window_size: 1048576
            max_concurrent_streams: 2147483647
          request_headers_timeout: 10s
          route_config:
            name: tunneling_listener
          stat_prefix: ingress_http
          stream_idle_timeout: 0s
          upgrade_configs:
          - upgrade_type: CONNECT
          use_remote_address: true
      name: http
    name: tunneling_listener
    per_connection_buffer_limit_bytes: 262144
    socket_options:
    - int_value: "1"
      level: "1"
      name: "9"
    - int_value: "60"
      level: "6"
      name: "4"
    - int_value: "30"
      level: "6"
      name: "5"
    - int_value: "8"
      level: "6"
      name: "6"
    stat_prefix: tunneling_listener
stats_config:
  stats_matcher:
    inclusion_list:
      patterns:
      - safe_regex:
          regex: listener\.[^.]+\.downstream_cx_active
      - prefix: server.
      - prefix: listener_manager.
      - prefix: cluster_manager.
      - prefix: control_plane.
      - prefix: overload.
      - prefix: tcp.ingress_tcp.
      - prefix: http.ingress_http.
      - suffix: .membership_healthy
      - suffix: .membership_total
      - suffix: .upstream_cx_active
      - suffix: .upstream_cx_total
      - suffix: .upstream_cx_rx_bytes_total
      - suffix: .upstream_cx_tx_bytes_total
      - suffix: .upstream_cx_connect_fail
      - suffix: .upstream_cx_none_healthy
      - suffix: .upstream_cx_overflow
      - suffix: .upstream_cx_connect_timeout
      - suffix: .upstream_cx_connect_attempts_exceeded
      - suffix: .upstream_rq_total
      - suffix: .upstream_rq_retry_limit_exceeded
      - suffix: .udp.sess_rx_errors
      - suffix: .udp.sess_tx_errors
      - suffix: .udp.sess_rx_datagrams_dropped
      - suffix: .no_filter_chain_match
      - suffix: .ssl.handshake
      - suffix: .ssl.connection_error
      - suffix: .ssl.fail_verify_no_cert
      - suffix: .ssl.fail_verify_error
      - suffix: .ssl.fail_verify_cert_hash
      - suffix: .downstream_sess_active
      - suffix: .downstream_sess_total
      - suffix: .downstream_sess_no_route
      - suffix: .downstream_rx_datagram_dropped
      - suffix: .downstream_sess_rx_errors
      - suffix: .downstream_sess_tx_errors
  stats_tags:
  - regex: ^cluster\.([^./]+)/
    tag_name: portico_namespace
  - regex: ^cluster\.[^./]+/([^.]+)-\d
    tag_name: portico_service
  - regex: ^cluster\.[^./]+/[^.]+-(\d+)
    tag_name: portico_port
  - regex: ^listener\.([^./]+)/
    tag_name: portico_namespace
  - regex: ^listener\.[^./]+/([^.]+)-\d
    tag_name: portico_service
  - regex: ^listener\.[^./]+/[^.]+-(\d+)
    tag_name: portico_port
  - regex: ^udp\.([^./]+)/
    tag_name: portico_namespace
  - regex: ^udp\.[^./]+/([^.]+)-\d
    tag_name: portico_service
  - regex: ^udp\.[^./]+/[^.]+-(\d+)
    tag_name: portico_port
