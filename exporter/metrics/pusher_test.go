package metrics

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
)

// A collector takes metrics with TLS, over both protocols.
type collector struct {
	collectorpb.UnimplementedMetricsServiceServer
	url string
	// down refuses requests, and hung takes them and never answers.
	down, hung atomic.Bool

	mu       sync.Mutex
	points   page
	resource map[string]string
	token    string
	largest  int
	// script, if set, is asked about each request, and may answer it.
	script   func(size int) *otlptest.Reply
	partial  *collectorpb.ExportMetricsPartialSuccess
	arrivals []time.Time
}

func startCollector(t *testing.T) *collector {
	c := new(collector)
	rpc := grpc.NewServer()
	collectorpb.RegisterMetricsServiceServer(rpc, c)
	mux := http.NewServeMux()
	mux.Handle("/", rpc)
	mux.HandleFunc("POST /v1/metrics", func(w http.ResponseWriter, r *http.Request) {
		var request collectorpb.ExportMetricsServiceRequest
		if body, err := io.ReadAll(r.Body); err != nil || proto.Unmarshal(body, &request) != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		response, reply := c.take(&request)
		if reply != nil {
			reply.Write(w)
			return
		}
		body, _ := proto.Marshal(response)
		w.Header().Set("Content-Type", "application/x-protobuf")
		_, _ = w.Write(body)
	})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		c.token = r.Header.Get("x-token")
		c.mu.Unlock()
		switch {
		case c.hung.Load():
			<-r.Context().Done()
		case c.down.Load():
			http.Error(w, "down for\nmaintenance", http.StatusServiceUnavailable)
		default:
			mux.ServeHTTP(w, r)
		}
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	c.url = server.URL

	certificate := filepath.Join(t.TempDir(), "certificate.pem")
	check(t, os.WriteFile(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("OTEL_EXPORTER_OTLP_METRICS_CERTIFICATE", certificate)
	return c
}

func (c *collector) Export(_ context.Context, request *collectorpb.ExportMetricsServiceRequest) (*collectorpb.ExportMetricsServiceResponse, error) {
	response, reply := c.take(request)
	if reply != nil {
		return nil, reply.Err()
	}
	return response, nil
}

func (c *collector) take(request *collectorpb.ExportMetricsServiceRequest) (*collectorpb.ExportMetricsServiceResponse, *otlptest.Reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.arrivals = append(c.arrivals, time.Now())
	if c.script != nil {
		if reply := c.script(proto.Size(request)); reply != nil {
			return nil, reply
		}
	}
	c.largest = max(c.largest, proto.Size(request))
	for _, rm := range request.GetResourceMetrics() {
		c.resource = labelsOf(rm.GetResource().GetAttributes())
		for _, scope := range rm.GetScopeMetrics() {
			for _, m := range scope.GetMetrics() {
				for _, p := range append(m.GetGauge().GetDataPoints(), m.GetSum().GetDataPoints()...) {
					labels := labelsOf(p.GetAttributes())
					labels["__name__"], labels["unit"] = m.GetName(), m.GetUnit()
					c.points = append(c.points, point{labels, p.GetAsDouble()})
				}
			}
		}
	}
	return &collectorpb.ExportMetricsServiceResponse{PartialSuccess: c.partial}, nil
}

func labelsOf(attrs []*commonpb.KeyValue) map[string]string {
	labels := make(map[string]string)
	for _, a := range attrs {
		labels[a.GetKey()] = a.GetValue().GetStringValue()
		if n, ok := a.GetValue().GetValue().(*commonpb.AnyValue_IntValue); ok {
			labels[a.GetKey()] = fmt.Sprint(n.IntValue)
		}
	}
	return labels
}

func eachProtocol(t *testing.T, test func(t *testing.T, protocol string)) {
	for _, protocol := range []string{"grpc", "http/protobuf"} {
		t.Run(protocol, func(t *testing.T) {
			// No test is to time out because the machine is slow.
			testenv.SetOTel(t, "~METRICS_PROTOCOL="+protocol+" ~METRICS_TIMEOUT=120000")
			test(t, protocol)
		})
	}
}

func TestSettings(t *testing.T) {
	for _, test := range []struct {
		flag, env string
		// want is a URL, a part of an error, or empty if nothing is to be sent.
		want string
	}{
		{"", "", ""},
		{"", "~TRACES_ENDPOINT=http://a", ""},
		{"", "~ENDPOINT=http://a OTEL_SDK_DISABLED=true", ""},
		{"", "~ENDPOINT=a OTEL_METRICS_EXPORTER=console", ""},
		{"http://a", "OTEL_METRICS_EXPORTER=None", ""},
		{"http://a", "OTEL_SDK_DISABLED=true ~METRICS_ENDPOINT=http://b", "http://a/v1/metrics"},
		{"https://a/otlp/v1/traces", "", "https://a/otlp/v1/metrics"},
		{"", "~ENDPOINT=http://a OTEL_TRACES_EXPORTER=none ~TRACES_PROTOCOL=grpc", "http://a/v1/metrics"},
		{"", "~ENDPOINT=http://a ~METRICS_ENDPOINT=http://b/c", "http://b/c"},
		{"", "~METRICS_ENDPOINT=b", `OTEL_EXPORTER_OTLP_METRICS_ENDPOINT: "b" is not a URL`},
		{"https://a", "~METRICS_CERTIFICATE=missing.pem", "no such file"},
		{"http://a", "OTEL_METRIC_EXPORT_INTERVAL=15s", `"15s" is not a number of milliseconds`},
	} {
		t.Run(test.flag+" "+test.env, func(t *testing.T) {
			testenv.SetOTel(t, test.env)
			equal(t, "configured", Configured(test.flag, ""), test.want != "")
			equal(t, "configured to listen", Configured(test.flag, "9464"), true)
			switch err := Check(test.flag, ""); {
			case test.want == "":
				check(t, err)
			case strings.HasPrefix(test.want, "http"):
				target, _ := resolve(test.flag)
				check(t, err)
				equal(t, "URL", target.URL, test.want)
			case !strings.Contains(fmt.Sprint(err), test.want):
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestCloseSendsLastSnapshot(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ string) {
		c := startCollector(t)
		testenv.SetOTel(t, "~ENDPOINT="+c.url+" ~METRICS_HEADERS=x-token=a%20b OTEL_RESOURCE_ATTRIBUTES=team=vision OTEL_METRIC_EXPORT_INTERVAL=3600000")
		r := newRig(t, Config{})
		r.Update([]*diagnose.Analysis{leaky(t)}, Own{})
		check(t, r.Close(context.Background()))

		c.mu.Lock()
		defer c.mu.Unlock()
		const where = " host.name=n17 memphase.job=slurm-7 memphase.rank=1 memphase.phase=score memphase.layer=cuda-tensor memphase.gpu.uuid=GPU-1"
		c.points.has(t, "memphase.findings memphase.finding.kind=leak"+where, 1)
		c.points.has(t, "memphase.leak.rate unit=By/s"+where, 3*mib/stepTime.Seconds())
		c.points.has(t, "memphase.steps memphase.rank=0", steps)
		equal(t, "header", c.token, "a b")
		equal(t, "service", c.resource["service.name"], "memphase")
		equal(t, "team", c.resource["team"], "vision")
	})
}

func TestRequestsAreSmall(t *testing.T) {
	c := startCollector(t)
	testenv.SetOTel(t, "~TIMEOUT=120000 OTEL_METRIC_EXPORT_INTERVAL=3600000")
	ranks := testenv.Size(2100, 420)
	long := strings.Repeat("\xff", 1000)
	job := copies(report(t, "", rank(0, mib)), long, ranks, func(i int, p *diagnose.Process) { p.Rank, p.Identity.Role = i, long })
	for i := range job.Findings {
		job.Findings[i].Phase = long
	}
	r := newRig(t, Config{Endpoint: c.url})
	r.Update([]*diagnose.Analysis{job}, Own{})
	check(t, r.Close(context.Background()))

	c.mu.Lock()
	defer c.mu.Unlock()
	equal(t, "findings", len(c.points.find("memphase.findings")), ranks)
	if c.largest > mib {
		t.Errorf("a request had %d bytes", c.largest)
	}
}

// awaitExports updates the exporter until it has counted some more requests.
func (r *rig) awaitExports(outcome string) {
	count := func() float64 { return r.after(0).find("~metric_exports_total ~outcome=" + outcome)[0].value }
	before := count()
	testenv.Eventually(r.t, "exports that are "+outcome, func() bool { return count() >= before+3 })
	r.after(0)
}

func TestOutage(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ string) {
		c := startCollector(t)
		c.down.Store(true)
		testenv.SetOTel(t, "OTEL_METRIC_EXPORT_INTERVAL=10")
		r := newRig(t, Config{Endpoint: c.url, Listen: "0"})
		r.awaitExports("failed")
		c.down.Store(false)
		r.awaitExports("sent")
		check(t, r.Close(context.Background()))

		if len(r.warnings) != 1 || !strings.HasPrefix(r.warnings[0], "cannot send metrics to "+c.url) || strings.Contains(r.warnings[0], "\n") {
			t.Errorf("warnings: %q", r.warnings)
		}
	})
}

func TestDeadBackEnd(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ string) {
		err := newRig(t, Config{Endpoint: otlptest.Dead(t)}).Close(context.Background())
		if !strings.HasSuffix(fmt.Sprint(err), ": connection refused") {
			t.Errorf("got %v", err)
		}
	})
}

func TestHungBackEnd(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ string) {
		c := startCollector(t)
		c.hung.Store(true)
		testenv.SetOTel(t, "OTEL_METRIC_EXPORT_INTERVAL=10 OTEL_METRIC_EXPORT_TIMEOUT=3600000 ~METRICS_TIMEOUT=3600000 ~HEADERS=x-token=here")
		r := newRig(t, Config{Endpoint: c.url, Listen: "0"})
		testenv.Eventually(t, "a request", func() bool {
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.token != ""
		})
		// That request would hang for an hour, and these with it if they waited.
		r.after(0, leaky(t)).has(t, "~findings", 1)
		testenv.SetOTel(t, "~METRICS_TIMEOUT=50")
		if err := r.Close(context.Background()); !strings.HasSuffix(fmt.Sprint(err), ": no answer") {
			t.Errorf("got %v", err)
		}
	})
}

