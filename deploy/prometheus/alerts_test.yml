# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a leak alerts while its confidence rises, and a doubtful or withdrawn one does not
    interval: 1m
    input_series:
      - series: memphase_findings{host_name="n1", memphase_job="a", memphase_rank="3", memphase_phase="train/backward", memphase_layer="heap", memphase_finding_kind="leak", memphase_finding_severity="problem", memphase_finding_confidence="medium"}
        values: 1 1 stale
      - series: memphase_findings{host_name="n1", memphase_job="a", memphase_rank="3", memphase_phase="train/backward", memphase_layer="heap", memphase_finding_kind="waiting-for-gc", memphase_finding_severity="problem", memphase_finding_confidence="high"}
        values: _ _ 1 1 1 stale
      - series: memphase_findings{host_name="n1", memphase_job="doubtful", memphase_layer="heap", memphase_finding_kind="leak", memphase_finding_severity="problem", memphase_finding_confidence="low"}
        values: 1x10
      - series: memphase_findings{host_name="n1", memphase_job="withdrawn", memphase_layer="heap", memphase_finding_kind="leak", memphase_finding_severity="problem", memphase_finding_confidence="high"}
        values: 1 1 stale
    alert_rule_test:
      - alertname: MemphaseLeak
        eval_time: 1m
        exp_alerts: []
      - alertname: MemphaseLeak
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, host_name: n1, memphase_job: a, memphase_rank: "3", memphase_phase: train/backward, memphase_layer: heap}
            exp_annotations:
              summary: a, rank 3, leaks heap memory in train/backward
              description: For the line and what to try, run memphase report on the job's recording on n1.
      - alertname: MemphaseLeak
        eval_time: 6m
        exp_alerts: []

  - name: a leak with no rank and no phase
    interval: 1m
    input_series:
      - series: memphase_findings{host_name="n1", memphase_job="a", memphase_layer="heap", memphase_finding_kind="leak", memphase_finding_severity="problem", memphase_finding_confidence="high"}
        values: 1x5
    alert_rule_test:
      - alertname: MemphaseLeak
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, host_name: n1, memphase_job: a, memphase_layer: heap}
            exp_annotations:
              summary: a leaks heap memory
              description: For the line and what to try, run memphase report on the job's recording on n1.

  - name: exhaustion within the hour
    interval: 1m
    input_series:
      - series: memphase_exhaustion_time_seconds{host_name="n1", memphase_job="a", memphase_rank="3", memphase_limit="gpu"}
        values: 3720-60x20
    alert_rule_test:
      - alertname: MemphaseExhaustionSoon
        eval_time: 3m
        exp_alerts: []
      - alertname: MemphaseExhaustionSoon
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, host_name: n1, memphase_job: a, memphase_rank: "3", memphase_limit: gpu}
            exp_annotations:
              summary: a, rank 3, runs out of gpu memory in 58m 0s
              description: Save a checkpoint. memphase_leak_rate_bytes_per_second shows who leaks on n1.

  - name: losses alert while they are new, but for lost intervals
    interval: 1m
    input_series:
      - series: memphase_losses_total{host_name="n1", memphase_loss="events"}
        values: 0x4 7x20
      - series: memphase_losses_total{host_name="n1", memphase_loss="intervals"}
        values: 0+9x25
    alert_rule_test:
      - alertname: MemphaseLosingData
        eval_time: 4m
        exp_alerts: []
      - alertname: MemphaseLosingData
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, host_name: n1, memphase_loss: events}
            exp_annotations:
              summary: memphase on n1 is losing events
              description: Its findings are less sure. memphase report says which processes are affected.
      - alertname: MemphaseLosingData
        eval_time: 20m
        exp_alerts: []

  - name: an incomplete recording
    interval: 1m
    input_series:
      - series: memphase_recordings_incomplete{host_name="n1"}
        values: 0x9 1x10
    alert_rule_test:
      - alertname: MemphaseRecordingIncomplete
        eval_time: 12m
        exp_alerts: []
      - alertname: MemphaseRecordingIncomplete
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, host_name: n1}
            exp_annotations:
              summary: memphase on n1 cannot record all that it traces
              description: Look at its log, at the free space of its folder, and at --max-disk.

  - name: spans that are stuck or dropped, but not a busy or an idle node
    interval: 1m
    input_series:
      - series: memphase_spans_total{host_name="stuck", memphase_outcome="sent"}
        values: 50x20
      - series: memphase_spans_total{host_name="stuck", memphase_outcome="dropped"}
        values: 0x20
      - series: memphase_spans_queued{host_name="stuck"}
        values: 10+10x20
      - series: memphase_spans_total{host_name="dropping", memphase_outcome="sent"}
        values: 0+50x20
      - series: memphase_spans_total{host_name="dropping", memphase_outcome="dropped"}
        values: 0+5x20
      - series: memphase_spans_queued{host_name="dropping"}
        values: 0x20
      - series: memphase_spans_total{host_name="busy", memphase_outcome="sent"}
        values: 0+50x20
      - series: memphase_spans_total{host_name="busy", memphase_outcome="dropped"}
        values: 0x20
      - series: memphase_spans_queued{host_name="busy"}
        values: 30x20
      - series: memphase_spans_total{host_name="idle", memphase_outcome="sent"}
        values: 50x20
      - series: memphase_spans_total{host_name="idle", memphase_outcome="dropped"}
        values: 0x20
      - series: memphase_spans_queued{host_name="idle"}
        values: 0x20
    alert_rule_test:
      - alertname: MemphaseSpanExportFailing
        eval_time: 9m
        exp_alerts: []
      - alertname: MemphaseSpanExportFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, host_name: stuck}
            exp_annotations:
              summary: memphase on stuck cannot deliver its spans
              description: Once the back end is up, memphase report --format otlp sends what is missing.
          - exp_labels: {severity: warning, host_name: dropping}
            exp_annotations:
              summary: memphase on dropping cannot deliver its spans
              description: Once the back end is up, memphase report --format otlp sends what is missing.

  - name: metric exports that keep failing, but not one failure
    interval: 1m
    input_series:
      - series: memphase_metric_exports_total{host_name="n1", memphase_outcome="failed"}
        values: 0+1x20
      - series: memphase_metric_exports_total{host_name="n2", memphase_outcome="failed"}
        values: 0 1x20
      - series: memphase_metric_exports_total{host_name="n2", memphase_outcome="sent"}
        values: 0+1x20
    alert_rule_test:
      - alertname: MemphaseMetricExportFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, host_name: n1}
            exp_annotations:
              summary: memphase on n1 cannot deliver its metrics over OTLP
              description: Its log gives the cause.

  - name: a live loop that has stopped
    interval: 1m
    input_series:
      - series: memphase_self_updates_total{host_name="n1"}
        values: 0+120x10 1200x20
    alert_rule_test:
      - alertname: MemphaseStalled
        eval_time: 14m
        exp_alerts: []
      - alertname: MemphaseStalled
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, host_name: n1}
            exp_annotations:
              summary: memphase on n1 answers, but has stopped tracing
              description: Its figures are old. Restart it; the jobs are not affected.

  - name: a memphase that is down, but not a restart or another exporter
    interval: 1m
    input_series:
      - series: up{job="memphase", instance="n1:9464"}
        values: 1 0x10
      - series: up{job="memphase", instance="n2:9464"}
        values: 1x5 0 0 1x5
      - series: up{job="node", instance="n1:9100"}
        values: 0x10
    alert_rule_test:
      - alertname: MemphaseDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: memphase, instance: "n1:9464"}
            exp_annotations:
              summary: memphase at n1:9464 does not answer
              description: See that it runs, and that --metrics-listen names an address which Prometheus can reach.
