package metrics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/memphase/memphase/exporter/internal/endpoint"
)

// maxPoints keeps a request under the 1 MiB that proxies often allow, with the longest labels.
const maxPoints = 800

// pushes lets OTEL_METRICS_EXPORTER=none beat the flag, which may be given for the spans alone.
func pushes(flag string) bool {
	return endpoint.Metrics.Configured(flag) && !endpoint.Metrics.Declined()
}

func resolve(flag string) (endpoint.Target, error) {
	// The SDK would log a mistake in these, and go on.
	for _, name := range []string{"OTEL_METRIC_EXPORT_INTERVAL", "OTEL_METRIC_EXPORT_TIMEOUT"} {
		value := os.Getenv(name)
		if ms, err := strconv.ParseInt(value, 10, 32); value != "" && (err != nil || ms <= 0) {
			return endpoint.Target{}, fmt.Errorf("%s: %q is not a number of milliseconds, such as 15000", name, value)
		}
	}
	return endpoint.Metrics.Resolve(flag)
}

// A pusher is the SDK's OTLP exporter, but keeps its errors, which the SDK would log at every export.
type pusher struct {
	sdkmetric.Exporter
	target endpoint.Target

	mu           sync.Mutex
	sent, failed int64
	// failure is the cause of the latest one.
	failure error
	// unserved is set while the back end takes spans alone, as Jaeger does. That is no failure.
	unserved bool
	closing  bool

	toldFailure, toldUnserved bool
}

// newPusher turns retries off, for the next export has all that a lost one had.
func newPusher(flag string) (*pusher, error) {
	target, err := resolve(flag)
	if err != nil {
		return nil, err
	}
	p := &pusher{target: target}
	if target.GRPC {
		p.Exporter, err = otlpmetricgrpc.New(context.Background(),
			otlpmetricgrpc.WithEndpointURL(target.URL),
			otlpmetricgrpc.WithRetry(otlpmetricgrpc.RetryConfig{Enabled: false}),
			otlpmetricgrpc.WithDialOption(endpoint.Reconnect()))
	} else {
		p.Exporter, err = otlpmetrichttp.New(context.Background(),
			otlpmetrichttp.WithEndpointURL(target.URL),
			otlpmetrichttp.WithRetry(otlpmetrichttp.RetryConfig{Enabled: false}))
	}
	if err != nil {
		return nil, fmt.Errorf("set up export to %s: %w", target.URL, err)
	}
	return p, nil
}

// reader starts the periodic exports.
func (p *pusher) reader() sdkmetric.Reader {
	// If one is due just as Close is called, the SDK would log that it was cancelled.
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		if !errors.Is(err, context.Canceled) {
			log.Print(err)
		}
	}))
	return sdkmetric.NewPeriodicReader(p, sdkmetric.WithMaxExportBatchSize(maxPoints))
}

// Export keeps trying a back end that has no metrics service, for it may get one, but not at the end.
func (p *pusher) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	p.mu.Lock()
	pointless := p.closing && p.unserved
	p.mu.Unlock()
	if pointless {
		return nil
	}
	err := p.Exporter.Export(ctx, metrics)

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil:
		p.sent, p.unserved = p.sent+1, false
	case noService(err) && !p.target.Dedicated:
		p.unserved = true
	case errors.Is(ctx.Err(), context.Canceled):
		// Shutdown has cut a periodic export short, and makes one of its own.
	default:
		p.failed, p.failure, p.unserved = p.failed+1, endpoint.Cause(err), false
	}
	return nil
}

// noService has to read the message, as the SDK has no type for an HTTP status.
func noService(err error) bool {
	return status.Code(err) == codes.Unimplemented || strings.HasPrefix(endpoint.Cause(err).Error(), "404 ")
}

// news returns what the user has yet to hear, or nil.
func (p *pusher) news() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.unserved && !p.toldUnserved:
		p.toldUnserved = true
		return fmt.Errorf("%s takes no metrics, which does not affect spans; OTEL_METRICS_EXPORTER=none stops trying", p.target.URL)
	case p.failure != nil && !p.toldFailure:
		p.toldFailure = true
		return fmt.Errorf("cannot send metrics to %s: %w; still trying", p.target.URL, p.failure)
	}
	return nil
}

func (p *pusher) samples() []sample {
	p.mu.Lock()
	defer p.mu.Unlock()
	return []sample{{outcome(exportCount, "sent"), float64(p.sent)}, {outcome(exportCount, "failed"), float64(p.failed)}}
}

// finish calls shutdown, which makes the last export, and says if that failed.
func (p *pusher) finish(shutdown func() error) error {
	p.mu.Lock()
	p.closing, p.failure = true, nil
	p.mu.Unlock()
	err := shutdown()
	if err != nil {
		err = endpoint.Cause(err)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if err = cmp.Or(p.failure, err); err == nil || p.unserved {
		return nil
	}
	return fmt.Errorf("cannot send metrics to %s: %w", p.target.URL, err)
}
