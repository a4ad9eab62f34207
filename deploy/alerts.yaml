# Prometheus alert rules for Demur. List this file under `rule_files`; docs/reference/metrics.md explains each alert.
# The rules take a server's replicas together, and expect them to be scraped as the job "demur".
groups:
  - name: demur
    rules:
      - alert: DemurOutOfService
        expr: max by (job, calibration, version, reason) (demur_calibration_out_of_service) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.calibration }}@{{ $labels.version }} is {{ $labels.reason }}, and abstains on every call."
          description: Calibrate again or activate another version, and move the callers that name this one.

      - alert: DemurSegmentsSuspended
        # One alert for a version, since it may have thousands of segments.
        expr: count by (job, calibration, version) (max by (job, calibration, version, segment) (demur_segment_suspended) == 1)
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.calibration }}@{{ $labels.version }} abstains on {{ $value }} of its segments."
          description: Its page under /ui names them. Calibrate again on fresh data.

      - alert: DemurRefutedAndAnswering
        expr: >-
          max by (job, calibration, version) (demur_calibration_violated) == 1
          unless on (job, calibration, version) demur_calibration_out_of_service
          unless on (job, calibration, version) demur_segment_suspended
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.calibration }}@{{ $labels.version }} still answers, though feedback refuted its promise."
          description: It was made with on_violation set to report. Calibrate again on fresh data.

      - alert: DemurAdaptiveAuditStopped
        expr: max by (job, calibration, version) (demur_adaptive_audit_stopped) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.calibration }}@{{ $labels.version }} is adaptive and its audit is stopped, so it abstains on every call."
          description: Start the audit again, or activate a fixed gate.

      - alert: DemurAdaptiveClosed
        # A closed gate's threshold is NaN, which alone differs from itself. One that is open may answer nothing too.
        expr: >-
          (count by (job, calibration, version) (
          demur_adaptive_threshold != demur_adaptive_threshold
          unless on (job, calibration, version, segment) demur_segment_suspended)
          or (version:demur_answers:ratio30m == 0 and on (job, calibration, version) demur_adaptive_threshold))
          unless on (job, calibration, version) demur_calibration_out_of_service
          unless on (job, calibration, version) demur_adaptive_audit_stopped == 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.calibration }}@{{ $labels.version }}, or a segment of it, has answered nothing for 6 hours."
          description: Only labels can open an adaptive gate, so keep labelling. If they do not, the model may need training anew.

      - alert: DemurAdaptiveNearFloor
        expr: >-
          max by (job, calibration, version) (
          demur_adaptive_balance / demur_adaptive_floor
          unless on (job, calibration, version, segment) demur_segment_suspended) > 0.75
          unless on (job, calibration, version) demur_calibration_out_of_service
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The balance of {{ $labels.calibration }}@{{ $labels.version }} is {{ $value | humanizePercentage }} of the way to its floor."
          description: Even its surest outputs are often wrong, and at the floor it abstains. Look at the model and at the labels.

      # What the two alerts on answer rates compare.
      - record: version:demur_decisions:increase30m
        expr: sum by (job, calibration, version) (increase(demur_gate_decisions_total[30m]))
      - record: version:demur_answers:ratio30m
        expr: >-
          sum by (job, calibration, version) (increase(demur_gate_decisions_total{action="answer"}[30m]))
          / (version:demur_decisions:increase30m >= 100)
      - record: version:demur_answers:calibrated_ratio
        # Not for episodes: each streamed step counts as a decision, and calibrating counts whole ones.
        # Nor for an adaptive gate, whose rate is meant to move.
        expr: >-
          max by (job, calibration, version) (demur_calibrated_answer_rate{kind!="rollouts"})
          unless on (job, calibration, version) demur_adaptive_threshold
      - record: version:demur_calibration_size:max
        expr: max by (job, calibration, version) (demur_calibration_size)
      - record: version:demur_answers:pooled_ratio30m
        expr: >-
          (version:demur_answers:ratio30m * version:demur_decisions:increase30m
          + version:demur_answers:calibrated_ratio * version:demur_calibration_size:max)
          / (version:demur_decisions:increase30m + version:demur_calibration_size:max)
      - record: version:demur_answers:standard_error30m
        # Of the difference between the two rates, were they truly the same.
        expr: >-
          sqrt(version:demur_answers:pooled_ratio30m * (1 - version:demur_answers:pooled_ratio30m)
          * (1 / version:demur_decisions:increase30m + 1 / version:demur_calibration_size:max))

      - alert: DemurAnswerRateHigh
        # Odds, since no multiple of a rate of 90% can be reached: three times the odds are 96.4%.
        expr: >-
          version:demur_answers:ratio30m
          > 3 * version:demur_answers:calibrated_ratio / (1 + 2 * version:demur_answers:calibrated_ratio)
          unless version:demur_answers:ratio30m
          <= version:demur_answers:calibrated_ratio + 3 * version:demur_answers:standard_error30m
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.calibration }}@{{ $labels.version }} answers {{ $value | humanizePercentage }}, far more than when it was calibrated."
          description: Its promise may not hold. Check that callers send what it was calibrated on, and not a confidence in place of a doubt.

      - alert: DemurAnswerRateLow
        expr: >-
          version:demur_answers:ratio30m < 0.75 * version:demur_answers:calibrated_ratio
          unless on (job, calibration, version) demur_calibration_out_of_service
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.calibration }}@{{ $labels.version }} answers {{ $value | humanizePercentage }}, far less than when it was calibrated."
          description: Its inputs may have shifted. Its page under /ui gives the reasons.

      - alert: DemurStoppingEpisodes
        # The low answer rate of a robot's gate. Episodes are fewer than items, so the window is longer.
        expr: >-
          sum by (job, calibration, version) (increase(demur_episodes_stopped_total[2h]))
          / (sum by (job, calibration, version) (increase(demur_episodes_total[2h])) >= 30)
          > 1 - 0.75 * max by (job, calibration, version) (demur_calibrated_answer_rate)
          unless on (job, calibration, version) demur_calibration_out_of_service
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.calibration }}@{{ $labels.version }} stops {{ $value | humanizePercentage }} of the episodes, far more than when it was calibrated."
          description: The policy fails more often, or its signals have shifted. Its page under /ui gives the reasons.

      - alert: DemurLabelsStopped
        expr: >-
          time() - max by (job, calibration) (demur_audit_last_label_timestamp_seconds) > 7 * 86400
          and on (job, calibration) demur_audit_items{state="waiting"} > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.calibration }} has had no label for {{ $value | humanizeDuration }}, and items are waiting."
          description: Without labels, nobody knows whether a promise holds. Label some under /ui/NAME/review.

      - alert: DemurAuditLosingItems
        # A counter appears with its first loss, which increase() does not see. Hence the second part.
        expr: >-
          sum by (job, calibration, cause) (
          (demur_audit_lost_total unless demur_audit_lost_total offset 30m)
          or increase(demur_audit_lost_total[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "The audit of {{ $labels.calibration }} is losing picked items: {{ $labels.cause }}."
          description: They cannot be labelled, and the rest may no longer be a random sample. Check the store, or lower the share.

      # These two wait for longer than their window, so that a few mistakes in passing raise nothing.
      - alert: DemurCalibrationRefusing
        expr: >-
          sum by (job, calibration, route) (rate(demur_calibration_requests_total{status=~"4..", status!~"429|499"}[15m]))
          / sum by (job, calibration, route) (rate(demur_calibration_requests_total[15m])) > 0.5
        for: 20m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.route }} for {{ $labels.calibration }} are refused."
          description: Each reply says why. A 409 means that the request is not like those that it was calibrated on.

      - alert: DemurRefusing
        # For requests that are refused before they name a calibration, as with a wrong key or host.
        expr: >-
          sum by (job) (rate(demur_requests_total{status=~"4..", status!~"429|499", route!~"/health/.*|/metrics"}[15m]))
          / sum by (job) (rate(demur_requests_total{route!~"/health/.*|/metrics"}[15m])) > 0.5
          unless on (job) ALERTS{alertname="DemurCalibrationRefusing"}
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests are refused."
          description: The server's log has their routes and statuses, and each reply says why.

      - alert: DemurStoreDown
        expr: demur_store_up == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot read or write its store."
          description: Scoring goes on with the calibrations in memory, which may be stale.

      - alert: DemurFailing
        expr: >-
          sum by (job) (rate(demur_requests_total{status=~"5..|429"}[5m]))
          / sum by (job) (rate(demur_requests_total{route!~"/health/.*|/metrics"}[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests fail, or find no room."
          description: The server's log has each failure's cause.

      - alert: DemurUnreachable
        # No other rule can fire while nothing is scraped, as with a wrong key.
        expr: up{job="demur"} == 0 or absent(up{job="demur"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot read Demur's metrics.
          description: Check that it runs, and that the job "demur" sends its key.
