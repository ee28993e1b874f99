package otlp

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/internal/endpoint"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/record"
)

func TestOutage(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		r := newRig(t, otlptest.Start(t, protocol))
		r.receiver.SetMode(otlptest.Unavailable)
		for n := 1; n <= 3; n++ {
			r.after(blockPeriod, report(steps(1, n)))
			r.until(func() bool { return r.receiver.Requests() >= n })
		}
		equal(t, "marks", r.Sent(), nil)

		r.receiver.SetMode(otlptest.Accept)
		spans, _ := r.finish(report(steps(1, 4)))
		equal(t, "steps", numbers(spans.Named("step")), []int64{1, 2, 3, 4})
		equal(t, "warnings", len(r.warnings), 1)
		oneLine(t, r.warnings[0], r.receiver.URL, "down for maintenance")
	})
}

func TestBadBackEnds(t *testing.T) {
	grpc, http := otlptest.Start(t, "grpc"), otlptest.Start(t, "http/protobuf")
	hung := func(protocol string) string {
		receiver := otlptest.Start(t, protocol)
		receiver.SetMode(otlptest.Hang)
		return receiver.URL
	}
	untrusted, _ := otlptest.StartTLS(t, "http/protobuf")
	for _, test := range []struct{ protocol, url, cause string }{
		{"grpc", otlptest.Dead(t), "connection refused"},
		{"http/protobuf", otlptest.Dead(t), "connection refused"},
		{"grpc", hung("grpc"), "no answer"},
		{"http/protobuf", hung("http/protobuf"), "no answer"},
		{"grpc", http.URL, "PROTOCOL=http/protobuf"},
		{"http/protobuf", grpc.URL, ""},
		{"http/protobuf", http.URL + "/wrong", "404"},
		{"http/protobuf", untrusted.URL, "certificate"},
	} {
		t.Run(test.protocol+" "+test.cause, func(t *testing.T) {
			if test.cause == "no answer" {
				t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "200")
			}
			r := newRig(t, &otlptest.Receiver{URL: test.url, Protocol: test.protocol})
			r.until(func() bool {
				r.after(blockPeriod, report(steps(1, 2)))
				return len(r.warnings) > 0
			})
			r.after(blockPeriod, report(steps(1, 3)))
			// A refusal ends Close by itself, and needs the time to arrive.
			if test.cause != "404" {
				t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1")
			}
			stats, err := r.Close(t.Context())

			t.Log(err)
			equal(t, "warnings", len(r.warnings), 1)
			oneLine(t, r.warnings[0], test.url, test.cause)
			oneLine(t, fmt.Sprint(err), test.url, test.cause)
			equal(t, "delivered", []any{stats.Spans, stats.TraceID, len(r.Sent())}, []any{0, "", 0})
		})
	}
}

func TestCloseGivesUp(t *testing.T) {
	r := start(t)
	r.receiver.SetMode(otlptest.Hang)
	r.Update(report(steps(1, 2)), true)
	if _, err := r.Close(t.Context()); !errors.Is(err, endpoint.ErrNoAnswer) {
		t.Errorf("got %v", err)
	}

	r = newRig(t, r.receiver)
	r.Update(report(steps(1, 2)), true)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := r.Close(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestCloseFlushes(t *testing.T) {
	r := start(t)
	r.Update(report(steps(1, 600)), true)
	_, err := r.Close(t.Context())
	equal(t, "error", err, nil)
	equal(t, "steps", len(r.receiver.Spans().Named("step")), 600)
}

func TestQueueIsBounded(t *testing.T) {
	const kept = 2000
	r := newRig(t, &otlptest.Receiver{URL: otlptest.Dead(t), Protocol: "http/protobuf"})
	for n := range 3 * maxQueued / (kept * spansPerStep) {
		r.after(blockPeriod, report(steps(n*kept+1, (n+1)*kept)))
	}
	if queued := r.Counts().Queued; queued < maxQueued || queued > maxQueued+kept*(spansPerStep+1) {
		t.Errorf("%d spans are queued", queued)
	}

	// The process goes before there is room, and then the exporter gives up.
	queued := r.Counts().Queued
	r.after(blockPeriod, diagnose.NewAnalysis(record.Job{}))
	t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1")
	_, _ = r.Close(t.Context())
	const all, roots = 3 * maxQueued / (kept * spansPerStep) * kept * spansPerStep, blockSpans + 1
	equal(t, "counts", r.Counts(), Counts{Dropped: all + queued/roots})
}

func TestSilenceDoesNotBlockUpdate(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		// An Update that waited for the answer would outlast the test's own limit.
		t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "86400000")
		r := newRig(t, otlptest.Start(t, protocol))
		r.receiver.SetMode(otlptest.Hang)
		r.after(0, report(steps(1, 1)))
		r.until(func() bool { return r.receiver.Requests() == 1 })
		for n := 2; n <= 100; n++ {
			r.after(blockPeriod, report(steps(1, n)))
		}
		equal(t, "counts", r.Counts(), Counts{Queued: 100 * (1 + spansPerStep)})
		equal(t, "marks", r.Sent(), nil)
		equal(t, "requests", r.receiver.Requests(), 1)
	})
}

func TestMutualTLS(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		receiver, own := otlptest.StartMutualTLS(t, protocol)
		_, foreign := otlptest.StartMutualTLS(t, protocol)
		connect := func(authority string, client otlptest.Credentials) *rig {
			t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20abc,x-tenant=ml")
			t.Setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", authority)
			t.Setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", client.Certificate)
			t.Setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", client.Key)
			return newRig(t, receiver)
		}
		for _, r := range []*rig{connect(foreign.Authority, own), connect(own.Authority, foreign), connect(own.Authority, otlptest.Credentials{})} {
			r.until(func() bool {
				r.after(blockPeriod, report(steps(1, 1)))
				return len(r.warnings) > 0
			})
		}
		equal(t, "requests with wrong certificates", receiver.Requests(), 0)

		spans, _ := connect(own.Authority, own).finish(report(steps(1, 1)))
		equal(t, "spans", len(spans), 1+spansPerStep)
		equal(t, "headers", []string{receiver.Header("authorization"), receiver.Header("x-tenant")}, []string{"Bearer abc", "ml"})
	})
}

func TestRejectedSpansAreNotRepeated(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		r := newRig(t, otlptest.Start(t, protocol))
		r.receiver.SetMode(otlptest.RejectOne)
		spans, stats := r.finish(report(steps(1, 2)))
		equal(t, "spans", []int{len(spans), stats.Spans}, []int{2 * spansPerStep, 2 * spansPerStep})
		equal(t, "warnings", len(r.warnings), 1)
		equal(t, "counts", r.Counts(), Counts{Sent: 2 * spansPerStep, Dropped: 1})
		oneLine(t, r.warnings[0], "rejected", "too old")
	})
}
