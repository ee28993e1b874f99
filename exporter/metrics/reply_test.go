package metrics

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	"google.golang.org/grpc/codes"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
)

func (c *collector) setScript(script func(size int) *otlptest.Reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.script = script
}

func (c *collector) requests() []time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.arrivals)
}

func (r *rig) wantOneWarning(parts ...string) {
	r.t.Helper()
	if len(r.warnings) != 1 || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(r.warnings[0], part) }) {
		r.t.Errorf("warnings are %q, want one with %q", r.warnings, parts)
	}
}

func TestRefusalIsToldOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ string) {
		c := startCollector(t)
		c.setScript(func(int) *otlptest.Reply {
			return &otlptest.Reply{Status: 401, Code: codes.Unauthenticated, Message: "hunter2 has\x1b expired"}
		})
		testenv.SetOTel(t, "OTEL_METRIC_EXPORT_INTERVAL=10 ~METRICS_HEADERS=authorization=Bearer%20hunter2")
		r := newRig(t, Config{Endpoint: c.url, Listen: "0"})
		r.awaitExports("failed")
		check(t, r.Close(context.Background()))
		r.wantOneWarning(`*** has\x1b expired`, "OTEL_EXPORTER_OTLP_METRICS_HEADERS")
	})
}

func TestPageIsNoDelivery(t *testing.T) {
	c := startCollector(t)
	c.setScript(func(int) *otlptest.Reply {
		return &otlptest.Reply{Status: 200, Body: "<html><title>Sign in</title></html>"}
	})
	testenv.SetOTel(t, "~TIMEOUT=120000")
	if err := newRig(t, Config{Endpoint: c.url}).Close(context.Background()); !strings.Contains(fmt.Sprint(err), `not OTLP: a web page, "Sign in"`) {
		t.Errorf("got %v", err)
	}
}

func TestPartialSuccess(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ string) {
		testenv.SetOTel(t, "OTEL_METRIC_EXPORT_INTERVAL=10")
		for _, test := range []struct {
			rejected      int64
			outcome, told string
		}{{2, "failed", "rejected 2 points of metrics: too many series"}, {0, "sent", "warns: too many series"}} {
			c := startCollector(t)
			c.mu.Lock()
			c.partial = &collectorpb.ExportMetricsPartialSuccess{RejectedDataPoints: test.rejected, ErrorMessage: "too many series"}
			c.mu.Unlock()
			r := newRig(t, Config{Endpoint: c.url, Listen: "0"})
			r.awaitExports(test.outcome)
			check(t, r.Close(context.Background()))
			r.wantOneWarning(test.told)
		}
	})
}

func TestLastExportIsRepeatedOnlyIfThatMayHelp(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ string) {
		testenv.SetOTel(t, "OTEL_METRIC_EXPORT_INTERVAL=3600000")
		closeAfter := func(reply *otlptest.Reply) ([]time.Time, error) {
			c := startCollector(t)
			c.setScript(func(int) (first *otlptest.Reply) {
				first, reply = reply, nil
				return first
			})
			err := newRig(t, Config{Endpoint: c.url}).Close(context.Background())
			return c.requests(), err
		}
		requests, err := closeAfter(&otlptest.Reply{Status: 429, Code: codes.ResourceExhausted, RetryAfter: time.Second})
		if err != nil || len(requests) != 2 || requests[1].Sub(requests[0]) < time.Second {
			t.Errorf("throttled: %v, after requests at %v", err, requests)
		}
		requests, err = closeAfter(&otlptest.Reply{Status: 400, Code: codes.InvalidArgument, Message: "bad point"})
		if !strings.Contains(fmt.Sprint(err), "bad point") || len(requests) != 1 {
			t.Errorf("refused: %v, after requests at %v", err, requests)
		}
	})
}

func TestLongRetryAfterHoldsLaterExports(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ string) {
		c := startCollector(t)
		c.setScript(func(int) *otlptest.Reply {
			return &otlptest.Reply{Status: 503, Code: codes.Unavailable, RetryAfter: 50 * time.Minute}
		})
		testenv.SetOTel(t, "OTEL_METRIC_EXPORT_INTERVAL=10")
		r := newRig(t, Config{Endpoint: c.url, Listen: "0"})
		r.awaitExports("failed")
		if err := r.Close(context.Background()); !strings.Contains(fmt.Sprint(err), "a wait of 50m") {
			t.Errorf("got %v", err)
		}
		equal(t, "requests", len(c.requests()), 1)
	})
}

func TestLargeExportsAreSplit(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ string) {
		testenv.SetOTel(t, "OTEL_METRIC_EXPORT_INTERVAL=3600000")
		pointsWithin := func(limit int) (points []string, err error) {
			c := startCollector(t)
			c.setScript(func(size int) *otlptest.Reply {
				if size <= limit {
					return nil
				}
				return &otlptest.Reply{Status: 413, Code: codes.ResourceExhausted, Message: "grpc: received message larger than max"}
			})
			r := newRig(t, Config{Endpoint: c.url})
			r.Update([]*diagnose.Analysis{leaky(t)}, Own{})
			err = r.Close(context.Background())
			c.mu.Lock()
			defer c.mu.Unlock()
			for _, p := range c.points {
				points = append(points, fmt.Sprint(p.labels))
			}
			return slices.Sorted(slices.Values(points)), err
		}
		whole, err := pointsWithin(mib)
		check(t, err)
		split, err := pointsWithin(2000)
		check(t, err)
		equal(t, "points", strings.Join(split, "\n"), strings.Join(whole, "\n"))
		if _, err := pointsWithin(0); !strings.Contains(fmt.Sprint(err), "raise the back end's limit") {
			t.Errorf("got %v", err)
		}
	})
}

// An Update that waited for either would outlast the test's own limit.
func TestUpdateWaitsForNoBackEndOrScraper(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ string) {
		url, connected := otlptest.Silent(t)
		testenv.SetOTel(t, "OTEL_METRIC_EXPORT_INTERVAL=10 OTEL_METRIC_EXPORT_TIMEOUT=3600000 ~METRICS_TIMEOUT=3600000")
		r := newRig(t, Config{Endpoint: url, Listen: "0"})
		<-connected
		// The pages are larger than the buffers of a connection that is not read.
		job := copies(report(t, "", rank(0, mib)), strings.Repeat("j", 200), 300, func(i int, p *diagnose.Process) { p.Rank = i })
		r.Update([]*diagnose.Analysis{job}, Own{})
		scraper, err := net.Dial("tcp", r.Address())
		check(t, err)
		defer scraper.Close()
		_, err = fmt.Fprint(scraper, strings.Repeat("GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n", 8))
		check(t, err)
		_, err = scraper.Read(make([]byte, 1))
		check(t, err)

		for range 100 {
			r.Update(nil, Own{})
		}
		r.scrape().has(t, "~self_updates_total", 101)
		testenv.SetOTel(t, "~METRICS_TIMEOUT=50")
		if err := r.Close(context.Background()); !strings.HasSuffix(fmt.Sprint(err), ": no answer") {
			t.Errorf("got %v", err)
		}
	})
}
