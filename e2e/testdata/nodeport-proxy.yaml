# What a pod of nodeport-proxy gives its Envoy: fixed ports, and a stream each for
# clusters and listeners. The command line names the node.
admin:
  address:
    socket_address: {address: 127.0.0.1, port_value: 9001}
dynamic_resources:
  lds_config: &manager
    resource_api_version: V3
    api_config_source:
      api_type: GRPC
      transport_api_version: V3
      set_node_on_first_message_only: true
      grpc_services: [{envoy_grpc: {cluster_name: xds_cluster}}]
  cds_config: *manager
static_resources:
  clusters:
    - name: xds_cluster
      http2_protocol_options: {}
      load_assignment:
        cluster_name: xds_cluster
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8001}}}
