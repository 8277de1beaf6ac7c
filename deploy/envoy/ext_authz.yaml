# Settings for an HttpConnectionManager that asks `allot serve`, which is the cluster "allot".

# Without this, Envoy takes the client's address from the client's own X-Forwarded-For.
# Behind a load balancer, set xff_num_trusted_hops too.
use_remote_address: true
http_filters:
  - name: envoy.filters.http.ext_authz
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
      transport_api_version: V3
      # For no answer, or a 5xx. The default is 403.
      status_on_error: {code: ServiceUnavailable}
      # Envoy passes on few headers. List each one that a rule names.
      allowed_headers:
        patterns: [{exact: x-api-key}]
      http_service:
        server_uri: {uri: "http://allot:8471", cluster: allot, timeout: 1s}
        path_prefix: /check
        authorization_request:
          # These replace what the client sent.
          headers_to_add:
            - {key: x-forwarded-for, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
            - {key: x-content-length, value: "%REQ(content-length)%"}
        authorization_response:
          allowed_client_headers:
            patterns: [{exact: content-type}, {exact: retry-after}, {prefix: ratelimit}]
          allowed_client_headers_on_success:
            patterns: [{prefix: ratelimit}]
  - name: envoy.filters.http.router
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
