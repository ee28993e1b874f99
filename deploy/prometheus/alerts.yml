# Alert rules for memphase. docs/telemetry.md lists them and the metrics.
groups:
  - name: memphase-jobs
    rules:
      # A finding outlives its process by five minutes, so this fires even if the leak kills the job at once.
      # Confidence is dropped from the labels, or its rise would start the alert anew.
      - alert: MemphaseLeak
        expr: |
          sum without (memphase_finding_confidence, memphase_finding_kind, memphase_finding_severity) (
            memphase_findings{memphase_finding_kind=~"leak|waiting-for-gc", memphase_finding_severity="problem", memphase_finding_confidence!="low"}
          ) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.memphase_job }}{{ with $labels.memphase_rank }}, rank {{ . }},{{ end }} leaks
            {{ $labels.memphase_layer }} memory{{ with $labels.memphase_phase }} in {{ . }}{{ end }}
          description: For the line and what to try, run memphase report on the job's recording on {{ $labels.host_name }}.

      - alert: MemphaseExhaustionSoon
        expr: memphase_exhaustion_time_seconds < 3600
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.memphase_job }}{{ with $labels.memphase_rank }}, rank {{ . }},{{ end }} runs out of
            {{ $labels.memphase_limit }} memory in {{ $value | humanizeDuration }}
          description: Save a checkpoint. memphase_leak_rate_bytes_per_second shows who leaks on {{ $labels.host_name }}.

  - name: memphase-health
    rules:
      # A lost interval blurs time, and leaves the bytes right.
      - alert: MemphaseLosingData
        expr: increase(memphase_losses_total{memphase_loss!="intervals"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: memphase on {{ $labels.host_name }} is losing {{ $labels.memphase_loss }}
          description: Its findings are less sure. memphase report says which processes are affected.

      - alert: MemphaseRecordingIncomplete
        expr: memphase_recordings_incomplete > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: memphase on {{ $labels.host_name }} cannot record all that it traces
          description: Look at its log, at the free space of its folder, and at --max-disk.

      - alert: MemphaseSpanExportFailing
        expr: |
          sum without (memphase_outcome) (increase(memphase_spans_total{memphase_outcome="dropped"}[5m])) > 0
          or
          (memphase_spans_queued > 0 and ignoring (memphase_outcome) increase(memphase_spans_total{memphase_outcome="sent"}[5m]) == 0)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: memphase on {{ $labels.host_name }} cannot deliver its spans
          description: Once the back end is up, memphase report --format otlp sends what is missing.

      - alert: MemphaseMetricExportFailing
        expr: sum without (memphase_outcome) (increase(memphase_metric_exports_total{memphase_outcome="failed"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: memphase on {{ $labels.host_name }} cannot deliver its metrics over OTLP
          description: Its log gives the cause.

      - alert: MemphaseStalled
        expr: increase(memphase_self_updates_total[5m]) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: memphase on {{ $labels.host_name }} answers, but has stopped tracing
          description: Its figures are old. Restart it; the jobs are not affected.

      # Change the job if your scrape configuration has another name for it.
      - alert: MemphaseDown
        expr: up{job="memphase"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: memphase at {{ $labels.instance }} does not answer
          description: See that it runs, and that --metrics-listen names an address which Prometheus can reach.
