package otlp

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"

	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

const signInPage = "<!DOCTYPE html>\n<html><head><title>Sign in</title></head><body><form></form></body></html>"

var (
	badRequest   = &otlptest.Reply{Status: 400, Code: codes.InvalidArgument, Message: "bad span"}
	unauthorized = &otlptest.Reply{Status: 401, Code: codes.Unauthenticated, Message: "who are you"}
)

func everyProtocol(t *testing.T, test func(t *testing.T, protocol string)) {
	for _, protocol := range []string{"grpc", "http/protobuf", "http/json"} {
		t.Run(protocol, func(t *testing.T) { test(t, protocol) })
	}
}

// scripted returns a rig whose back end answers as script says. No Close times out because the machine is slow.
func scripted(t *testing.T, protocol string, script func(otlptest.Request) *otlptest.Reply) *rig {
	t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "20000")
	receiver := otlptest.Start(t, protocol)
	receiver.SetScript(script)
	return newRig(t, receiver)
}

func always(reply *otlptest.Reply) func(otlptest.Request) *otlptest.Reply {
	return func(otlptest.Request) *otlptest.Reply { return reply }
}

// onRequests gives a reply to the requests with those numbers.
func onRequests(reply *otlptest.Reply, numbers ...int) func(otlptest.Request) *otlptest.Reply {
	return func(r otlptest.Request) *otlptest.Reply {
		if slices.Contains(numbers, r.Number) {
			return reply
		}
		return nil
	}
}

func contentType(name string) http.Header { return http.Header{"Content-Type": {name}} }

// sendAll does what report --format otlp does, with steps that leak.
func (r *rig) sendAll(last int) error {
	r.Update(report(steps(1, last), leak()), true)
	_, err := r.Close(r.t.Context())
	return err
}

// resume returns a later export, to a back end that now accepts everything.
func (r *rig) resume(earlier ...record.Sent) *rig {
	r.receiver.SetScript(nil)
	return newRig(r.t, r.receiver, append(earlier, r.Sent()...)...)
}

// wantEachOnce checks that the back end has what sendAll sends, with nothing twice.
func (r *rig) wantEachOnce(last int) {
	r.t.Helper()
	spans := r.receiver.Spans()
	equal(r.t, "steps", slices.Sorted(slices.Values(numbers(spans.Named("step")))), upTo(last))
	equal(r.t, "phases", slices.Sorted(slices.Values(numbers(spans.Named("eval")))), upTo(last))
	equal(r.t, "finding spans", len(spans.Named("finding")), 1)
	ids := make(map[string]bool)
	for _, s := range spans {
		ids[s.ID] = true
	}
	equal(r.t, "distinct IDs", len(ids), len(spans))
}

func upTo(last int) (all []int64) {
	for n := range last {
		all = append(all, int64(n+1))
	}
	return all
}

// The lists are those of OTLP's specification.
func TestOnlyTemporaryFailuresAreRepeated(t *testing.T) {
	try := func(name, protocol string, reply *otlptest.Reply, temporary bool) {
		t.Run(protocol+" "+name, func(t *testing.T) {
			r := scripted(t, protocol, onRequests(reply, 1))
			r.after(0, report(steps(1, 1)))
			r.delivered()
			r.after(blockPeriod, report(steps(1, 2)))
			got, want := numbers(r.delivered().Named("step")), []int64{1, 2}
			counts := Counts{Sent: 2 * (1 + spansPerStep)}
			if !temporary {
				want, counts = want[1:], Counts{Sent: 1 + spansPerStep, Dropped: 1 + spansPerStep}
				oneLine(t, strings.Join(r.warnings, "\n"), r.receiver.URL, "5 spans", name, "the reason", "report --format otlp")
			}
			equal(t, "steps", got, want)
			equal(t, "counts", r.Counts(), counts)
		})
	}
	for _, status := range []int{400, 401, 403, 404, 405, 408, 409, 413, 415, 422, 429, 500, 501, 502, 503, 504, 507} {
		for _, protocol := range []string{"http/protobuf", "http/json"} {
			try(fmt.Sprint(status), protocol, &otlptest.Reply{Status: status, Message: "the reason"}, slices.Contains([]int{429, 502, 503, 504}, status))
		}
	}
	temporary := []codes.Code{codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.OutOfRange, codes.Unavailable, codes.DataLoss}
	for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
		try(code.String(), "grpc", &otlptest.Reply{Code: code, Message: "the reason"}, slices.Contains(temporary, code))
	}
}

