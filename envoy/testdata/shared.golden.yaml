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
      - max_connections: 4294967295
        max_pending_requests: 4294967295
        max_requests: 4294967295
        max_retries: 4294967295
    common_lb_config:
      healthy_panic_threshold: {}
      update_merge_window: 0s
    connect_timeout: 5s
    load_assignment:
      cluster_name: shop/any-443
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
    name: shop/any-443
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
    load_assignment:
      cluster_name: shop/api-443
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
    name: shop/api-443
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
    listener_filters:
    - name: envoy.filters.listener.proxy_protocol
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol
        allow_requests_without_proxy_protocol: true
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
    - filter_chain_match:
        server_names:
        - '*.example.com'
      filters:
      - name: envoy.filters.network.tcp_proxy
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          backoff_options:
            base_interval: 0.005s
            max_interval: 0.250s
          cluster: shop/any-443
          hash_policy:
          - source_ip: {}
          idle_timeout: 3600s
          max_connect_attempts: 8
          stat_prefix: ingress_tcp
      name: '*.example.com from anywhere'
    - filter_chain_match:
        server_names:
        - api.example.com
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
          cluster: shop/api-443
          hash_policy:
          - source_ip: {}
          idle_timeout: 0s
          max_connect_attempts: 8
          stat_prefix: ingress_tcp
      name: api.example.com from 192.0.2.0/24
    - filter_chain_match:
        server_names:
        - api.example.com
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
          cluster: shop/api-443
          hash_policy:
          - source_ip: {}
          idle_timeout: 0s
          max_connect_attempts: 8
          stat_prefix: ingress_tcp
      name: api.example.com from ::ffff:192.0.2.0/120
    - filter_chain_match:
        server_names:
        - api.example.com
        source_prefix_ranges:
        - address_prefix: 198.51.100.0
          prefix_len: 24
      filters:
      - name: envoy.filters.network.tcp_proxy
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          backoff_options:
            base_interval: 0.005s
            max_interval: 0.250s
          cluster: shop/api-443
          hash_policy:
          - source_ip: {}
          idle_timeout: 0s
          max_connect_attempts: 8
          stat_prefix: ingress_tcp
      name: api.example.com from 198.51.100.0/24
    - filter_chain_match:
        server_names:
        - api.example.com
        source_prefix_ranges:
        - address_prefix: ::ffff:198.51.100.0
          prefix_len: 120
      filters:
      - name: envoy.filters.network.tcp_proxy
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          backoff_options:
            base_interval: 0.005s
            max_interval: 0.250s
          cluster: shop/api-443
          hash_policy:
          - source_ip: {}
          idle_timeout: 0s
          max_connect_attempts: 8
          stat_prefix: ingress_tcp
      name: api.example.com from ::ffff:198.51.100.0/120
    - filter_chain_match:
        server_names:
        - closed.example.com
      name: closed.example.com from anywhere
    listener_filters:
    - name: envoy.filters.listener.proxy_protocol
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol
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
            virtual_hosts:
            - domains:
              - any.shop.svc.cluster.local:443
              - any.shop.svc.cluster.local.:443
              name: any.shop.svc.cluster.local:443
              routes:
              - match:
                  connect_matcher: {}
                route:
                  cluster: shop/any-443
                  hash_policy:
                  - connection_properties:
                      source_ip: true
                  idle_timeout: 3600s
                  retry_policy:
                    num_retries: 7
                    retry_back_off:
                      base_interval: 0.005s
                      max_interval: 0.250s
                    retry_on: connect-failure
                  timeout: 0s
                  upgrade_configs:
                  - connect_config: {}
                    upgrade_type: CONNECT
            - domains:
              - api.shop.svc.cluster.local:443
              - api.shop.svc.cluster.local.:443
              name: api.shop.svc.cluster.local:443
              routes:
              - match:
                  connect_matcher: {}
                route:
                  cluster: shop/api-443
                  hash_policy:
                  - connection_properties:
                      source_ip: true
                  idle_timeout: 0s
                  retry_policy:
                    num_retries: 7
                    retry_back_off:
                      base_interval: 0.005s
                      max_interval: 0.250s
                    retry_on: connect-failure
                  timeout: 0s
                  upgrade_configs:
                  - connect_config: {}
                    upgrade_type: CONNECT
              typed_per_filter_config:
                envoy.filters.http.rbac:
                  '@type': type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBACPerRoute
                  rbac:
                    rules:
                      policies:
                        source-ranges:
                          permissions:
                          - any: true
                          principals:
                          - remote_ip:
                              address_prefix: 192.0.2.0
                              prefix_len: 24
                          - remote_ip:
                              address_prefix: ::ffff:192.0.2.0
                              prefix_len: 120
                          - remote_ip:
                              address_prefix: 198.51.100.0
                              prefix_len: 24
                          - remote_ip:
                              address_prefix: ::ffff:198.51.100.0
                              prefix_len: 120
          stat_prefix: ingress_http
          stream_idle_timeout: 0s
          upgrade_configs:
          - upgrade_type: CONNECT
          use_remote_address: true
      name: http
    listener_filters:
    - name: envoy.filters.listener.proxy_protocol
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol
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
