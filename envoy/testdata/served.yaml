address:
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
      rds:
        config_source:
          ads: {}
          resource_api_version: V3
        route_config_name: tunneling_listener
      request_headers_timeout: 10s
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
---
circuit_breakers:
  thresholds:
  - max_connections: 10
    max_pending_requests: 10
    max_requests: 10
    max_retries: 4294967295
common_lb_config:
  healthy_panic_threshold:
    value: 1
  update_merge_window: 0s
connect_timeout: 5s
eds_cluster_config:
  eds_config:
    ads: {}
    resource_api_version: V3
name: shop/db-5432
outlier_detection:
  base_ejection_time: 5s
  consecutive_5xx: 2
  interval: 5s
  max_ejection_percent: 99
  max_ejection_time: 30s
per_connection_buffer_limit_bytes: 262144
type: EDS
upstream_connection_options:
  tcp_keepalive:
    keepalive_interval: 30
    keepalive_probes: 8
    keepalive_time: 60
---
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
---
name: tunneling_listener
virtual_hosts:
- domains:
  - db:5432
  - db.:5432
  name: db:5432
  routes:
  - match:
      connect_matcher: {}
    route:
      cluster: shop/db-5432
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
