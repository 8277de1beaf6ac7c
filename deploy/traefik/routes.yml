# An application, limited by `allot serve --trusted-proxies 127.0.0.1`.

http:
  routers:
    application:
      entryPoints: [web]
      rule: PathPrefix(`/`)
      middlewares: [no-upgrade, no-size, allot]
      service: application
    # Only a WebSocket may upgrade. Any other protocol, such as h2c, could carry
    # further requests past the gateway. The longer rule wins.
    application-websocket:
      entryPoints: [web]
      rule: PathPrefix(`/`) && HeaderRegexp(`Upgrade`, `(?i)^websocket$`)
      middlewares: [only-websocket, no-size, allot]
      service: application
    allot:
      entryPoints: [allot]
      rule: Path(`/check`)
      middlewares: [allot-retry]
      service: allot

  middlewares:
    allot:
      forwardAuth:
        address: http://127.0.0.1:8470/check
        trustForwardHeader: false
        maxResponseBodySize: 65536
        # These go to the application, which may copy them to its response.
        authResponseHeaders: [RateLimit, RateLimit-Policy]
    allot-retry:
      retry: {attempts: 2}
    no-upgrade:
      headers: {customRequestHeaders: {Upgrade: ""}}
    only-websocket:
      headers: {customRequestHeaders: {Upgrade: websocket}}
    # Traefik cannot tell rules the size of an upload, and a client must not.
    no-size:
      headers: {customRequestHeaders: {X-Content-Length: ""}}

  serversTransports:
    allot:
      forwardingTimeouts: {dialTimeout: 1s, responseHeaderTimeout: 2s}

  services:
    application:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
    allot:
      loadBalancer:
        serversTransport: allot
        healthCheck: {path: /readyz, interval: 1s, timeout: 900ms}
        servers:
          - url: http://127.0.0.1:8471
          - url: http://127.0.0.1:8472
