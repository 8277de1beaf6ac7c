# Traefik's static configuration. Run `traefik --configFile traefik.yml` beside routes.yml.

global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  # Traefik drops the X-Forwarded-* headers that clients send here.
  web:
    address: ":8080"
  # forwardAuth takes one address, so Traefik itself spreads checks over the gateways.
  allot:
    address: "127.0.0.1:8470"
    forwardedHeaders:
      trustedIPs: [127.0.0.1/32]
      notAppendXForwardedFor: true # or a gateway on another host would see every client as 127.0.0.1

providers:
  file:
    filename: routes.yml
