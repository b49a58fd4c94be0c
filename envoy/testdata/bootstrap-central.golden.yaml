admin:
  address:
    socket_address:
      address: 127.0.0.1
      port_value: 9901
  ignore_global_conn_limit: true
dynamic_resources:
  ads_config:
    api_type: GRPC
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
  id: edge
overload_manager:
  resource_monitors:
  - name: envoy.resource_monitors.global_downstream_max_connections
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
      max_active_downstream_connections: "500"
static_resources:
  clusters:
  - dns_lookup_family: V4_PREFERRED
    load_assignment:
      cluster_name: xds_cluster
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: portico.example.svc
                port_value: 8001
    name: xds_cluster
    type: STRICT_DNS
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config:
          http2_protocol_options:
            connection_keepalive:
              interval: 30s
              timeout: 20s
stats_config:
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
