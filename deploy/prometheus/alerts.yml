# Alerts for any fleet that exports allot's metrics. docs/operations.md says what to do
# about each. The rules that count strikes and bans are left out.

groups:
  - name: allot
    rules:
      # The second half finds a damaged key, which falls back while its server is well.
      - alert: AllotInFallback
        expr: |
          count by (allot_fleet) (
            max by (allot_fleet, instance) (allot_redis_away) > 0
            or
            sum by (allot_fleet, instance) (rate(allot_decisions_total{allot_source="fallback"}[1m])) > 0
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} node(s) of {{ $labels.allot_fleet }} decide without Redis"

      - alert: AllotRedisMayEvict
        expr: max by (allot_fleet) (allot_redis_evicting) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Redis server(s) of {{ $labels.allot_fleet }} may evict quotas and calendars"

      # The wait outlasts a rollout, and a ConfigMap's way to every pod.
      - alert: AllotRulesDiffer
        expr: count by (allot_fleet) (count by (allot_fleet, allot_rules_version) (allot_rules_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The nodes of {{ $labels.allot_fleet }} run {{ $value }} versions of the rules"

      # Over 5% denied, at least one a second, and not within three times the share of
      # the hour before. A rule that denied nothing then has no such share, and fires.
      - alert: AllotDenialsJumped
        expr: |
          (
            sum by (allot_fleet, allot_rule) (rate(allot_decisions_total{allot_result="denied", allot_rule!~".*#(strikes|bans)"}[5m])) >= 1
          ) / sum by (allot_fleet, allot_rule) (rate(allot_decisions_total[5m])) > 0.05
          unless
            sum by (allot_fleet, allot_rule) (rate(allot_decisions_total{allot_result="denied"}[5m]))
            / sum by (allot_fleet, allot_rule) (rate(allot_decisions_total[5m]))
          <= 3 *
            sum by (allot_fleet, allot_rule) (rate(allot_decisions_total{allot_result="denied"}[1h] offset 15m))
            / sum by (allot_fleet, allot_rule) (rate(allot_decisions_total[1h] offset 15m))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.allot_rule }} of {{ $labels.allot_fleet }} denies {{ $value | humanizePercentage }} of requests"

      # A peak spans a few seconds, which says nothing about a limit under 10 a second.
      - alert: AllotNearLimit
        expr: |
          sum by (allot_fleet, allot_rule) (allot_rule_peak_per_second{allot_rule!~".*#(strikes|bans)"})
          / (max by (allot_fleet, allot_rule) (allot_rule_limit / allot_rule_period_seconds) >= 10)
          > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The hottest key of rule {{ $labels.allot_rule }} of {{ $labels.allot_fleet }} asks for {{ $value | humanizePercentage }} of its limit"

      # A quarter of the default timeout.
      - alert: AllotRedisSlow
        expr: |
          histogram_quantile(0.99, sum by (allot_fleet, le) (rate(allot_redis_duration_seconds_bucket[5m]))) > 0.025
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "1% of the round trips of {{ $labels.allot_fleet }} to Redis take over {{ $value | humanizeDuration }}"
