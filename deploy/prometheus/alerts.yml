# Scrape each model's instances under a job of their own.
groups:
  - name: recsys-stream
    rules:
      - alert: RecsysAbsent
        expr: absent(recsys_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No instance is being scraped.
      - alert: RecsysNoLeader
        expr: sum by (job) (recsys_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No instance is learning. See their logs, and whether the store answers.
      - alert: RecsysLearningHalted
        expr: recsys_learning_halted == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The topic has a gap. Restart with --accept-gap to read on.
      - alert: RecsysCheckpointOld
        expr: min by (job) (recsys_checkpoint_age_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No checkpoint is being written. Run recsys-stream check.
      - alert: RecsysOutage
        expr: recsys_outages > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Kafka or the store cannot be used. The log says which, and why.
      - alert: RecsysFallingBehind
        expr: recsys_consumer_lag > 100000 and deriv(recsys_consumer_lag[10m]) >= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A backlog is not shrinking.
      - alert: RecsysVectorsStale
        expr: recsys_freshness_seconds > 60 and recsys_leader == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Events take over a minute to reach the published vectors.
      - alert: RecsysNoEvents
        expr: max by (job) (increase(recsys_events_learned_total[1h])) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Nothing has been learned for two hours. Is the shop still sending?
      - alert: RecsysManyRejections
        expr: >-
          sum by (job) (rate(recsys_rejections_total[10m]))
          > 0.05 * max by (job) (rate(recsys_events_learned_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over one event is rejected for every twenty learned. Run recsys-stream check.
      - alert: RecsysDeadLettersLost
        expr: increase(recsys_dead_letters_failed_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Rejected messages do not reach the dead-letter topic.
      - alert: RecsysBackupOld
        expr: min by (job) (recsys_backup_age_seconds) > 2 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The newest scheduled backup is over two days old.
      - alert: RecsysEvicting
        expr: max by (job, kind) (increase(recsys_evicted_total{kind!~"visitors|passing_items"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: The model is at max_memory, and is losing {{ $labels.kind }}. Raise max_memory.
      - alert: RecsysMemoryFull
        expr: max by (job) (recsys_memory_used_bytes / recsys_max_memory_bytes) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The model is at or near max_memory, where passing visitors go first. Raise it to keep them.
      - alert: RecsysWorseThanPopular
        expr: recsys_hit_rate < 0.9 * recsys_popular_hit_rate
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Bestsellers predict better than the model does. Look for bots or a broken tracker.
      - alert: RecsysRequestsFailing
        expr: >-
          sum by (job) (rate(recsys_requests_total{status=~"5.."}[5m]))
          > 0.01 * sum by (job) (rate(recsys_requests_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of API requests fail.
