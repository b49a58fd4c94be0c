# Carries each client of $PORT to $AUTHORITY, through the tunnel port.
admin:
  address:
    socket_address: {address: 127.0.0.1, port_value: 0}
static_resources:
  listeners:
    - address:
        socket_address: {address: 0.0.0.0, port_value: $PORT}
      filter_chains:
        - filters:
            - name: tunnel
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
                stat_prefix: agent
                cluster: portico
                tunneling_config: {hostname: "$AUTHORITY"}
  clusters:
    - name: portico
      http2_protocol_options:
        connection_keepalive: {interval: 30s, timeout: 30s}
      load_assignment:
        cluster_name: portico
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8088}}}
