# Give each application id, with all its learners and scorers, a Prometheus job of its own.
groups:
  - name: ketflow-model
    rules:
      # The drift test has its own threshold, so there is no `for`. A timestamp, unlike
      # the rise of a counter, also shows an alarm that came before the first scrape.
      - alert: KetflowDrift
        expr: time() - ketflow_drift_last_alarm_timestamp_seconds < 600
        labels:
          severity: info
        annotations:
          description: The {{ $labels.signal }} signal raised a drift alarm {{ $value | humanizeDuration }} ago.
          runbook: docs/monitoring.md#ketflowdrift

      # Ten points are over four standard errors of an accuracy on 500 labels. The wait gives the
      # model time to recover by itself.
      - alert: KetflowAccuracyFalling
        expr: |
          avg by (job) (avg_over_time(ketflow_accuracy_ratio{predictor="model"}[6h] offset 10m))
            - avg by (job) (ketflow_accuracy_ratio{predictor="model"}) > 0.1
          and on (job) ketflow_scored_labels >= 500
        for: 10m
        labels:
          severity: warning
        annotations:
          description: Accuracy is {{ $value | humanizePercentage }} under its mean of the last six hours.
          runbook: docs/monitoring.md#ketflowaccuracyfalling

      # Age alone says nothing on a quiet topic: two blocks of labels should have moved the model.
      - alert: KetflowModelStale
        expr: |
          ketflow_model_age_seconds > 1800
          and ignoring (outcome) (
            increase(ketflow_labels_total{outcome="learned"}[30m])
              > ignoring (outcome) 2 * ketflow_training_interval_labels
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          description: Labels arrive, but the model has not changed for {{ $value | humanizeDuration }}.
          runbook: docs/monitoring.md#ketflowmodelstale

      - alert: KetflowScorerStale
        expr: |
          ketflow_model_age_seconds{role="scorer"} > 900
          and (
            ketflow_model_version{role="scorer"}
              != on (job) group_left () max by (job) (ketflow_model_version{role!="scorer"})
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          description: The learner has moved on, but this scorer has kept its model for {{ $value | humanizeDuration }}.
          runbook: docs/monitoring.md#ketflowscorerstale

      # One failure leaves the previous model serving. Several show a cause that has not gone away.
      - alert: KetflowTrainingFailing
        expr: increase(ketflow_training_failures_total[30m]) >= 3
        for: 1m
        labels:
          severity: warning
        annotations:
          description: '{{ $value | printf "%.0f" }} trainings failed in half an hour.'
          runbook: docs/monitoring.md#ketflowtrainingfailing

      # Raise the hour to the longest that your labels normally take.
      - alert: KetflowNoLabels
        expr: |
          sum by (job) (increase(ketflow_events_total{role!="scorer", kind="event"}[1h])) > 0
          and sum by (job) (increase(ketflow_labels_total{role!="scorer"}[1h])) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          description: '{{ $value | printf "%.0f" }} events came in the last hour, and no label joined one.'
          runbook: docs/monitoring.md#ketflownolabels

  - name: ketflow-service
    rules:
      # A backlog that is shrinking needs no action.
      - alert: KetflowLag
        expr: |
          sum by (job, role) (ketflow_consumer_lag_records) > 10000
          and sum by (job, role) (deriv(ketflow_consumer_lag_records[5m])) >= 0
        for: 10m
        labels:
          severity: warning
        annotations:
          description: Role {{ $labels.role }} is {{ $value | humanize }} records behind and is not catching up.
          runbook: docs/monitoring.md#ketflowlag

      # A stray bad event is normal. One in a hundred points to a producer that has changed.
      - alert: KetflowDeadLetters
        expr: |
          sum by (job, role) (rate(ketflow_dead_letters_total[5m]))
            / sum by (job, role) (rate(ketflow_events_total[5m])) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          description: '{{ $value | humanizePercentage }} of records become dead letters.'
          runbook: docs/monitoring.md#ketflowdeadletters

      # Covers instances that are up but not active, and a role that has vanished altogether.
      - alert: KetflowNotServing
        expr: |
          count by (job, role) (last_over_time(ketflow_state{state="active"}[1d]))
          unless on (job, role) ketflow_state{state="active"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          description: No instance with role {{ $labels.role }} is active.
          runbook: docs/monitoring.md#ketflownotserving
