# Alert rules for Prometheus. Name this file under `rule_files`.
groups:
  - name: dekaf
    rules:
      - alert: DekafRecordStuck
        # A long job in a share group degrades nothing.
        expr: dekaf_oldest_unfinished_seconds > 300 and dekaf_degraded == 1
        labels: { severity: critical }
        annotations:
          summary: "A record has held a partition of {{ $labels.consumer }} for five minutes. The status page names it."
      - alert: DekafRecordsExpired
        expr: increase(dekaf_expired_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Retention deleted records before {{ $labels.consumer }} read them."
      - alert: DekafDegraded
        expr: dekaf_degraded == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} is degraded. Its log says why."
      - alert: DekafNotRunning
        expr: dekaf_running == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} is stopped or paused, or cannot join its group."
      - alert: DekafDeadLetters
        expr: increase(dekaf_records_total{outcome="dead_letter"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} has new dead letters. `dlq list` groups them by error."
      - alert: DekafFallingBehind
        expr: dekaf_lag_records{topics="source"} > 10000 and deriv(dekaf_lag_records{topics="source"}[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} falls further and further behind."
      - alert: DekafRestarting
        expr: increase(dekaf_restarts_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "The Kafka client of {{ $labels.consumer }} keeps failing."
