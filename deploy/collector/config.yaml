# An OpenTelemetry Collector that takes OTLP from every node, forwards the traces
# and shows the metrics to Prometheus. docs/telemetry.md says how to run it.
#
#   TRACES_ENDPOINT  the back end's OTLP/HTTP URL, such as http://jaeger:4318
#   LISTEN_HOST      an address that the nodes and Prometheus can reach; loopback by default

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:4318

processors:
  # Over the limit it refuses, and memphase tries again.
  memory_limiter:
    check_interval: 1s
    limit_mib: 2048
    spike_limit_mib: 512

exporters:
  otlp_http:
    endpoint: ${env:TRACES_ENDPOINT}
    # Batches are made in the queue. A batch processor would acknowledge spans
    # that a full queue then drops, and memphase would take them for delivered.
    sending_queue:
      sizer: bytes
      queue_size: 536870912
      batch:
        flush_timeout: 1s
        min_size: 1048576
        # Under the 4 MiB that a gRPC server further on takes by default.
        max_size: 3145728
    retry_on_failure:
      # Never give up: the queue fills instead, and the nodes keep the rest.
      max_elapsed_time: 0s
  prometheus:
    endpoint: ${env:LISTEN_HOST:-127.0.0.1}:8889
    # Drop the series of a job that has ended.
    metric_expiration: 3m

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus]