func TestJaegerTakesNoMetrics(t *testing.T) {
	jaeger := otlptest.StartJaeger(t)
	eachProtocol(t, func(t *testing.T, protocol string) {
		url := map[string]string{"grpc": jaeger.GRPC, "http/protobuf": jaeger.HTTP}[protocol]

		// A short run finds out at its end, and says nothing.
		r := newRig(t, Config{Endpoint: url})
		check(t, r.Close(context.Background()))
		equal(t, "warnings", len(r.warnings), 0)

		testenv.SetOTel(t, "OTEL_METRIC_EXPORT_INTERVAL=10")
		r = newRig(t, Config{Endpoint: url, Listen: "0"})
		testenv.Eventually(t, "the warning", func() bool { r.Update(nil, Own{}); return len(r.warnings) > 0 })
		r.after(0).has(t, "~metric_exports_total ~outcome=failed", 0)
		check(t, r.Close(context.Background()))
		if len(r.warnings) != 1 || !strings.Contains(r.warnings[0], "takes no metrics") {
			t.Errorf("warnings: %q", r.warnings)
		}

		// An endpoint that is meant for metrics must take them.
		testenv.SetOTel(t, "~METRICS_ENDPOINT="+url+"/v1/metrics")
		if err := newRig(t, Config{}).Close(context.Background()); !strings.Contains(fmt.Sprint(err), "cannot send metrics") {
			t.Errorf("got %v", err)
		}
	})
}