func TestRefusedSpansCanBeSentLater(t *testing.T) {
	everyProtocol(t, func(t *testing.T, protocol string) {
		// The first block, and the one that raises the finding.
		r := scripted(t, protocol, onRequests(unauthorized, 1, 3))
		for n := 1; n <= 5; n++ {
			next := report(steps(1, 2*n))
			if n >= 3 {
				next = report(steps(1, 2*n), leak())
			}
			r.after(blockPeriod, next)
			r.delivered()
		}
		_, err := r.Close(t.Context())
		equal(t, "steps", numbers(r.receiver.Spans().Named("step")), []int64{3, 4, 7, 8, 9, 10})
		oneLine(t, strings.Join(r.warnings, "\n"), "who are you", "OTEL_EXPORTER_OTLP_HEADERS")
		oneLine(t, fmt.Sprint(err), "19 spans", "who are you")

		marks := r.Sent()
		second := r.resume(marks...)
		equal(t, "error", second.sendAll(10), nil)
		r.wantEachOnce(10)

		third := second.resume(marks...)
		equal(t, "error", third.sendAll(10), nil)
		equal(t, "counts of a third export", third.Counts(), Counts{})
	})
}

func TestRefusalWithinATrace(t *testing.T) {
	// A trace of 250 steps takes several requests.
	for _, refused := range []int{1, 2} {
		r := scripted(t, "http/protobuf", onRequests(badRequest, refused))
		oneLine(t, fmt.Sprint(r.sendAll(250)), "400 Bad Request: bad span")
		if counts := r.Counts(); counts.Dropped == 0 || counts.Sent < counts.Dropped {
			t.Fatalf("counts are %+v", counts)
		}
		equal(t, "error", r.resume().sendAll(250), nil)
		r.wantEachOnce(250)
	}
}

func TestWrongTokenEndsAnExportEarly(t *testing.T) {
	r := scripted(t, "grpc", always(unauthorized))
	oneLine(t, fmt.Sprint(r.sendAll(3000)), "who are you", "OTEL_EXPORTER_OTLP_HEADERS")
	// All of it would take about fifty. Those from before Close come on top of the three.
	if n := r.receiver.Requests(); n > 30 {
		t.Errorf("%d requests", n)
	}
	equal(t, "marks and warnings", len(r.Sent())+len(r.warnings), 0)
}

