package metrics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/dustin/go-humanize/english"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/memphase/memphase/exporter/internal/endpoint"
)

const (
	// maxPoints keeps a request under the 1 MiB that proxies often allow, with the longest labels.
	maxPoints = 800
	// maxTries is low, for the next export has all that a lost one had.
	maxTries = 3
)

// Topics of warnings, beside the statuses of refusals.
const (
	unreachableTopic = "unreachable"
	unservedTopic    = "unserved"
)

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
	// closing is closed before the last export.
	closing   chan struct{}
	closeOnce sync.Once
	// backoff belongs to Export, of which the SDK makes one call at a time.
	backoff endpoint.Backoff

	// mu is never held while a request is sent or waited for, as the tracer's loop takes it.
	mu           sync.Mutex
	sent, failed int64
	// failure is that of the latest request, or nil.
	failure *endpoint.Failure
	// untold are the warnings that the user has yet to hear, and topics those of all there have been.
	untold []warning
	topics map[string]bool
}

type warning struct {
	topic string
	err   error
}

// newPusher turns the SDK's retries off, as they hide the cause of a failure.
func newPusher(flag string) (*pusher, error) {
	target, err := resolve(flag)
	if err != nil {
		return nil, err
	}
	p := &pusher{target: target, closing: make(chan struct{}), topics: make(map[string]bool)}
	p.backoff.Closing = p.closing
	if p.Exporter, err = connect(target); err != nil {
		return nil, fmt.Errorf("set up export to %s: %w", target.URL, err)
	}
	return p, nil
}

func connect(target endpoint.Target) (sdkmetric.Exporter, error) {
	if target.GRPC {
		return otlpmetricgrpc.New(context.Background(),
			otlpmetricgrpc.WithEndpointURL(target.URL),
			otlpmetricgrpc.WithRetry(otlpmetricgrpc.RetryConfig{Enabled: false}),
			otlpmetricgrpc.WithDialOption(endpoint.Metrics.DialOptions()...))
	}
	client, err := endpoint.Metrics.HTTPClient()
	if err != nil {
		return nil, err
	}
	return otlpmetrichttp.New(context.Background(),
		otlpmetrichttp.WithEndpointURL(target.URL),
		otlpmetrichttp.WithRetry(otlpmetrichttp.RetryConfig{Enabled: false}),
		otlpmetrichttp.WithHTTPClient(client))
}

// reader starts the periodic exports.
func (p *pusher) reader() sdkmetric.Reader {
	// If one is due just as Close is called, the SDK would log that it failed or was cancelled.
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		if _, ours := errors.AsType[*endpoint.Failure](err); !ours && !errors.Is(err, context.Canceled) {
			log.Print(err)
		}
	}))
	return sdkmetric.NewPeriodicReader(p, sdkmetric.WithMaxExportBatchSize(maxPoints))
}

// Export keeps trying a back end that has no metrics service, for it may get one, but not at the end.
func (p *pusher) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	if p.isClosing() && p.unserved(p.lastFailure()) {
		return nil
	}
	failure := p.push(ctx, metrics)
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil // Shutdown has cut a periodic export short, and makes one of its own.
	}
	p.settle(failure)
	if p.isClosing() && failure != nil && failure.Kind == endpoint.Temporary {
		return failure // Shutdown hands it to finish.
	}
	return nil
}

// Shutdown does not wait, as gRPC would for a DNS query that is under way. The last export is over by now.
func (p *pusher) Shutdown(context.Context) error {
	go func() { _ = p.Exporter.Shutdown(context.Background()) }()
	return nil
}

// push sends the points, in halves if they are too many for the back end, until some are not delivered.
func (p *pusher) push(ctx context.Context, metrics *metricdata.ResourceMetrics) *endpoint.Failure {
	failure := p.send(ctx, metrics)
	if failure == nil || failure.Kind != endpoint.TooLarge {
		return failure
	}
	points := countPoints(metrics)
	if points < 2 {
		return failure
	}
	first := p.push(ctx, slicePoints(metrics, 0, points/2))
	if first != nil && first.Kind != endpoint.Partial {
		return first
	}
	return cmp.Or(p.push(ctx, slicePoints(metrics, points/2, points)), first)
}

