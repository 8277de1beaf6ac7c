# Run with `promtool test rules alerts_test.yml`.
rule_files: [alerts.yml]

tests:
  - name: an outage and a damaged key fire, and a blip does not
    interval: 30s
    input_series:
      - {series: 'allot_redis_away{allot_fleet="down", instance="a"}', values: 0x9 1x10 0x10}
      - {series: 'allot_redis_away{allot_fleet="down", instance="b"}', values: 0x9 1x10 0x10}
      - {series: 'allot_redis_away{allot_fleet="blip", instance="a"}', values: 0x13 1 1 0x15}
      - {series: 'allot_decisions_total{allot_fleet="damaged", allot_source="fallback", instance="a"}', values: 0x9 5+5x10 55x10}
      - {series: 'allot_decisions_total{allot_fleet="well", allot_source="memory", instance="a"}', values: 0+50x30}
    alert_rule_test:
      - {eval_time: 6m, alertname: AllotInFallback}
      - eval_time: 8m
        alertname: AllotInFallback
        exp_alerts:
          - exp_labels: {severity: critical, allot_fleet: down}
            exp_annotations: {summary: 2 node(s) of down decide without Redis}
          - exp_labels: {severity: critical, allot_fleet: damaged}
            exp_annotations: {summary: 1 node(s) of damaged decide without Redis}
      - {eval_time: 13m, alertname: AllotInFallback}

  - name: a server that may evict any key fires once for the fleet, until it is changed
    interval: 1m
    input_series:
      - {series: 'allot_redis_evicting{allot_fleet="evicts", instance="a"}', values: 3x10 0x10}
      - {series: 'allot_redis_evicting{allot_fleet="evicts", instance="b"}', values: 3x10 0x10}
      - {series: 'allot_redis_evicting{allot_fleet="safe", instance="a"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: AllotRedisMayEvict}
      - eval_time: 6m
        alertname: AllotRedisMayEvict
        exp_alerts:
          - exp_labels: {severity: warning, allot_fleet: evicts}
            exp_annotations: {summary: 3 Redis server(s) of evicts may evict quotas and calendars}
      - {eval_time: 12m, alertname: AllotRedisMayEvict}

  - name: a node left on old rules fires until it follows; a rollout, or the same rules from two sources, does not
    interval: 1m
    input_series:
      - {series: 'allot_rules_info{allot_fleet="split", allot_rules_version="new", allot_rules_source="redis", instance="a"}', values: 1x20}
      - {series: 'allot_rules_info{allot_fleet="split", allot_rules_version="new", allot_rules_source="redis", instance="b"}', values: 1x20}
      - {series: 'allot_rules_info{allot_fleet="split", allot_rules_version="old", allot_rules_source="file", instance="c"}', values: 1x14 stale}
      - {series: 'allot_rules_info{allot_fleet="split", allot_rules_version="new", allot_rules_source="redis", instance="c"}', values: _x15 1x5}
      - {series: 'allot_rules_info{allot_fleet="rollout", allot_rules_version="new", allot_rules_source="file", instance="a"}', values: 1x20}
      - {series: 'allot_rules_info{allot_fleet="rollout", allot_rules_version="old", allot_rules_source="file", instance="b"}', values: 1x7 stale}
      - {series: 'allot_rules_info{allot_fleet="rollout", allot_rules_version="new", allot_rules_source="file", instance="b"}', values: _x8 1x12}
      - {series: 'allot_rules_info{allot_fleet="same", allot_rules_version="other", allot_rules_source="file", instance="a"}', values: 1x20}
      - {series: 'allot_rules_info{allot_fleet="same", allot_rules_version="other", allot_rules_source="redis", instance="b"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: AllotRulesDiffer}
      - eval_time: 11m
        alertname: AllotRulesDiffer
        exp_alerts:
          - exp_labels: {severity: warning, allot_fleet: split}
            exp_annotations: {summary: The nodes of split run 2 versions of the rules}
      - {eval_time: 16m, alertname: AllotRulesDiffer}

  - name: a jump fires, even from nothing; steady, few and helper denials do not
    interval: 1m
    input_series:
      - {series: 'allot_decisions_total{allot_fleet="f", allot_rule="jump", allot_result="allowed"}', values: 0+6000x200}
      - {series: 'allot_decisions_total{allot_fleet="f", allot_rule="jump", allot_result="denied"}', values: 0+60x89 5400+6000x110}
      - {series: 'allot_decisions_total{allot_fleet="f", allot_rule="first", allot_result="allowed"}', values: 0+6000x200}
      - {series: 'allot_decisions_total{allot_fleet="f", allot_rule="first", allot_result="denied"}', values: _x90 0+2000x110}
      - {series: 'allot_decisions_total{allot_fleet="f", allot_rule="steady", allot_result="allowed"}', values: 0+6000x200}
      - {series: 'allot_decisions_total{allot_fleet="f", allot_rule="steady", allot_result="denied"}', values: 0+6000x200}
      - {series: 'allot_decisions_total{allot_fleet="f", allot_rule="few", allot_result="denied"}', values: _x90 0+10x110}
      - {series: 'allot_decisions_total{allot_fleet="f", allot_rule="slight", allot_result="allowed"}', values: 0+60000x200}
      - {series: 'allot_decisions_total{allot_fleet="f", allot_rule="slight", allot_result="denied"}', values: _x90 0+600x110}
      - {series: 'allot_decisions_total{allot_fleet="f", allot_rule="jump#strikes", allot_result="denied"}', values: _x90 0+600x110}
    alert_rule_test:
      - {eval_time: 89m, alertname: AllotDenialsJumped}
      - eval_time: 100m
        alertname: AllotDenialsJumped
        exp_alerts:
          - exp_labels: {severity: warning, allot_fleet: f, allot_rule: jump}
            exp_annotations: {summary: Rule jump of f denies 50% of requests}
          - exp_labels: {severity: warning, allot_fleet: f, allot_rule: first}
            exp_annotations: {summary: Rule first of f denies 25% of requests}
      - {eval_time: 190m, alertname: AllotDenialsJumped}

  - name: the peaks of nodes add up; roomy, slow and zero limits do not fire
    interval: 1m
    input_series:
      - {series: 'allot_rule_peak_per_second{allot_fleet="f", allot_rule="near", instance="a"}', values: 45x20}
      - {series: 'allot_rule_peak_per_second{allot_fleet="f", allot_rule="near", instance="b"}', values: 45x20}
      - {series: 'allot_rule_limit{allot_fleet="f", allot_rule="near", instance="a"}', values: 6000x20}
      - {series: 'allot_rule_limit{allot_fleet="f", allot_rule="near", instance="b"}', values: 6000x20}
      - {series: 'allot_rule_period_seconds{allot_fleet="f", allot_rule="near", instance="a"}', values: 60x20}
      - {series: 'allot_rule_period_seconds{allot_fleet="f", allot_rule="near", instance="b"}', values: 60x20}
      - {series: 'allot_rule_peak_per_second{allot_fleet="f", allot_rule="roomy"}', values: 70x20}
      - {series: 'allot_rule_limit{allot_fleet="f", allot_rule="roomy"}', values: 100x20}
      - {series: 'allot_rule_period_seconds{allot_fleet="f", allot_rule="roomy"}', values: 1x20}
      - {series: 'allot_rule_peak_per_second{allot_fleet="f", allot_rule="slow"}', values: 0.5x20}
      - {series: 'allot_rule_limit{allot_fleet="f", allot_rule="slow"}', values: 5x20}
      - {series: 'allot_rule_period_seconds{allot_fleet="f", allot_rule="slow"}', values: 900x20}
      - {series: 'allot_rule_peak_per_second{allot_fleet="f", allot_rule="zero"}', values: 5x20}
      - {series: 'allot_rule_limit{allot_fleet="f", allot_rule="zero"}', values: 0x20}
      - {series: 'allot_rule_period_seconds{allot_fleet="f", allot_rule="zero"}', values: 86400x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: AllotNearLimit}
      - eval_time: 15m
        alertname: AllotNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, allot_fleet: f, allot_rule: near}
            exp_annotations: {summary: The hottest key of rule near of f asks for 90% of its limit}

  - name: a slow Redis fires, and a quick or idle one does not
    interval: 1m
    input_series:
      - {series: 'allot_redis_duration_seconds_bucket{allot_fleet="slow", le="0.025"}', values: 0+980x20}
      - {series: 'allot_redis_duration_seconds_bucket{allot_fleet="slow", le="0.05"}', values: 0+1000x20}
      - {series: 'allot_redis_duration_seconds_bucket{allot_fleet="slow", le="+Inf"}', values: 0+1000x20}
      - {series: 'allot_redis_duration_seconds_bucket{allot_fleet="quick", le="0.025"}', values: 0+995x20}
      - {series: 'allot_redis_duration_seconds_bucket{allot_fleet="quick", le="+Inf"}', values: 0+1000x20}
      - {series: 'allot_redis_duration_seconds_bucket{allot_fleet="idle", le="0.025"}', values: 0x20}
      - {series: 'allot_redis_duration_seconds_bucket{allot_fleet="idle", le="+Inf"}', values: 9x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: AllotRedisSlow}
      - eval_time: 15m
        alertname: AllotRedisSlow
        exp_alerts:
          - exp_labels: {severity: warning, allot_fleet: slow}
            exp_annotations: {summary: 1% of the round trips of slow to Redis take over 37.5ms}