func TestRepliesWithStatus200(t *testing.T) {
	var bomb bytes.Buffer
	zipper := gzip.NewWriter(&bomb)
	_, _ = zipper.Write(make([]byte, testenv.Size(32<<20, 5<<20)))
	_ = zipper.Close()
	const protobuf, json = "application/x-protobuf", "application/json"
	for name, test := range map[string]struct {
		reply otlptest.Reply
		// cause is empty for a delivery.
		cause string
	}{
		"nothing":                  {},
		"204":                      {reply: otlptest.Reply{Status: 204}},
		"202 of any type":          {reply: otlptest.Reply{Status: 202, Header: contentType("text/html")}},
		"the Collector's protobuf": {reply: otlptest.Reply{Body: "\n\x00", Header: contentType(protobuf)}},
		"untyped protobuf":         {reply: otlptest.Reply{Body: "\n\x00"}},
		"a later version's field":  {reply: otlptest.Reply{Body: "\x10\x01", Header: contentType(protobuf)}},
		"the Collector's JSON":     {reply: otlptest.Reply{Body: `{"partialSuccess":{}}`, Header: contentType(json + "; charset=utf-8")}},
		"JSON typed as protobuf":   {reply: otlptest.Reply{Body: "{}", Header: contentType(protobuf)}},
		"a vendor's object":        {reply: otlptest.Reply{Body: `{"requestId":"7","errors":[]}`, Header: contentType(json)}},
		"a vendor's string":        {reply: otlptest.Reply{Body: `"OK"`, Header: contentType(json)}},

		"a page":                  {otlptest.Reply{Body: signInPage}, `a web page, "Sign in"`},
		"a page typed as JSON":    {otlptest.Reply{Body: signInPage, Header: contentType(json)}, "Sign in"},
		"text":                    {otlptest.Reply{Body: "please sign in"}, "please sign in"},
		"text that is protobuf":   {otlptest.Reply{Body: "hi"}, "hi"},
		"an error in JSON":        {otlptest.Reply{Body: `{"error":"login required"}`, Header: contentType(json)}, "login required"},
		"broken protobuf":         {otlptest.Reply{Body: "\n\x7f\xff", Header: contentType(protobuf)}, "not OTLP"},
		"too much":                {otlptest.Reply{Body: strings.Repeat(" ", 5<<20)}, "4 MiB"},
		"too much when unzipped":  {otlptest.Reply{Body: bomb.String(), Header: http.Header{"Content-Encoding": {"gzip"}}}, "4 MiB"},
		"text that is not zipped": {otlptest.Reply{Body: "this is no archive", Header: http.Header{"Content-Encoding": {"gzip"}}}, "gzip"},
	} {
		t.Run(name, func(t *testing.T) {
			test.reply.Status = max(test.reply.Status, 200)
			r := scripted(t, "http/protobuf", always(&test.reply))
			err := r.sendAll(1)
			equal(t, "requests", r.receiver.Requests(), 1)
			if test.cause == "" {
				equal(t, "error, marks and counts", []any{err, len(r.Sent()), r.Counts()}, []any{nil, 1, Counts{Sent: 2 + spansPerStep}})
				return
			}
			oneLine(t, fmt.Sprint(err), "not OTLP", test.cause, "check that the URL")
			equal(t, "marks and counts", []any{len(r.Sent()), r.Counts()}, []any{0, Counts{Dropped: 2 + spansPerStep}})
		})
	}
}

func TestEndlessReply(t *testing.T) {
	for _, status := range []int{200, 400} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			for line := bytes.Repeat([]byte("more "), 1000); ; {
				if _, err := w.Write(line); err != nil {
					return
				}
			}
		}))
		t.Cleanup(server.Close)
		t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "20000")
		message := fmt.Sprint(newRig(t, &otlptest.Receiver{URL: server.URL, Protocol: "http/protobuf"}).sendAll(1))
		if oneLine(t, message, "did not take 6 spans"); len(message) > 500 {
			t.Errorf("the message has %d bytes", len(message))
		}
	}
}

func TestPageInAnswerToGRPC(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, signInPage) }))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "20000")
	r := newRig(t, &otlptest.Receiver{URL: server.URL, Protocol: "grpc"})
	oneLine(t, fmt.Sprint(r.sendAll(1)), "not OTLP")
	equal(t, "marks", r.Sent(), nil)
}

func TestPartialSuccess(t *testing.T) {
	for _, test := range []struct {
		body, told string
		dropped    int64
		marks      int
	}{
		{`{"partialSuccess":{"rejectedSpans":"2","errorMessage":"too old"}}`, "rejected 2 spans: too old", 2, 1},
		{`{"partialSuccess":{"rejectedSpans":2}}`, "rejected 2 spans", 2, 1},
		{`{"partialSuccess":{"errorMessage":"this API is going away"}}`, "warns: this API is going away", 0, 1},
		// With none accepted, a later export repeats nothing.
		{`{"partialSuccess":{"rejectedSpans":"99","errorMessage":"over quota"}}`, "6 spans: over quota", 6, 0},
	} {
		r := scripted(t, "http/json", always(&otlptest.Reply{Status: 200, Body: test.body, Header: contentType("application/json")}))
		if err := r.sendAll(1); err != nil {
			r.warnings = append(r.warnings, err.Error())
		}
		oneLine(t, strings.Join(r.warnings, "\n"), test.told)
		equal(t, "requests, marks and counts", []any{r.receiver.Requests(), len(r.Sent()), r.Counts()},
			[]any{1, test.marks, Counts{Sent: 6 - test.dropped, Dropped: test.dropped}})
	}
}

