# An application behind ingress-nginx, limited by the gateway of allot-serve.yaml.
#
# auth-url alone enforces the rules, but every refusal is then a 403. The snippets restore its
# status and headers. For them, the controller's ConfigMap needs
# allow-snippet-annotations: "true" and annotations-risk-level: Critical.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: application
  annotations:
    nginx.ingress.kubernetes.io/auth-url: http://allot.default.svc.cluster.local:8471/ingress-nginx?host=$host
    nginx.ingress.kubernetes.io/auth-snippet: |
      proxy_connect_timeout 1s;
      proxy_read_timeout 2s;
      proxy_set_header X-Content-Length $http_content_length;
    nginx.ingress.kubernetes.io/configuration-snippet: |
      auth_request_set $allot_status $upstream_http_allot_status;
      auth_request_set $allot_ratelimit $upstream_http_ratelimit;
      auth_request_set $allot_policy $upstream_http_ratelimit_policy;
      auth_request_set $allot_retry_after $upstream_http_retry_after;
      add_header RateLimit $allot_ratelimit always;
      add_header RateLimit-Policy $allot_policy always;
      error_page 403 = @allot_refusal;
    # Only one Ingress of a host may have this.
    nginx.ingress.kubernetes.io/server-snippet: |
      location @allot_refusal {
        types {}
        default_type application/problem+json;
        add_header RateLimit $allot_ratelimit always;
        add_header RateLimit-Policy $allot_policy always;
        add_header Retry-After $allot_retry_after always;
        if ($allot_status = 429) { return 429 '{"title":"Too Many Requests","status":429}\n'; }
        if ($allot_status = 400) { return 400 '{"title":"Bad Request","status":400}\n'; }
        if ($allot_status = 500) { return 500 '{"title":"Internal Server Error","status":500}\n'; }
        if ($allot_status = 503) { return 503 '{"title":"Service Unavailable","status":503}\n'; }
        return 403 '{"title":"Forbidden","status":403}\n';
      }
spec:
  ingressClassName: nginx
  rules:
    - host: example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: application, port: {number: 3000}}
