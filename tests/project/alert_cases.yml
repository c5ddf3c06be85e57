# For `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - name: a healthy leader and its standby raise nothing
    interval: 1m
    input_series:
      - {series: 'recsys_leader{job="shop",instance="a"}', values: 1x180}
      - {series: 'recsys_leader{job="shop",instance="b"}', values: 0x180}
      - {series: 'recsys_events_learned_total{job="shop",instance="a"}', values: 0+1000x180}
      - {series: 'recsys_rejections_total{job="shop",instance="a",reason="no_user"}', values: 0+10x180}
      - {series: 'recsys_checkpoint_age_seconds{job="shop",instance="a"}', values: 1x180}
      - {series: 'recsys_memory_used_bytes{job="shop",instance="a"}', values: 800x180}
      - {series: 'recsys_max_memory_bytes{job="shop",instance="a"}', values: 1000x180}
      - {series: 'recsys_evicted_total{job="shop",instance="a",kind="customers"}', values: 7x180}
      # A long backlog that is being worked off.
      - {series: 'recsys_consumer_lag{job="shop",instance="a"}', values: 9000000-1000x180}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 3h, exp_samples: []}
  - name: each fault raises its own alert
    interval: 1m
    input_series:
      - {series: 'recsys_leader{job="shop",instance="a"}', values: 0x180}
      - {series: 'recsys_events_learned_total{job="shop",instance="a"}', values: 500x180}
      - {series: 'recsys_rejections_total{job="shop",instance="a",reason="no_user"}', values: 0+10x180}
      - {series: 'recsys_checkpoint_age_seconds{job="shop",instance="a"}', values: 0+60x180}
      - {series: 'recsys_consumer_lag{job="shop",instance="a"}', values: 200000+1000x180}
      - {series: 'recsys_memory_used_bytes{job="shop",instance="a"}', values: 937x180}
      - {series: 'recsys_max_memory_bytes{job="shop",instance="a"}', values: 1000x180}
      - {series: 'recsys_evicted_total{job="shop",instance="a",kind="visitors"}', values: 0+100x180}
      - {series: 'recsys_evicted_total{job="shop",instance="a",kind="descriptions"}', values: 0+1x180}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="RecsysNoLeader"}', value: 1}
          - {labels: '{alertname="RecsysNoEvents"}', value: 1}
          - {labels: '{alertname="RecsysManyRejections"}', value: 1}
          - {labels: '{alertname="RecsysCheckpointOld"}', value: 1}
          - {labels: '{alertname="RecsysFallingBehind"}', value: 1}
          - {labels: '{alertname="RecsysEvicting"}', value: 1}
          - {labels: '{alertname="RecsysMemoryFull"}', value: 1}
