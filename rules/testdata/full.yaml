# Every field of format 1. Later versions must go on reading this file as it is.
ipv6-prefix: 56
allow:
  - ip: [10.0.0.0/8, "::1"]
  - path: /healthz
deny:
  - header:User-Agent: BadBot
rules:
  - name: global
    limit: 50,000/s
    burst: 100000
    overdraft: 10
    outage: fail-open
  - name: login
    match: {path: /login, method: POST}
    by: [ip]
    kind: sliding-window
    limit: 5/15m
    lease: false
    ban: {after: 10/min, for: [1m, 1h, 1d], forget: 7d}
  - name: api
    match: {path: /api/**}
    by: [user]
    missing: reject
    limit: 100 per minute
    cost: 2
    overrides:
      - match: {plan: pro}
        limit: 1000/min
        burst: 50
      - match: {user: [ann, bob]}
        limit: unlimited
  - name: monthly
    match: {path: /api/**}
    by: [user]
    kind: calendar
    limit: 1_000_000/month
    zone: Europe/Berlin
    cost: tokens
    missing: skip
    shadow: true
  - {name: sale, match: {product: tv}, by: product, kind: quota, limit: 500, until: "2099-11-29 18:00", zone: Asia/Tokyo}
  - {name: accounts, match: {path: /login}, by: [ip], kind: distinct, of: user, limit: 3/day}
  - {name: visitors, match: {host: shop.example}, kind: distinct, of: ip, approximate: true, limit: 100000/h}
  - {name: exports, match: {path: "/api/{version}/export"}, by: [user, path], kind: concurrency, limit: 2}
  - {name: sms, match: {path: /sms}, by: ["query:Phone"], kind: cooldown, limit: 60s}
  - {name: even, match: {path: /even}, kind: leaky-bucket, limit: 10/s}
  - {name: hourly, match: {path: /even}, kind: fixed-window, limit: 10/h}
