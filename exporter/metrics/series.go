package metrics

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/internal/endpoint"
	"github.com/memphase/memphase/record"
)

// A subject is the processes that share their series: a rank, all the workers
// of a rank, or all that a role has with no rank. PIDs come and go too fast to be labels.
type subject struct {
	job, role, rank string
	workers         bool
}

func subjectOf(job *record.Job, p *record.Process) subject {
	s := subject{job: label(cmp.Or(p.Identity.Job, job.Name)), role: label(p.Identity.Role), workers: p.Identity.Worker}
	if p.Rank != record.NoRank {
		s.rank = strconv.Itoa(p.Rank)
	}
	return s
}

// A series is an instrument and its labels, of which the empty ones are left out.
type series struct {
	*instrument
	subject
	pool
	phase                      string
	kind, severity, confidence string
	// key and text are one more label, that only this instrument has.
	key  attribute.Key
	text string
}

// of returns another instrument's series with the same labels.
func (s series) of(i *instrument) series {
	s.instrument = i
	return s
}

// A pool is the labels of a record.Pool.
type pool struct {
	layer, device, gpu string
}

func poolOf(p diagnose.AnalyzedProcess, of record.Pool) pool {
	labels := pool{layer: string(of.Layer), gpu: label(p.Observed.GPUOf(of))}
	if of.Device != record.NoDevice {
		labels.device = strconv.Itoa(of.Device)
	}
	return labels
}

// The keys of labels that only some instruments have.
const (
	jobNameKey attribute.Key = "memphase.job.name"
	limitKey   attribute.Key = "memphase.limit"
	lossKey    attribute.Key = "memphase.loss"
	outcomeKey attribute.Key = "memphase.outcome"
)

func (s *series) attributes(host attribute.KeyValue) attribute.Set {
	attrs := append(make([]attribute.KeyValue, 0, 12), host)
	add := func(key attribute.Key, value string) {
		if value != "" {
			attrs = append(attrs, key.String(value))
		}
	}
	add("memphase.job", s.job)
	add("memphase.role", s.role)
	add("memphase.layer", s.layer)
	add("memphase.device", s.device)
	add("memphase.gpu.uuid", s.gpu)
	add("memphase.phase", s.phase)
	add("memphase.finding.kind", s.kind)
	add("memphase.finding.severity", s.severity)
	add("memphase.finding.confidence", s.confidence)
	add(s.key, s.text)
	// These have the types that they have in spans.
	if rank, err := strconv.Atoi(s.rank); err == nil {
		attrs = append(attrs, attribute.Int("memphase.rank", rank))
	}
	if s.workers {
		attrs = append(attrs, attribute.Bool("memphase.worker", true))
	}
	return attribute.NewSet(attrs...)
}

// A sample is the value of a series.
type sample struct {
	series
	value float64
}

const maxLabel = 200

// label makes a name from a job fit to be a label's value: one line of valid
// UTF-8, of a bounded length. Long names that differ only at the end stay apart.
func label(name string) string {
	text := endpoint.OneLine(name[:min(len(name), maxLabel+1)])
	if len(text) <= maxLabel {
		return text
	}
	tail := fmt.Sprintf("...%08x", crc32.ChecksumIEEE([]byte(name)))
	return strings.ToValidUTF8(text[:maxLabel-len(tail)], "") + tail
}
