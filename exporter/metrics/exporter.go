// Package metrics shows the jobs of a node as OpenTelemetry metrics: over OTLP,
// and on an endpoint for Prometheus.
//
// Update turns analyses into a snapshot of plain numbers. The SDK's readers look
// at the latest snapshot from goroutines of their own.
package metrics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/internal/endpoint"
	"github.com/memphase/memphase/record"
)

// Config sets up an Exporter. All else comes from the OTEL_* variables.
type Config struct {
	// Endpoint is the value of --otlp-endpoint. If it is empty, the environment decides.
	Endpoint string
	// Listen is the value of --metrics-listen. If it is empty, nothing listens.
	Listen string
	// Host names the node. The default is the kernel's name for it.
	Host    string
	Version string
	// Warn, if set, hears of each kind of trouble once, from within Update.
	Warn func(error)
}

// Own is what memphase knows of its own work.
type Own struct {
	// These three are totals since memphase started, ended jobs included.
	SpansSent, SpansThinned, SpansDropped int64

	SpansQueued          int64
	RecordingBytes       int64
	IncompleteRecordings int
}

// Configured reports whether the user asked for metrics, with the values of
// --otlp-endpoint and --metrics-listen, or in the environment.
func Configured(endpoint, listen string) bool {
	return listen != "" || pushes(endpoint)
}

// Check returns what is wrong with those settings. It uses no network.
func Check(flag, listen string) error {
	if pushes(flag) {
		if _, err := resolve(flag); err != nil {
			return err
		}
	}
	if listen == "" {
		return nil
	}
	_, err := parseListen(listen)
	return cmp.Or(err, endpoint.CheckResource())
}

// An Exporter serves all the jobs of one memphase. It is not safe for concurrent use.
type Exporter struct {
	provider *sdkmetric.MeterProvider
	// pusher and server are nil unless they were asked for.
	pusher *pusher
	server *server
	warn   func(error)
	now    func() time.Time

	findings findingStore
	losses   lossCounter
	usage    usageCache
	latest   atomic.Pointer[snapshot]
}

// A snapshot is never changed once it is stored.
type snapshot struct {
	// tables come in the order in which they get room.
	tables  []*table
	losses  map[record.Loss]int64
	own     Own
	updates int64
}

// New returns an Exporter, which must be closed. It does not wait for the back end.
func New(config Config) (*Exporter, error) {
	if err := Check(config.Endpoint, config.Listen); err != nil {
		return nil, err
	}
	if config.Host == "" {
		config.Host, _ = os.Hostname() // It cannot fail on Linux.
	}
	e := &Exporter{warn: config.Warn, now: time.Now, losses: newLossCounter()}
	e.latest.Store(&snapshot{losses: maps.Clone(e.losses.totals)})

	// The SDK's own limit would merge series silently. Ours counts what it leaves out.
	options := []sdkmetric.Option{sdkmetric.WithResource(describe(config)), sdkmetric.WithCardinalityLimit(0)}
	var err error
	if config.Listen != "" {
		if e.server, err = listen(config.Listen); err != nil {
			return nil, err
		}
		options = append(options, sdkmetric.WithReader(e.server.reader))
	}
	if pushes(config.Endpoint) {
		if e.pusher, err = newPusher(config.Endpoint); err != nil {
			return nil, errors.Join(err, e.server.close())
		}
		options = append(options, sdkmetric.WithReader(e.pusher.reader()))
	}
	e.provider = sdkmetric.NewMeterProvider(options...)
	if err := register(e.provider, config, e.collect); err != nil {
		return nil, errors.Join(fmt.Errorf("set up metrics: %w", err), e.Close(context.Background()))
	}
	if e.server != nil {
		go e.server.serve()
	}
	return e, nil
}

// describe returns the resource, which is memphase. Jobs are told apart by labels.
func describe(config Config) *resource.Resource {
	attrs := []attribute.KeyValue{
		semconv.ServiceName("memphase"),
		semconv.ServiceVersion(label(config.Version)),
		semconv.ServiceInstanceID(fmt.Sprintf("%s-%d", label(config.Host), os.Getpid())),
		semconv.HostName(label(config.Host)),
	}
	// The last value of a key wins.
	return resource.NewWithAttributes(semconv.SchemaURL, append(attrs, resource.Environment().Attributes()...)...)
}

// Address returns the host and port on which Prometheus is served, or "".
func (e *Exporter) Address() string {
	if e.server == nil {
		return ""
	}
	return e.server.listener.Addr().String()
}

// Update takes a snapshot of all the jobs there are, and is to be called even
// if there are none. It does not wait for the network, and keeps no part of analyses.
func (e *Exporter) Update(analyses []*diagnose.Analysis, own Own) {
	now := e.now()
	e.losses.update(analyses)
	e.findings.update(analyses, now)
	e.usage.update(analyses, now)
	findings, leaks := e.findings.tables(now)
	e.latest.Store(&snapshot{
		tables: []*table{findings, exhaustions(analyses), leaks, e.usage.layers, e.usage.phases},
		losses: maps.Clone(e.losses.totals), own: own, updates: e.latest.Load().updates + 1,
	})

	if e.pusher != nil && e.warn != nil {
		for _, w := range e.pusher.takeWarnings() {
			e.warn(w.err)
		}
	}
}

// collect returns all that a reader is to see.
func (e *Exporter) collect() []sample {
	s := e.latest.Load()
	samples, omitted := admit(s.tables)
	samples = append(samples, sample{series{instrument: omittedSeries}, float64(omitted)})
	samples = append(samples, s.aboutSelf()...)
	if e.pusher != nil {
		samples = append(samples, e.pusher.samples()...)
	}
	return samples
}

// Close stops listening, and sends the last snapshot. It gives up when ctx ends,
// or after a few seconds.
func (e *Exporter) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, endpoint.Metrics.CloseTimeout())
	defer cancel()
	closeErr := e.server.close()
	if e.pusher == nil {
		_ = e.provider.Shutdown(ctx) // There is nothing to flush.
		return closeErr
	}
	return errors.Join(closeErr, e.pusher.finish(func() error { return e.provider.Shutdown(ctx) }))
}
