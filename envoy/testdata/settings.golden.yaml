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
  - circuit_breakers:
      thresholds:
      - max_connections: 100
        max_pending_requests: 100
        max_requests: 100
        max_retries: 4294967295
    common_lb_config:
      healthy_panic_threshold: {}
      update_merge_window: 0s
    connect_timeout: 5s
    load_assignment:
      cluster_name: shop/db-5432
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: 10.0.0.1
                port_value: 80
        - endpoint:
            address:
              socket_address:
                address: 10.0.0.2
                port_value: 80
      policy:
        overprovisioning_factor: 10000000
    load_balancing_policy:
      policies:
      - typed_extension_config:
          name: envoy.load_balancing_policies.least_request
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.load_balancing_policies.least_request.v3.LeastRequest
            selection_method: FULL_SCAN
    name: shop/db-5432
    outlier_detection:
      base_ejection_time: 5s
      consecutive_5xx: 2
      interval: 5s
      max_ejection_percent: 99
      max_ejection_time: 30s
    per_connection_buffer_limit_bytes: 262144
    transport_socket:
      name: envoy.transport_sockets.upstream_proxy_protocol
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.transport_sockets.proxy_protocol.v3.ProxyProtocolUpstreamTransport
        config:
          version: V2
        transport_socket:
          name: envoy.transport_sockets.raw_buffer
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer
    type: STATIC
    upstream_connection_options:
      tcp_keepalive:
        keepalive_interval: 30
        keepalive_probes: 8
        keepalive_time: 60
  - circuit_breakers:
      thresholds:
      - max_connections: 4294967295
        max_pending_requests: 4294967295
        max_requests: 4294967295
        max_retries: 4294967295
    common_lb_config:
      healthy_panic_threshold: {}
      update_merge_window: 0s
    connect_timeout: 5s
    lb_policy: MAGLEV
    load_assignment:
      cluster_name: shop/sticky-80
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: 10.0.0.1
                port_value: 80
          metadata:
            filter_metadata:
              envoy.lb:
                hash_key: 10.0.0.1
        - endpoint:
            address:
              socket_address:
                address: 10.0.0.1
                port_value: 81
          metadata:
            filter_metadata:
              envoy.lb:
                hash_key: 10.0.0.1:81
        - endpoint:
            address:
              socket_address:
                address: fd00::1
                port_value: 80
          metadata:
            filter_metadata:
              envoy.lb:
                hash_key: fd00::1
      policy:
        overprovisioning_factor: 10000000
    maglev_lb_config:
      table_size: "8191"
    name: shop/sticky-80
    outlier_detection:
      base_ejection_time: 5s
      consecutive_5xx: 2
      interval: 5s
      max_ejection_percent: 99
      max_ejection_time: 30s
    per_connection_buffer_limit_bytes: 262144
    type: STATIC
    upstream_connection_options:
      tcp_keepalive:
        keepalive_interval: 30
        keepalive_probes: 8
        keepalive_time: 60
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
        address: '::'
        ipv4_compat: true
        port_value: 5432
    filter_chains:
    - filter_chain_match:
        source_prefix_ranges:
        - address_prefix: 192.0.2.0
          prefix_len: 24
      filters:
      - name: envoy.filters.network.tcp_proxy
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          backoff_options:
            base_interval: 0.005s
            max_interval: 0.250s
          cluster: shop/db-5432
          hash_policy:
          - source_ip: {}
          idle_timeout: 3600s
          max_connect_attempts: 8
          stat_prefix: ingress_tcp
      name: from 192.0.2.0/24
    - filter_chain_match:
        source_prefix_ranges:
        - address_prefix: ::ffff:192.0.2.0
          prefix_len: 120
      filters:
      - name: envoy.filters.network.tcp_proxy
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          backoff_options:
            base_interval: 0.005s
            max_interval: 0.250s
          cluster: shop/db-5432
          hash_policy:
          - source_ip: {}
          idle_timeout: 3600s
          max_connect_attempts: 8
          stat_prefix: ingress_tcp
      name: from ::ffff:192.0.2.0/120
    - filter_chain_match:
        source_prefix_ranges:
        - address_prefix: '2001:db8::'
          prefix_len: 32
      filters:
      - name: envoy.filters.network.tcp_proxy
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          backoff_options:
            base_interval: 0.005s
            max_interval: 0.250s
          cluster: shop/db-5432
          hash_policy:
          - source_ip: {}
          idle_timeout: 3600s
          max_connect_attempts: 8
          stat_prefix: ingress_tcp
      name: from 2001:db8::/32
    listener_filters:
    - name: envoy.filters.listener.proxy_protocol
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol
    name: shop/db-5432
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
    stat_prefix: shop/db-5432
  - address:
      socket_address:
        address: 0.0.0.0
        port_value: 80
    filter_chains:
    - filters:
      - name: envoy.filters.network.tcp_proxy
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          backoff_options:
            base_interval: 0.005s
            max_interval: 0.250s
          cluster: shop/sticky-80
          hash_policy:
          - source_ip: {}
          idle_timeout: 0s
          max_connect_attempts: 8
          stat_prefix: ingress_tcp
      name: from anywhere
    name: shop/sticky-80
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
    stat_prefix: shop/sticky-80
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
