package otlp

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"

	"github.com/memphase/memphase/exporter/internal/endpoint"
)

// Configured reports whether the user asked for spans, with flag, which is the
// value of --otlp-endpoint, or in the environment.
func Configured(flag string) bool {
	return endpoint.Traces.Configured(flag)
}

// CheckEndpoint returns what is wrong with the value of --otlp-endpoint, which
// may be empty, or with the settings in the environment. It uses no network.
func CheckEndpoint(flag string) error {
	_, err := resolve(flag)
	return err
}

// A target is where spans go.
type target struct {
	url  string
	grpc bool
}

func resolve(flag string) (target, error) {
	t, err := endpoint.Traces.Resolve(flag)
	return target{t.URL, t.GRPC}, err
}

// connect returns a client that has not used the network yet. The SDK reads
// headers, TLS, compression and timeout from the environment. Its retries are
// off, as they hide the cause of a failure and then drop the spans.
func (t target) connect() (*otlptrace.Exporter, error) {
	if !t.grpc {
		return otlptracehttp.New(context.Background(),
			otlptracehttp.WithEndpointURL(t.url),
			otlptracehttp.WithRetry(otlptracehttp.RetryConfig{Enabled: false}))
	}
	return otlptracegrpc.New(context.Background(),
		otlptracegrpc.WithEndpointURL(t.url),
		otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig{Enabled: false}),
		otlptracegrpc.WithDialOption(endpoint.Reconnect()))
}

// closeTimeout is how long Close waits for a back end that takes nothing.
func closeTimeout() time.Duration {
	return endpoint.Traces.CloseTimeout()
}