func TestLargeRequestsAreSplit(t *testing.T) {
	last := testenv.Size(300, 120)
	const grpcSays = "grpc: received message larger than max (70000 vs. 20000)"
	for _, test := range []struct {
		protocol string
		reply    otlptest.Reply
	}{
		{"http/protobuf", otlptest.Reply{Status: 413}},
		{"http/json", otlptest.Reply{Status: 413, Body: "<html><head><title>413 Request Entity Too Large</title></head></html>"}},
		{"http/protobuf", otlptest.Reply{Status: 429, Message: grpcSays}}, // As Tempo's gateway has it.
		{"grpc", otlptest.Reply{Code: codes.ResourceExhausted, Message: grpcSays}},
	} {
		t.Run(fmt.Sprint(test.protocol, test.reply.Status), func(t *testing.T) {
			refused := 0
			r := scripted(t, test.protocol, func(request otlptest.Request) *otlptest.Reply {
				if request.Size <= 20_000 {
					return nil
				}
				refused++
				return &test.reply
			})
			equal(t, "error", r.sendAll(last), nil)
			r.wantEachOnce(last)
			equal(t, "warnings", r.warnings, nil)
			if refused == 0 || refused > r.receiver.Requests()/4 {
				t.Errorf("%d of %d requests were too large", refused, r.receiver.Requests())
			}
		})
	}

	r := scripted(t, "http/protobuf", always(&otlptest.Reply{Status: 413}))
	oneLine(t, fmt.Sprint(r.sendAll(20)), "82 spans", "413", "raise the back end's limit")
}

func TestRedirects(t *testing.T) {
	for _, test := range []struct {
		name      string
		status    int
		headers   string
		elsewhere bool
		followed  bool
	}{
		{"307 on one server", 307, "x-token=hunter2", false, true},
		{"308 with no headers", 308, "", true, true},
		{"307 with headers", 307, "x-token=hunter2", true, false},
		{"301", 301, "", false, false},
		{"302", 302, "", true, false},
		{"303", 303, "", true, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", test.headers)
			other, to := otlptest.Start(t, "http/protobuf"), tracesPath
			if test.elsewhere {
				to = other.URL + to
			}
			r := scripted(t, "http/protobuf", onRequests(&otlptest.Reply{Status: test.status, Header: http.Header{"Location": {to + "?state=hunter3"}}}, 1))
			err := r.sendAll(1)
			spans := len(r.receiver.Spans()) + len(other.Spans())
			if test.followed {
				equal(t, "error, spans and marks", []any{err, spans, len(r.Sent())}, []any{nil, 2 + spansPerStep, 1})
				return
			}
			oneLine(t, fmt.Sprint(err), fmt.Sprint(test.status), to+"; if that is the back end")
			equal(t, "requests and marks", []int{r.receiver.Requests(), other.Requests(), len(r.Sent())}, []int{1, 0, 0})
		})
	}

	loop := scripted(t, "http/protobuf", always(&otlptest.Reply{Status: 307, Header: http.Header{"Location": {tracesPath}}}))
	oneLine(t, fmt.Sprint(loop.sendAll(1)), "307")
}

