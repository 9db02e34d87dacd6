# Give each application id, with all its learners and scorers, a Prometheus job of its own.
groups:
  # The service decides what a problem is. These rules only say how long each kind may last.
  - name: ketflow-self-check
    rules:
      # Events get no useful answer, and that will not pass by itself.
      - alert: KetflowBlocked
        expr: |
          max by (job, kind) (
            ketflow_problem{kind=~"role_conflict|budget_spent|backend_failing|events_refused|no_model"}
          ) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          description: The self-check finds {{ $labels.kind }}. The log and the live page give the cause.
          runbook: docs/monitoring.md#ketflowblocked

      # Labels that are only late raise none of these.
      - alert: KetflowNoLabels
        expr: max by (job, kind) (ketflow_problem{kind=~"no_label|labels_unjoined|labels_stopped"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          description: The self-check finds {{ $labels.kind }}. The log and the live page give the cause.
          runbook: docs/monitoring.md#ketflownolabels

      # One failure leaves the previous model serving, and the next training may well succeed.
      - alert: KetflowTrainingFailing
        expr: max by (job, kind) (ketflow_problem{kind="training_failing"}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          description: The self-check finds {{ $labels.kind }}. The log and the live page give the cause.
          runbook: docs/monitoring.md#ketflowtrainingfailing

      # Every other kind. KetflowNotServing covers a lost connection, which a standby may bridge.
      - alert: KetflowProblem
        expr: |
          max by (job, kind) (ketflow_problem{
            kind!~"role_conflict|budget_spent|backend_failing|events_refused|no_model",
            kind!~"no_label|labels_unjoined|labels_stopped|training_failing|disconnected"
          }) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          description: The self-check finds {{ $labels.kind }}. The log and the live page give the cause.
          runbook: docs/monitoring.md#ketflowproblem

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

      # Unlike a mean of the last hours, the healthy level does not follow a slow slide down.
      - alert: KetflowNotRecovered
        expr: max by (job) (ketflow_verdict{verdict="lower"}) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          description: The model has been under its healthy level for half an hour.
          runbook: docs/monitoring.md#ketflownotrecovered

      # Also with a loaded model, and after a restart.
      # That is as expected while the first labels, or the first --label-timeout, are awaited.
      - alert: KetflowNothingLearned
        expr: |
          sum by (job) (ketflow_labels_total{role!="scorer"}) == 0
          and sum by (job) (ketflow_events_total{kind="event"}) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          description: Events have come for an hour, and no label has joined one.
          runbook: docs/monitoring.md#ketflownothinglearned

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