// send makes a request, and repeats it while the failure is temporary and ctx has time left.
// During a long wait that the back end has asked for, it fails with no request.
func (p *pusher) send(ctx context.Context, metrics *metricdata.ResourceMetrics) *endpoint.Failure {
	for try := range maxTries {
		if !p.backoff.Wait(ctx) {
			break
		}
		if try > 0 {
			p.settle(p.lastFailure())
		}
		failure := endpoint.Metrics.Explain(p.Exporter.Export(ctx, metrics))
		if failure != nil && errors.Is(ctx.Err(), context.Canceled) {
			return failure
		}
		p.backoff.Note(failure)
		p.mu.Lock()
		p.failure = failure
		p.mu.Unlock()
		if failure == nil || failure.Kind != endpoint.Temporary {
			return failure
		}
	}
	return cmp.Or(p.lastFailure(), endpoint.Metrics.Explain(context.DeadlineExceeded))
}

func (p *pusher) lastFailure() *endpoint.Failure {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

func (p *pusher) isClosing() bool {
	select {
	case <-p.closing:
		return true
	default:
		return false
	}
}

// unserved reports whether a failure says that the back end takes spans alone, as Jaeger does.
func (p *pusher) unserved(failure *endpoint.Failure) bool {
	return failure != nil && failure.Kind == endpoint.NoService && !p.target.Dedicated
}

// settle counts the outcome of a request, and prepares a warning if the outcome is new.
func (p *pusher) settle(failure *endpoint.Failure) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case failure == nil:
		p.sent++
		return
	case failure.Kind == endpoint.Partial && failure.Rejected == 0:
		p.sent++
	case !p.unserved(failure):
		p.failed++
	}
	if w := p.describe(failure); !p.topics[w.topic] {
		p.topics[w.topic] = true
		p.untold = append(p.untold, w)
	}
}

func (p *pusher) describe(failure *endpoint.Failure) warning {
	url := p.target.URL
	switch {
	case p.unserved(failure):
		return warning{unservedTopic, fmt.Errorf("%s takes no metrics, which does not affect spans; OTEL_METRICS_EXPORTER=none stops trying", url)}
	case failure.Kind == endpoint.Temporary:
		return warning{unreachableTopic, fmt.Errorf("cannot send metrics to %s: %w; still trying", url, failure)}
	case failure.Kind != endpoint.Partial:
		return warning{failure.Status, fmt.Errorf("cannot send metrics to %s: %w", url, failure)}
	case failure.Rejected > 0:
		return warning{failure.Status, fmt.Errorf("%s rejected %s of metrics: %w", url, english.Plural(failure.Rejected, "point", ""), failure)}
	}
	return warning{failure.Status, fmt.Errorf("%s accepts metrics, but warns: %w", url, failure)}
}

// takeWarnings returns what the user has yet to hear.
func (p *pusher) takeWarnings() (untold []warning) {
	p.mu.Lock()
	defer p.mu.Unlock()
	untold, p.untold = p.untold, nil
	return untold
}

func (p *pusher) samples() []sample {
	p.mu.Lock()
	defer p.mu.Unlock()
	return []sample{{outcome(exportCount, "sent"), float64(p.sent)}, {outcome(exportCount, "failed"), float64(p.failed)}}
}

// finish calls shutdown, which makes the last export. It returns an error if the back
// end could not be reached for that, or else what the user has yet to hear of refusals.
func (p *pusher) finish(shutdown func() error) error {
	p.closeOnce.Do(func() { close(p.closing) })
	failure := endpoint.Metrics.Explain(shutdown())

	p.mu.Lock()
	defer p.mu.Unlock()
	if failure != nil && failure.Kind == endpoint.Temporary && !p.unserved(p.failure) {
		return fmt.Errorf("cannot send metrics to %s: %w", p.target.URL, failure)
	}
	for _, w := range slices.Backward(p.untold) {
		if w.topic != unservedTopic && w.topic != unreachableTopic {
			return w.err
		}
	}
	return nil
}
