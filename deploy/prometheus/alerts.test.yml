# promtool test rules alerts.test.yml. Each job named `quiet...` is a near miss that must not fire.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: drift fires at once and clears after ten minutes
    interval: 1m
    input_series:
      - series: ketflow_drift_last_alarm_timestamp_seconds{job="a", signal="sse"}
        values: _x5 270x20
    alert_rule_test:
      - {alertname: KetflowDrift, eval_time: 4m}
      - alertname: KetflowDrift
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: a, signal: sse, severity: info}
            exp_annotations:
              description: The sse signal raised a drift alarm 30s ago.
              runbook: docs/monitoring.md#ketflowdrift
      - {alertname: KetflowDrift, eval_time: 15m}

  - name: accuracy fires only if it stays down, on enough labels
    interval: 1m
    input_series:
      - {series: 'ketflow_accuracy_ratio{job="a", predictor="model"}', values: 0.9x59 0.6x30}
      - {series: 'ketflow_scored_labels{job="a"}', values: 1000x90}
      - {series: 'ketflow_accuracy_ratio{job="quiet-recovers", predictor="model"}', values: 0.9x59 0.6x5 0.88x30}
      - {series: 'ketflow_scored_labels{job="quiet-recovers"}', values: 1000x90}
      - {series: 'ketflow_accuracy_ratio{job="quiet-few-labels", predictor="model"}', values: 0.9x59 0.6x30}
      - {series: 'ketflow_scored_labels{job="quiet-few-labels"}', values: 20x90}
    alert_rule_test:
      - {alertname: KetflowAccuracyFalling, eval_time: 69m}
      - alertname: KetflowAccuracyFalling
        eval_time: 70m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              description: Accuracy is 29.51% under its mean of the last six hours.
              runbook: docs/monitoring.md#ketflowaccuracyfalling

  - name: a model is stale only if labels should have moved it
    interval: 1m
    input_series:
      - {series: 'ketflow_model_age_seconds{job="a"}', values: 0+60x60}
      - {series: 'ketflow_labels_total{job="a", outcome="learned"}', values: 0+100x60}
      - {series: 'ketflow_training_interval_labels{job="a"}', values: 200x60}
      - {series: 'ketflow_model_age_seconds{job="quiet-few-labels"}', values: 0+60x60}
      - {series: 'ketflow_labels_total{job="quiet-few-labels", outcome="learned"}', values: 0+2x60}
      - {series: 'ketflow_training_interval_labels{job="quiet-few-labels"}', values: 200x60}
      - {series: 'ketflow_model_age_seconds{job="quiet-trains-on-drift"}', values: 0+60x60}
      - {series: 'ketflow_labels_total{job="quiet-trains-on-drift", outcome="learned"}', values: 0+100x60}
    alert_rule_test:
      - {alertname: KetflowModelStale, eval_time: 30m}
      - alertname: KetflowModelStale
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              description: Labels arrive, but the model has not changed for 40m 0s.
              runbook: docs/monitoring.md#ketflowmodelstale

  - name: a scorer is stale only if the learner has another model
    interval: 1m
    input_series:
      - {series: 'ketflow_model_version{job="a", role="learner", instance="l"}', values: 7+1x30}
      - {series: 'ketflow_model_version{job="a", role="scorer", instance="stuck"}', values: 7x30}
      - {series: 'ketflow_model_age_seconds{job="a", role="scorer", instance="stuck"}', values: 0+60x30}
      - {series: 'ketflow_model_version{job="a", role="scorer", instance="quiet"}', values: 6+1x30}
      - {series: 'ketflow_model_age_seconds{job="a", role="scorer", instance="quiet"}', values: 30x30}
      - {series: 'ketflow_model_version{job="quiet", role="learner", instance="l"}', values: 7x30}
      - {series: 'ketflow_model_version{job="quiet", role="scorer", instance="s"}', values: 7x30}
      - {series: 'ketflow_model_age_seconds{job="quiet", role="scorer", instance="s"}', values: 0+60x30}
    alert_rule_test:
      - alertname: KetflowScorerStale
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: a, role: scorer, instance: stuck, severity: warning}
            exp_annotations:
              description: The learner has moved on, but this scorer has kept its model for 25m 0s.
              runbook: docs/monitoring.md#ketflowscorerstale

  - name: each problem that lasts fires one alert
    interval: 1m
    input_series:
      - {series: 'ketflow_problem{job="a", instance="1", kind="events_refused"}', values: 1x20}
      - {series: 'ketflow_problem{job="quiet-passes", kind="events_refused"}', values: 0x17 1x3}
      - {series: 'ketflow_problem{job="a", instance="1", kind="no_label"}', values: 1x20}
      - {series: 'ketflow_problem{job="quiet-passes", kind="no_label"}', values: 0x17 1x3}
      - {series: 'ketflow_problem{job="a", instance="1", kind="training_failing"}', values: 1x20}
      - {series: 'ketflow_problem{job="quiet-passes", kind="training_failing"}', values: 0x17 1x3}
      - {series: 'ketflow_problem{job="a", instance="1", kind="no_skill"}', values: 1x20}
      - {series: 'ketflow_problem{job="quiet-passes", kind="no_skill"}', values: 0x17 1x3}
      - {series: 'ketflow_problem{job="a", instance="standby", kind="no_skill"}', values: 0x20}
      - {series: 'ketflow_problem{job="quiet", kind="disconnected"}', values: 1x20}
    alert_rule_test:
      - alertname: KetflowBlocked
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, kind: events_refused, severity: critical}
            exp_annotations:
              description: The self-check finds events_refused. The log and the live page give the cause.
              runbook: docs/monitoring.md#ketflowblocked
      - alertname: KetflowNoLabels
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, kind: no_label, severity: warning}
            exp_annotations:
              description: The self-check finds no_label. The log and the live page give the cause.
              runbook: docs/monitoring.md#ketflownolabels
      - alertname: KetflowTrainingFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, kind: training_failing, severity: warning}
            exp_annotations:
              description: The self-check finds training_failing. The log and the live page give the cause.
              runbook: docs/monitoring.md#ketflowtrainingfailing
      - alertname: KetflowProblem
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, kind: no_skill, severity: warning}
            exp_annotations:
              description: The self-check finds no_skill. The log and the live page give the cause.
              runbook: docs/monitoring.md#ketflowproblem

  - name: a model that comes back in time does not fire
    interval: 1m
    input_series:
      - {series: 'ketflow_verdict{job="a", verdict="lower"}', values: 1x40}
      - {series: 'ketflow_verdict{job="quiet", verdict="lower"}', values: 1x20 0x20}
    alert_rule_test:
      - alertname: KetflowNotRecovered
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              description: The model has been under its healthy level for half an hour.
              runbook: docs/monitoring.md#ketflownotrecovered

  - name: an hour with no label is nothing learned, though a model was loaded
    interval: 1m
    input_series:
      - {series: 'ketflow_model_version{job="a", role="all"}', values: 15x90}
      - {series: 'ketflow_labels_total{job="a", role="all", outcome="learned"}', values: 0x90}
      - {series: 'ketflow_labels_total{job="quiet-frozen", role="all", outcome="learned"}', values: 0x90}
      - {series: 'ketflow_labels_total{job="quiet-frozen", role="all", outcome="frozen"}', values: 0+1x90}
      - {series: 'ketflow_events_total{job="quiet-frozen", role="all", kind="event"}', values: 1+10x90}
      - {series: 'ketflow_events_total{job="a", role="all", kind="event"}', values: 1+10x90}
      - {series: 'ketflow_problem{job="a", kind="no_label"}', values: 0x90}
      - {series: 'ketflow_labels_total{job="quiet-idle", role="all", outcome="learned"}', values: 0x90}
      - {series: 'ketflow_events_total{job="quiet-idle", role="all", kind="event"}', values: 0x90}
    alert_rule_test:
      - {alertname: KetflowNoLabels, eval_time: 80m}
      - alertname: KetflowNothingLearned
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: a, severity: info}
            exp_annotations:
              description: Events have come for an hour, and no label has joined one.
              runbook: docs/monitoring.md#ketflownothinglearned

  - name: lag adds up over scorers, and is left alone while it shrinks
    interval: 1m
    input_series:
      - {series: 'ketflow_consumer_lag_records{job="a", role="scorer", instance="1"}', values: 6000+100x20}
      - {series: 'ketflow_consumer_lag_records{job="a", role="scorer", instance="2"}', values: 6000+100x20}
      - {series: 'ketflow_consumer_lag_records{job="quiet-shrinks", role="all"}', values: 900000-1000x20}
      - {series: 'ketflow_consumer_lag_records{job="quiet-small", role="all"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: KetflowLag, eval_time: 5m}
      - alertname: KetflowLag
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: a, role: scorer, severity: warning}
            exp_annotations:
              description: Role scorer is 15k records behind and is not catching up.
              runbook: docs/monitoring.md#ketflowlag

  - name: dead letters fire by their share
    interval: 1m
    input_series:
      - {series: 'ketflow_events_total{job="a", role="all"}', values: 0+1000x20}
      - {series: 'ketflow_dead_letters_total{job="a", role="all", reason="invalid_json"}', values: 0+50x20}
      - {series: 'ketflow_events_total{job="quiet", role="all"}', values: 0+100000x20}
      - {series: 'ketflow_dead_letters_total{job="quiet", role="all", reason="invalid_json"}', values: 0+50x20}
    alert_rule_test:
      - alertname: KetflowDeadLetters
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: a, role: all, severity: warning}
            exp_annotations:
              description: 5% of records become dead letters.
              runbook: docs/monitoring.md#ketflowdeadletters

  - name: a role that is idle or gone fires, and a takeover does not
    interval: 1m
    input_series:
      - {series: 'ketflow_state{job="a", role="learner", state="active"}', values: 1x4 0x20}
      - {series: 'ketflow_state{job="a", role="scorer", state="active"}', values: 1x4 stale}
      - {series: 'ketflow_state{job="quiet", role="all", instance="1", state="active"}', values: 1x4 stale}
      - {series: 'ketflow_state{job="quiet", role="all", instance="2", state="active"}', values: 0x5 1x20}
    alert_rule_test:
      - {alertname: KetflowNotServing, eval_time: 8m}
      - alertname: KetflowNotServing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: a, role: learner, severity: critical}
            exp_annotations:
              description: No instance with role learner is active.
              runbook: docs/monitoring.md#ketflownotserving
          - exp_labels: {job: a, role: scorer, severity: critical}
            exp_annotations:
              description: No instance with role scorer is active.
              runbook: docs/monitoring.md#ketflownotserving