func TestRetryAfterIsHonoured(t *testing.T) {
	// The server's clock is a day behind.
	then := time.Now().UTC().Add(-24 * time.Hour)
	dated := http.Header{"Date": {then.Format(http.TimeFormat)}, "Retry-After": {then.Add(time.Second).Format(http.TimeFormat)}}
	for _, test := range []struct {
		name, protocol string
		reply          otlptest.Reply
		closing        bool
	}{
		{"seconds", "http/protobuf", otlptest.Reply{Status: 429, RetryAfter: time.Second}, false},
		{"a date, at the end", "http/json", otlptest.Reply{Status: 503, Header: dated}, true},
		{"RetryInfo", "grpc", otlptest.Reply{Code: codes.ResourceExhausted, RetryAfter: time.Second}, false},
		{"RetryInfo, at the end", "grpc", otlptest.Reply{Code: codes.Unavailable, RetryAfter: time.Second}, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			var arrivals []time.Time
			r := scripted(t, test.protocol, func(request otlptest.Request) *otlptest.Reply {
				arrivals = append(arrivals, time.Now())
				return onRequests(&test.reply, 1)(request)
			})
			if !test.closing {
				r.after(0, report(steps(1, 1), leak()))
				r.delivered()
			}
			equal(t, "error", r.sendAll(1), nil)
			r.wantEachOnce(1)
			if wait := arrivals[1].Sub(arrivals[0]); wait < time.Second {
				t.Errorf("the request came again after %v", wait)
			}
		})
	}
}

func TestCloseDoesNotSitOutALongWait(t *testing.T) {
	everyProtocol(t, func(t *testing.T, protocol string) {
		r := scripted(t, protocol, always(&otlptest.Reply{Status: 429, Code: codes.Unavailable, RetryAfter: 50 * time.Minute}))
		oneLine(t, fmt.Sprint(r.sendAll(1)), "a wait of 50m")
		equal(t, "requests and marks", []int{r.receiver.Requests(), len(r.Sent())}, []int{1, 0})
	})
}

func TestBackEndsWordsAreSafe(t *testing.T) {
	basic := base64.StdEncoding.EncodeToString([]byte("me:hunter4"))
	everyProtocol(t, func(t *testing.T, protocol string) {
		t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20hunter2,x-key=hunter3,x-proxy=Basic "+basic)
		words := "\x1b[2J\u202etoken hunter2,\r\nkey hunter3 and " + basic + " (me:hunter4) are wrong" + strings.Repeat("é", 1000)
		r := scripted(t, protocol, always(&otlptest.Reply{Status: 403, Code: codes.PermissionDenied, Message: words}))
		message := fmt.Sprint(r.sendAll(1))
		oneLine(t, message, "token ***, key *** and *** (me:***) are wrong", "é...")
		if strings.ContainsFunc(message, func(r rune) bool { return !unicode.IsPrint(r) }) || len(message) > 500 {
			t.Errorf("the message is %q", message)
		}
	})
}

// A call that waited for these back ends, Close included, would outlast the test's own limit.
func TestLoopNeverWaitsForTheNetwork(t *testing.T) {
	turn := func(t *testing.T, r *rig, stuck <-chan struct{}) {
		r.after(0, report(steps(1, 1)))
		<-stuck
		for n := 2; n <= 50; n++ {
			r.after(blockPeriod, report(steps(1, n)))
			equal(t, "marks", r.Sent(), nil)
		}
		equal(t, "counts", r.Counts(), Counts{Queued: 50 * (1 + spansPerStep)})
	}
	everyProtocol(t, func(t *testing.T, protocol string) {
		t.Setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "86400000")
		t.Run("a silent server", func(t *testing.T) {
			url, connected := otlptest.Silent(t)
			turn(t, newRig(t, &otlptest.Receiver{URL: url, Protocol: protocol}), connected)
		})
		t.Run("a silent resolver", func(t *testing.T) {
			for len(lookups) > 0 {
				<-lookups
			}
			turn(t, newRig(t, &otlptest.Receiver{URL: "http://" + rand.Text() + ".invalid:4318", Protocol: protocol}), lookups)
		})
	})
}

// lookups hears of each DNS query of the tests.
var lookups = make(chan struct{}, 64)

// gRPC copies the default resolver at its start, so that one is changed: it sends nothing, and never answers.
func init() {
	_ = os.Setenv("NO_PROXY", "*") // A proxy would do the lookup.
	net.DefaultResolver.PreferGo = true
	net.DefaultResolver.Dial = func(context.Context, string, string) (net.Conn, error) {
		signal(lookups)
		select {}
	}
}
