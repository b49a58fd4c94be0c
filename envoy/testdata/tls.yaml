name: envoy.transport_sockets.tls
typed_config:
  '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
  common_tls_context:
    alpn_protocols:
    - h2
    combined_validation_context:
      default_validation_context:
        match_typed_subject_alt_names:
        - matcher:
            exact: portico.example.svc
          san_type: DNS
      validation_context_sds_secret_config:
        name: xds-ca
        sds_config:
          path_config_source:
            path: /etc/envoy/xds-ca.sds.yaml
          resource_api_version: V3
    tls_certificate_sds_secret_configs:
    - name: xds-cert
      sds_config:
        path_config_source:
          path: /etc/envoy/xds-cert.sds.yaml
        resource_api_version: V3
    tls_params:
      tls_maximum_protocol_version: TLSv1_3
  sni: portico.example.svc
---
resources:
- '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret
  name: xds-ca
  validation_context:
    trusted_ca:
      filename: /tls/ca.crt
---
resources:
- '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret
  name: xds-cert
  tls_certificate:
    certificate_chain:
      filename: /tls/tls.crt
    private_key:
      filename: /tls/tls.key
