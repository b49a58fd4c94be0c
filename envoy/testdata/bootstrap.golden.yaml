admin:
  address:
    socket_address:
      address: 127.0.0.1
      port_value: 9001
  ignore_global_conn_limit: true
deferred_stat_options:
  enable_deferred_creation_stats: true
dynamic_resources:
  ads_config:
    api_type: DELTA_GRPC
    grpc_services:
    - envoy_grpc:
        cluster_name: xds_cluster
        retry_policy:
          retry_back_off:
            base_interval: 0.100s
            max_interval: 1s
    set_node_on_first_message_only: true
    transport_api_version: V3
  cds_config:
    ads: {}
    initial_fetch_timeout: 0s
    resource_api_version: V3
  lds_config:
    ads: {}
    initial_fetch_timeout: 0s
    resource_api_version: V3
layered_runtime:
  layers:
  - name: portico
    static_layer:
      envoy.reloadable_features.propagate_upstream_rst_through_tunneled_tcp_proxy: false
  - admin_layer: {}
    name: admin
memory_allocator_manager:
  bytes_to_release: "8388608"
node:
  cluster: portico
  id: portico
overload_manager:
  resource_monitors:
  - name: envoy.resource_monitors.global_downstream_max_connections
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
      max_active_downstream_connections: "100000"
static_resources:
  clusters:
  - load_assignment:
      cluster_name: xds_cluster
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: 127.0.0.1
                port_value: 8001
    name: xds_cluster
    type: STATIC
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config:
          http2_protocol_options:
            connection_keepalive:
              interval: 30s
              timeout: 20s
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
