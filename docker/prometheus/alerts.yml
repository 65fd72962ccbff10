# Route severity=critical to a pager, and nothing else.
groups:
  - name: streamsel
    rules:
      # A replayed backlog raises its old alarms again, so both drift rules skip it.
      - alert: StreamselBrokenInput
        expr: >
          increase(streamsel_drift_alarms_total{severity="critical"}[5m]) > 0
          unless on (job, instance) max_over_time(streamsel_replaying[5m]) == 1
        labels: {severity: critical}
        annotations:
          summary: "The input is broken ({{ $labels.kind }}). The dashboard has the alarm."

      - alert: StreamselDrift
        # It keeps the alarm's severity: warning or info.
        expr: >
          increase(streamsel_drift_alarms_total{severity!="critical"}[5m]) > 0
          unless on (job, instance) max_over_time(streamsel_replaying[5m]) == 1
        annotations:
          summary: "The stream has changed ({{ $labels.kind }}). The dashboard names the terms."

      - alert: StreamselDown
        expr: up{job="streamsel"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The selector does not answer. Followers keep their last vocabulary.

      - alert: StreamselOutage
        expr: streamsel_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.part }} is failing; /healthz says why."

      - alert: StreamselFallingBehind
        expr: >
          sum by (job, instance) (streamsel_lag) > 100000
          and sum by (job, instance) (deriv(streamsel_lag[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Lag is large and growing. Retention may delete records before they are counted.

      - alert: StreamselStaleVocabulary
        expr: >
          streamsel_vocabulary_age_seconds > 600
          and rate(streamsel_documents_total[5m]) > 0
          and streamsel_replaying == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Documents are being counted, but nothing has been published for ten minutes.

      - alert: StreamselBadRecords
        expr: >
          sum by (job, instance) (rate(streamsel_rejects_total[10m]))
          > 0.01 * sum by (job, instance) (rate(streamsel_documents_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of records are bad. The dead-letter topic has each one's cause.

      - alert: StreamselWorkersMissing
        expr: rate(streamsel_recounted_total[5m]) > 0.5 * rate(streamsel_documents_total[5m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The aggregator counts most records itself. Are the workers running?
