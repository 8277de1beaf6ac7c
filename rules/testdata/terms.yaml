rules:
  - name: monthly
    by: [account]
    kind: calendar
    limit: 2/month
    zone: Europe/Berlin
    from: billing-anchor
    overrides:
      - {match: {plan: pro}, limit: 5/month}
      - {match: {plan: staff}, limit: unlimited}
      - {match: {account: acme}, from: "2030-01-31 09:00"}
  - name: weekly
    kind: calendar
    limit: 100/week
    from: "2030-01-06"
    overrides:
      - {match: {plan: pro}, limit: 200/week}
      - {match: {account: acme}, from: week-start}
  - name: model
    limit: 1000/s
    tenant: account
    priority: job-priority
    weight: seats
    overrides:
      - match: {plan: pro}
        weight: 3
      - match: {path: /batch/**}
        priority: -1
        limit: 500/s
