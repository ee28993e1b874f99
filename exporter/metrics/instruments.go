package metrics

import (
	"context"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
)

// An instrument describes a metric. Prometheus's name for it follows from the name and the unit.
type instrument struct {
	name, unit, description string
	counter                 bool
}

// instruments lists all that gauge and counter have made.
var instruments []*instrument

var (
	findingCount   = gauge("memphase.findings", "{finding}", "Findings that stand, or stood when their process ended a few minutes ago.")
	leakRate       = gauge("memphase.leak.rate", "By/s", "How fast leaks grow, at the pace of the steps since they began.")
	leakPerStep    = gauge("memphase.leak.per_step", "By", "By how much leaks grow in a step.")
	leakSize       = gauge("memphase.leak.size", "By", "What leaks have piled up.")
	exhaustionTime = gauge("memphase.exhaustion.time", "s", "Time until all the leaks into a GPU or a cgroup have filled it.")
	exhaustionRoom = gauge("memphase.exhaustion.room", "By", "What leaks can still take of a GPU or a cgroup.")

	processCount  = gauge("memphase.processes", "{process}", "Processes that are being traced.")
	stepCount     = counter("memphase.steps", "{step}", "Complete steps that were seen.")
	resident      = gauge("memphase.resident", "By", "Resident memory after the last step, as the kernel counts it.")
	layerLive     = gauge("memphase.layer.live", "By", "Memory in a layer after the last step.")
	layerPeak     = gauge("memphase.layer.peak", "By", "The highest level of a layer so far.")
	phaseLive     = gauge("memphase.phase.live", "By", "Memory in a layer when a phase last ended.")
	phasePeak     = gauge("memphase.phase.peak", "By", "The highest level of a layer in a phase so far.")
	phaseRetained = gauge("memphase.phase.retained", "By", "Growth since the first step of the memory born in a phase.")

	selfCPU              = counter("memphase.self.cpu", "s", "CPU time of memphase itself, without its probes.")
	selfResident         = gauge("memphase.self.resident", "By", "Resident memory of memphase itself, without its kernel tables.")
	selfUpdates          = counter("memphase.self.updates", "{update}", "Turns of memphase's live loop.")
	lossCount            = counter("memphase.losses", "{loss}", "What the tracer could not keep.")
	spanCount            = counter("memphase.spans", "{span}", "Spans that were sent, thinned out or dropped.")
	queuedSpans          = gauge("memphase.spans.queued", "{span}", "Spans that wait for the back end.")
	exportCount          = counter("memphase.metric.exports", "{request}", "OTLP requests with metrics that were sent or failed.")
	recordingSize        = gauge("memphase.recordings.size", "By", "Disk space that recordings take.")
	incompleteRecordings = gauge("memphase.recordings.incomplete", "{recording}", "Recordings that lack some of what was traced.")
	omittedSeries        = gauge("memphase.series.omitted", "{series}", "Series that were left out to bound their number.")
)

func gauge(name, unit, description string) *instrument {
	i := &instrument{name: name, unit: unit, description: description}
	instruments = append(instruments, i)
	return i
}

func counter(name, unit, description string) *instrument {
	i := gauge(name, unit, description)
	i.counter = true
	return i
}

// register makes each collection observe what collect returns. The SDK forgets
// a series that is no longer observed.
func register(provider metric.MeterProvider, config Config, collect func() []sample) error {
	meter := provider.Meter("github.com/memphase/memphase", metric.WithInstrumentationVersion(label(config.Version)))
	made := make(map[*instrument]metric.Float64Observable)
	var all []metric.Observable
	for _, i := range instruments {
		var err error
		unit, description := metric.WithUnit(i.unit), metric.WithDescription(i.description)
		if i.counter {
			made[i], err = meter.Float64ObservableCounter(i.name, unit, description)
		} else {
			made[i], err = meter.Float64ObservableGauge(i.name, unit, description)
		}
		if err != nil {
			return err
		}
		all = append(all, made[i])
	}

	// Prometheus keeps the resource apart, so each series names the host.
	host := semconv.HostName(label(config.Host))
	_, err := meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		for _, s := range collect() {
			observer.ObserveFloat64(made[s.instrument], s.value, metric.WithAttributeSet(s.attributes(host)))
		}
		return nil
	}, all...)
	return err
}
