# Unit tests of deploy/alerts.yaml, for `promtool test rules`.
rule_files: [../../deploy/alerts.yaml]
tests:
  - name: a healthy server raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="demur", instance="a"}', values: 1x60 }
      - { series: 'demur_store_up{job="demur", instance="a"}', values: 1x60 }
      - { series: 'demur_calibration_violated{job="demur", calibration="qa", version="1"}', values: 0x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="qa", version="1", kind="logits"}', values: 0.9x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="qa", version="1", action="answer", reason="none"}', values: 0+80x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="qa", version="1", action="abstain", reason="above_threshold"}', values: 0+20x60 }
      - { series: 'demur_requests_total{job="demur", route="/score", status="200"}', values: 0+100x60 }
      - { series: 'demur_requests_total{job="demur", route="/score", status="422"}', values: 0+50x60 }
      - { series: 'demur_requests_total{job="demur", route="/score", status="503"}', values: 0+1x60 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 50m, exp_samples: [] }

  - name: each way of being out of service raises one alert, however many replicas show it
    interval: 1m
    input_series:
      - { series: 'demur_calibration_violated{job="demur", instance="a", calibration="whole", version="1"}', values: 1x5 }
      - { series: 'demur_calibration_violated{job="demur", instance="a", calibration="whole", version="2"}', values: 0x5 }
      - { series: 'demur_calibration_out_of_service{job="demur", instance="a", calibration="whole", version="1", reason="suspended"}', values: 1x5 }
      - { series: 'demur_calibration_out_of_service{job="demur", instance="b", calibration="whole", version="1", reason="suspended"}', values: 1x5 }
      - { series: 'demur_calibration_violated{job="demur", instance="a", calibration="part", version="3"}', values: 1x5 }
      - { series: 'demur_segment_suspended{job="demur", instance="a", calibration="part", version="3", segment="x"}', values: 1x5 }
      - { series: 'demur_segment_suspended{job="demur", instance="b", calibration="part", version="3", segment="x"}', values: 1x5 }
      - { series: 'demur_segment_suspended{job="demur", instance="b", calibration="part", version="3", segment="y"}', values: 1x5 }
      - { series: 'demur_calibration_violated{job="demur", instance="a", calibration="reported", version="1"}', values: 1x5 }
    alert_rule_test:
      - eval_time: 1m
        alertname: DemurOutOfService
        exp_alerts:
          - exp_labels: { severity: critical, job: demur, calibration: whole, version: "1", reason: suspended }
            exp_annotations:
              summary: whole@1 is suspended, and abstains on every call.
              description: Calibrate again or activate another version, and move the callers that name this one.
      - eval_time: 1m
        alertname: DemurSegmentsSuspended
        exp_alerts:
          - exp_labels: { severity: critical, job: demur, calibration: part, version: "3" }
            exp_annotations:
              summary: part@3 abstains on 2 of its segments.
              description: Its page under /ui names them. Calibrate again on fresh data.
      - eval_time: 1m
        alertname: DemurRefutedAndAnswering
        exp_alerts:
          - exp_labels: { severity: critical, job: demur, calibration: reported, version: "1" }
            exp_annotations:
              summary: reported@1 still answers, though feedback refuted its promise.
              description: It was made with on_violation set to report. Calibrate again on fresh data.

  - name: a low answer rate needs enough decisions, a gate in service, and items that are no steps
    interval: 1m
    input_series:
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="low", version="1", kind="logits"}', values: 0.9x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="low", version="1", action="answer"}', values: 0+10x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="low", version="1", action="abstain"}', values: 0+10x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="quiet", version="1", kind="logits"}', values: 0.9x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="quiet", version="1", action="answer"}', values: 0x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="quiet", version="1", action="abstain"}', values: 0+1x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="arm", version="1", kind="rollouts"}', values: 0.9x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="arm", version="1", action="answer"}', values: 0+10x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="arm", version="1", action="abstain"}', values: 0+10x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="out", version="1", kind="logits"}', values: 0.9x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="out", version="1", action="answer"}', values: 0x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="out", version="1", action="abstain"}', values: 0+10x60 }
      - { series: 'demur_calibration_out_of_service{job="demur", calibration="out", version="1", reason="outdated"}', values: 1x60 }
    alert_rule_test:
      - { eval_time: 10m, alertname: DemurAnswerRateLow, exp_alerts: [] }
      - eval_time: 50m
        alertname: DemurAnswerRateLow
        exp_alerts:
          - exp_labels: { severity: warning, job: demur, calibration: low, version: "1" }
            exp_annotations:
              summary: low@1 answers 50%, far less than when it was calibrated.
              description: Its inputs may have shifted. Its page under /ui gives the reasons.

  - name: a high answer rate needs three times the odds, more than chance gives, and items that are no steps
    interval: 1m
    input_series:
      - { series: 'up{job="demur", instance="a"}', values: 1x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="all", version="1", kind="logits"}', values: 0.9x60 }
      - { series: 'demur_calibration_size{job="demur", calibration="all", version="1"}', values: 200x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="all", version="1", action="answer"}', values: 0+5x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="flipped", version="1", kind="logits"}', values: 0.3x60 }
      - { series: 'demur_calibration_size{job="demur", calibration="flipped", version="1"}', values: 500x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="flipped", version="1", action="answer"}', values: 0+7x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="flipped", version="1", action="abstain"}', values: 0+3x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="rare-alarms", version="1", kind="logits"}', values: 0.99x60 }
      - { series: 'demur_calibration_size{job="demur", calibration="rare-alarms", version="1"}', values: 2000x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="rare-alarms", version="1", action="answer"}', values: 0+100x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="somewhat", version="1", kind="logits"}', values: 0.9x60 }
      - { series: 'demur_calibration_size{job="demur", calibration="somewhat", version="1"}', values: 5000x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="somewhat", version="1", action="answer"}', values: 0+950x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="somewhat", version="1", action="abstain"}', values: 0+50x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="few-calls", version="1", kind="logits"}', values: 0.99x60 }
      - { series: 'demur_calibration_size{job="demur", calibration="few-calls", version="1"}', values: 2000x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="few-calls", version="1", action="answer"}', values: 0+5x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="few-items", version="1", kind="logits"}', values: 0.99x60 }
      - { series: 'demur_calibration_size{job="demur", calibration="few-items", version="1"}', values: 100x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="few-items", version="1", action="answer"}', values: 0+998x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="few-items", version="1", action="abstain"}', values: 0+2x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="always", version="1", kind="logits"}', values: 1x60 }
      - { series: 'demur_calibration_size{job="demur", calibration="always", version="1"}', values: 500x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="always", version="1", action="answer"}', values: 0+100x60 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="arm", version="1", kind="rollouts"}', values: 0.9x60 }
      - { series: 'demur_calibration_size{job="demur", calibration="arm", version="1"}', values: 200x60 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="arm", version="1", action="answer"}', values: 0+100x60 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: [] }
      - expr: count by (alertname, calibration) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - { labels: '{alertname="DemurAnswerRateHigh", calibration="all"}', value: 1 }
          - { labels: '{alertname="DemurAnswerRateHigh", calibration="flipped"}', value: 1 }
          - { labels: '{alertname="DemurAnswerRateHigh", calibration="rare-alarms"}', value: 1 }

  - name: a robot's gate is judged by its episodes, once there are enough
    interval: 1m
    input_series:
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="stuck", version="1", kind="rollouts"}', values: 0.8x150 }
      - { series: 'demur_episodes_total{job="demur", calibration="stuck", version="1"}', values: 0+1x150 }
      - { series: 'demur_episodes_stopped_total{job="demur", calibration="stuck", version="1"}', values: 0+0.5x150 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="usual", version="1", kind="rollouts"}', values: 0.8x150 }
      - { series: 'demur_episodes_total{job="demur", calibration="usual", version="1"}', values: 0+1x150 }
      - { series: 'demur_episodes_stopped_total{job="demur", calibration="usual", version="1"}', values: 0+0.3x150 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="idle", version="1", kind="rollouts"}', values: 0.8x150 }
      - { series: 'demur_episodes_total{job="demur", calibration="idle", version="1"}', values: 0+0.1x150 }
      - { series: 'demur_episodes_stopped_total{job="demur", calibration="idle", version="1"}', values: 0+0.1x150 }
    promql_expr_test:
      - expr: count by (alertname, calibration) (ALERTS{alertstate="firing", calibration!=""})
        eval_time: 140m
        exp_samples:
          - { labels: '{alertname="DemurStoppingEpisodes", calibration="stuck"}', value: 1 }

  - name: a calibration whose requests are refused shows among others that are served, and a passing mistake does not
    interval: 1m
    input_series:
      - { series: 'demur_calibration_requests_total{job="demur", calibration="busy", route="/score", status="200"}', values: 0+1000x60 }
      - { series: 'demur_calibration_requests_total{job="demur", calibration="busy", route="/score", status="409"}', values: 0+10x60 }
      - { series: 'demur_calibration_requests_total{job="demur", calibration="busy", route="/calibrations/{name}/feedback", status="409"}', values: 0x9 1x9 2x9 3x9 4x9 5x10 }
      - { series: 'demur_calibration_requests_total{job="demur", calibration="misfit", route="/score", status="409"}', values: 0+2x60 }
      - { series: 'demur_calibration_requests_total{job="demur", calibration="tried", route="/score", status="422"}', values: 0x20 9x39 }
      - { series: 'demur_calibration_requests_total{job="demur", calibration="full", route="/score", status="429"}', values: 0+5x60 }
    alert_rule_test:
      - { eval_time: 15m, alertname: DemurCalibrationRefusing, exp_alerts: [] }
      - eval_time: 34m
        alertname: DemurCalibrationRefusing
        exp_alerts:
          - exp_labels: { severity: critical, job: demur, calibration: misfit, route: /score }
            exp_annotations:
              summary: 100% of the requests to /score for misfit are refused.
              description: &why Each reply says why. A 409 means that the request is not like those that it was calibrated on.
          - exp_labels: { severity: critical, job: demur, calibration: busy, route: "/calibrations/{name}/feedback" }
            exp_annotations:
              summary: 100% of the requests to /calibrations/{name}/feedback for busy are refused.
              description: *why
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing", calibration="tried"}[1h])', eval_time: 1h, exp_samples: [] }

  - name: an hour of nothing but refusals raises one alert, whether or not they name a calibration
    interval: 1m
    input_series:
      - { series: 'up{job="demur", instance="a"}', values: 1x60 }
      - { series: 'demur_requests_total{job="demur", route="/score", status="409"}', values: 0+9x60 }
      - { series: 'demur_calibration_requests_total{job="demur", calibration="misfit", route="/score", status="409"}', values: 0+9x60 }
      - { series: 'demur_requests_total{job="keyed", route="other", status="401"}', values: 0+9x60 }
      - { series: 'demur_requests_total{job="keyed", route="/health/live", status="200"}', values: 0+90x60 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS)
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="DemurCalibrationRefusing", job="demur"}', value: 1 }
          - { labels: '{alertname="DemurRefusing", job="keyed"}', value: 1 }

  - name: labels stop coming
    interval: 5m
    input_series:
      # The test's clock starts at 0, so these labels came eight days and one day before it.
      - { series: 'demur_audit_last_label_timestamp_seconds{job="demur", instance="a", calibration="stale"}', values: -691200x30 }
      - { series: 'demur_audit_last_label_timestamp_seconds{job="demur", instance="b", calibration="stale"}', values: -691200x30 }
      - { series: 'demur_audit_items{job="demur", instance="a", calibration="stale", state="waiting"}', values: 40x30 }
      - { series: 'demur_audit_items{job="demur", instance="b", calibration="stale", state="waiting"}', values: 40x30 }
      - { series: 'demur_audit_last_label_timestamp_seconds{job="demur", calibration="done"}', values: -691200x30 }
      - { series: 'demur_audit_items{job="demur", calibration="done", state="waiting"}', values: 0x30 }
      - { series: 'demur_audit_items{job="demur", calibration="done", state="labelled"}', values: 90x30 }
      - { series: 'demur_audit_last_label_timestamp_seconds{job="demur", calibration="fresh"}', values: -86400x30 }
      - { series: 'demur_audit_items{job="demur", calibration="fresh", state="waiting"}', values: 40x30 }
      - { series: 'demur_audit_last_label_timestamp_seconds{job="demur", calibration="resumed"}', values: -691200x15 4800x14 }
      - { series: 'demur_audit_items{job="demur", calibration="resumed", state="waiting"}', values: 40x30 }
    alert_rule_test:
      - { alertname: DemurLabelsStopped, eval_time: 30m, exp_alerts: [] }
      - alertname: DemurLabelsStopped
        eval_time: 2h
        exp_alerts:
          - exp_labels: { severity: warning, job: demur, calibration: stale }
            exp_annotations:
              summary: stale has had no label for 8d 2h 0m 0s, and items are waiting.
              description: Without labels, nobody knows whether a promise holds. Label some under /ui/NAME/review.

  - name: picked items are lost, once or again and again
    interval: 1m
    input_series:
      - { series: 'demur_audit_lost_total{job="demur", calibration="once", cause="store_down"}', values: _x60 7x60 }
      - { series: 'demur_audit_lost_total{job="demur", calibration="often", cause="buffer_full"}', values: 1+2x120 }
      - { series: 'demur_audit_lost_total{job="demur", calibration="long-ago", cause="fault"}', values: 3x120 }
    promql_expr_test:
      - expr: count by (calibration, cause) (ALERTS{alertname="DemurAuditLosingItems", alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - { labels: '{calibration="once", cause="store_down"}', value: 1 }
          - { labels: '{calibration="often", cause="buffer_full"}', value: 1 }
      - expr: count by (calibration) (ALERTS{alertname="DemurAuditLosingItems"})
        eval_time: 2h
        exp_samples: [{ labels: '{calibration="often"}', value: 1 }]

  - name: outages that last
    interval: 1m
    input_series:
      - { series: 'up{job="demur", instance="a"}', values: 0x20 }
      - { series: 'demur_store_up{job="demur", instance="b"}', values: 0x20 }
      - { series: 'demur_requests_total{job="demur", route="/score", status="200"}', values: 0+90x20 }
      - { series: 'demur_requests_total{job="demur", route="/score", status="429"}', values: 0+10x20 }
      - { series: 'demur_requests_total{job="demur", route="/health/live", status="200"}', values: 0+900x20 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 1m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="DemurUnreachable"}', value: 1 }
          - { labels: '{alertname="DemurStoreDown"}', value: 1 }
          - { labels: '{alertname="DemurFailing"}', value: 1 }

  - name: nothing is scraped at all
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="DemurUnreachable"}', value: 1 }]

  - name: an adaptive gate's rate may move, and it may close for a while
    interval: 5m
    input_series:
      - { series: 'up{job="demur"}', values: 1x90 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="fell", version="1", kind="logits"}', values: 0.9x90 }
      - { series: 'demur_adaptive_threshold{job="demur", calibration="fell", version="1"}', values: 0.3x5 NaN NaN NaN NaN 0.1x81 }
      - { series: 'demur_adaptive_balance{job="demur", calibration="fell", version="1"}', values: -40x90 }
      - { series: 'demur_adaptive_floor{job="demur", calibration="fell", version="1"}', values: -74x90 }
      - { series: 'demur_adaptive_audit_stopped{job="demur", calibration="fell", version="1"}', values: 0x90 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="fell", version="1", action="answer"}', values: 0+100x90 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="fell", version="1", action="abstain"}', values: 0+400x90 }
      - { series: 'demur_calibrated_answer_rate{job="demur", calibration="rose", version="1", kind="logits"}', values: 0.1x90 }
      - { series: 'demur_adaptive_threshold{job="demur", calibration="rose", version="1"}', values: 0.9x90 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="rose", version="1", action="answer"}', values: 0+500x90 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 45m, exp_samples: [] }
      - { expr: ALERTS, eval_time: 7h, exp_samples: [] }

  - name: an adaptive gate in trouble raises one alert for each cause
    interval: 4m
    input_series:
      - { series: 'up{job="demur"}', values: 1x110 }
      - { series: 'demur_adaptive_threshold{job="demur", calibration="closed", version="1", segment="x"}', values: NaN+0x110 }
      - { series: 'demur_adaptive_threshold{job="demur", calibration="closed", version="1", segment="y"}', values: 1x110 }
      - { series: 'demur_adaptive_threshold{job="demur", calibration="silent", version="1"}', values: 0x110 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="silent", version="1", action="answer"}', values: 0x110 }
      - { series: 'demur_gate_decisions_total{job="demur", calibration="silent", version="1", action="abstain"}', values: 0+400x110 }
      - { series: 'demur_adaptive_balance{job="demur", calibration="deep", version="1"}', values: -60x110 }
      - { series: 'demur_adaptive_floor{job="demur", calibration="deep", version="1"}', values: -74x110 }
      - { series: 'demur_adaptive_threshold{job="demur", calibration="stopped", version="1"}', values: NaN+0x110 }
      - { series: 'demur_adaptive_audit_stopped{job="demur", calibration="stopped", version="1"}', values: 1x110 }
      - { series: 'demur_adaptive_threshold{job="demur", calibration="under", version="1"}', values: NaN+0x110 }
      - { series: 'demur_adaptive_balance{job="demur", calibration="under", version="1"}', values: -80x110 }
      - { series: 'demur_adaptive_floor{job="demur", calibration="under", version="1"}', values: -74x110 }
      - { series: 'demur_calibration_out_of_service{job="demur", calibration="under", version="1", reason="suspended"}', values: 1x110 }
    promql_expr_test:
      - expr: count by (alertname, calibration) (ALERTS{alertstate="firing"})
        eval_time: 7h
        exp_samples:
          - { labels: '{alertname="DemurAdaptiveClosed", calibration="closed"}', value: 1 }
          - { labels: '{alertname="DemurAdaptiveClosed", calibration="silent"}', value: 1 }
          - { labels: '{alertname="DemurAdaptiveNearFloor", calibration="deep"}', value: 1 }
          - { labels: '{alertname="DemurAdaptiveAuditStopped", calibration="stopped"}', value: 1 }
          - { labels: '{alertname="DemurOutOfService", calibration="under"}', value: 1 }
