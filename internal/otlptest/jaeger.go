package otlptest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

// Jaeger is a real back end, with an in-memory store.
type Jaeger struct {
	// GRPC and HTTP are the URLs that take OTLP, and UI is that for people and queries.
	GRPC, HTTP, UI string
}

// StartJaeger runs Jaeger until the test ends.
func StartJaeger(t testing.TB) *Jaeger {
	t.Helper()
	binary, ui := testenv.Jaeger(t)
	ports := freePorts(t, 3)
	j := &Jaeger{GRPC: "http://" + ports[0], HTTP: "http://" + ports[1], UI: "http://" + ports[2]}

	// Every port has to be named, or it is opened on all interfaces.
	cmd := exec.Command(binary,
		"--collector.otlp.grpc.host-port="+ports[0],
		"--collector.otlp.http.host-port="+ports[1],
		"--query.http-server.host-port="+ports[2],
		"--query.grpc-server.host-port=127.0.0.1:0",
		"--admin.http.host-port=127.0.0.1:0",
		"--collector.grpc-server.host-port=127.0.0.1:0",
		"--collector.http-server.host-port=127.0.0.1:0",
		"--query.static-files="+ui,
		"--log-level=error")
	// Jaeger traces itself, by default to whatever is on port 4317.
	cmd.Env = []string{"OTEL_TRACES_SAMPLER=always_off", "OTEL_EXPORTER_OTLP_ENDPOINT=" + j.GRPC}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	check(t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if <-exited; t.Failed() {
			t.Logf("Jaeger's log:\n%s", &log)
		}
	})

	for _, port := range ports {
		testenv.Eventually(t, "the back end", func() bool {
			select {
			case <-exited:
				t.Fatal("Jaeger exited")
			default:
			}
			conn, err := net.Dial("tcp", port)
			return err == nil && conn.Close() == nil
		})
	}
	return j
}

// freePorts returns ports on a loopback address of their own. On 127.0.0.1 any listener that asks
// for a free port, Jaeger's own too, could get one of them before Jaeger does.
func freePorts(t testing.TB, n int) (addresses []string) {
	t.Helper()
	host := fmt.Sprintf("127.%d.%d.1", 1+rand.IntN(254), rand.IntN(256))
	for range n {
		listener, err := net.Listen("tcp", host+":0")
		check(t, err)
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

// Await waits until the spans of a service are enough, and returns them, as
// Jaeger's own UI gets them. Jaeger stores spans some time after it takes them.
func (j *Jaeger) Await(t testing.TB, service string, enough func(Spans) bool) Spans {
	t.Helper()
	return j.Search(t, service, nil, enough)
}

// Search is Await for the traces in which some span has all the tags.
func (j *Jaeger) Search(t testing.TB, service string, tags map[string]string, enough func(Spans) bool) Spans {
	t.Helper()
	query := url.Values{"service": {service}, "start": {"1"}, "limit": {"10000"}}
	for key, value := range tags {
		query.Add("tag", key+":"+value)
	}
	var spans Spans
	testenv.Eventually(t, "the back end", func() bool {
		response, err := http.Get(j.UI + "/api/traces?" + query.Encode())
		check(t, err)
		defer response.Body.Close()

		var result struct{ Data []jaegerTrace }
		decoder := json.NewDecoder(response.Body)
		decoder.UseNumber()
		check(t, decoder.Decode(&result))
		spans = nil
		for _, trace := range result.Data {
			spans = append(spans, trace.flatten()...)
		}
		return enough(spans)
	})
	return spans
}

type jaegerTrace struct {
	Spans []struct {
		TraceID, SpanID, OperationName, ProcessID string
		StartTime, Duration                       int64
		References                                []struct{ RefType, TraceID, SpanID string }
		Tags                                      jaegerTags
		Logs                                      []struct{ Fields jaegerTags }
		Warnings                                  []string
	}
	Processes map[string]struct {
		ServiceName string
		Tags        jaegerTags
	}
}

type jaegerTags []struct {
	Key   string
	Value any
}

func (tags jaegerTags) attributes() Attributes {
	attrs := make(Attributes)
	for _, tag := range tags {
		attrs[tag.Key] = tag.Value
		if number, ok := tag.Value.(json.Number); ok {
			if n, err := number.Int64(); err == nil {
				attrs[tag.Key] = n
			} else {
				attrs[tag.Key], _ = number.Float64()
			}
		}
	}
	return attrs
}

func (trace *jaegerTrace) flatten() (spans Spans) {
	for _, s := range trace.Spans {
		process := trace.Processes[s.ProcessID]
		span := Span{
			Name: s.OperationName, TraceID: s.TraceID, ID: s.SpanID,
			Start: time.UnixMicro(s.StartTime), End: time.UnixMicro(s.StartTime + s.Duration),
			Attributes: s.Tags.attributes(), Resource: process.Tags.attributes(), Warnings: s.Warnings,
		}
		span.Resource["service.name"] = process.ServiceName
		span.Error = span.Attributes["error"] == true
		span.Status, _ = span.Attributes["otel.status_description"].(string)
		for _, ref := range s.References {
			if ref.RefType == "CHILD_OF" {
				span.Parent = ref.SpanID
			} else {
				span.Links = append(span.Links, ref.TraceID)
			}
		}
		for _, entry := range s.Logs {
			attrs := entry.Fields.attributes()
			name, _ := attrs["event"].(string)
			span.Events = append(span.Events, Event{name, attrs})
		}
		spans = append(spans, span)
	}
	return spans
}
