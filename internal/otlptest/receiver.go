// Package otlptest runs OpenTelemetry back ends for tests, on loopback.
package otlptest

import (
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip" // As a collector does.
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/memphase/memphase/internal/testenv"
)

// maxRequest is what a gRPC server takes by default.
const maxRequest = 4 << 20

// A Receiver is an OTLP server that keeps what it is sent.
type Receiver struct {
	// URL and Protocol are values for OTEL_EXPORTER_OTLP_ENDPOINT and _PROTOCOL.
	URL, Protocol string

	mu       sync.Mutex
	spans    Spans
	header   http.Header
	requests int
	mode     Mode
	script   func(Request) *Reply
}

// A Request is one that a script is asked about.
type Request struct {
	// Number counts from 1.
	Number int
	Spans  Spans
	// Size is that of its protobuf.
	Size int
}

// A Mode is how a Receiver answers.
type Mode int

// The modes.
const (
	Accept Mode = iota
	// Unavailable refuses requests.
	Unavailable
	// Hang takes requests and never answers.
	Hang
	// RejectOne keeps all but the last span of a request, and says so.
	RejectOne
)

// Start runs a receiver for "grpc", "http/protobuf" or "http/json" until the test ends.
func Start(t testing.TB, protocol string) *Receiver {
	t.Helper()
	r := &Receiver{Protocol: protocol}
	handler := r.handler(t)
	if server, ok := handler.(*grpc.Server); ok {
		listener := listen(t)
		go func() { _ = server.Serve(listener) }()
		r.URL = "http://" + listener.Addr().String()
		return r
	}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

// Dead returns a URL that refuses connections. Its port is held until the test
// ends, so that nothing else can come to listen on it.
func Dead(t testing.TB) string {
	t.Helper()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	check(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	check(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	addr, err := syscall.Getsockname(fd)
	check(t, err)
	return "http://127.0.0.1:" + strconv.Itoa(addr.(*syscall.SockaddrInet4).Port)
}

// Env returns the variables that send a command's spans to r.
func (r *Receiver) Env() []string {
	return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + r.URL, "OTEL_EXPORTER_OTLP_PROTOCOL=" + r.Protocol}
}

// SetMode changes how later requests are answered.
func (r *Receiver) SetMode(mode Mode) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mode = mode
}

// SetScript has script answer later requests, one at a time. Those for which it
// returns nil are left to the mode, and the spans of the others are not kept.
func (r *Receiver) SetScript(script func(Request) *Reply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.script = script
}

// Spans returns those that were accepted so far.
func (r *Receiver) Spans() Spans {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.spans)
}

// Requests counts them, whether accepted or not.
func (r *Receiver) Requests() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests
}

// Header returns a header of the last request.
func (r *Receiver) Header(name string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.header.Get(name)
}

// Await waits until the spans are enough, and returns them.
func (r *Receiver) Await(t testing.TB, enough func(Spans) bool) Spans {
	t.Helper()
	testenv.Eventually(t, "the back end", func() bool { return enough(r.Spans()) })
	return r.Spans()
}

func (r *Receiver) handler(t testing.TB) http.Handler {
	t.Helper()
	switch r.Protocol {
	case "grpc":
		server := grpc.NewServer()
		collectorpb.RegisterTraceServiceServer(server, grpcService{receiver: r})
		t.Cleanup(server.Stop)
		return server
	case "http/protobuf", "http/json":
		mux := http.NewServeMux()
		mux.HandleFunc("POST /v1/traces", r.serveHTTP)
		return mux
	}
	t.Fatalf("unknown protocol %q", r.Protocol)
	return nil
}

// take returns a response, or else a reply.
func (r *Receiver) take(ctx context.Context, header http.Header, request *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, *Reply) {
	spans := flatten(request.GetResourceSpans())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests++
	r.header = header
	if r.script != nil {
		if reply := r.script(Request{r.requests, spans, proto.Size(request)}); reply != nil {
			return nil, reply
		}
	}
	switch r.mode {
	case Accept:
		r.spans = append(r.spans, spans...)
		return &collectorpb.ExportTraceServiceResponse{}, nil
	case RejectOne:
		r.spans = append(r.spans, spans[:len(spans)-1]...)
		return &collectorpb.ExportTraceServiceResponse{
			PartialSuccess: &collectorpb.ExportTracePartialSuccess{RejectedSpans: 1, ErrorMessage: "too old"},
		}, nil
	case Hang:
		r.mu.Unlock()
		<-ctx.Done()
		r.mu.Lock()
		// gRPC passes the deadline on, and the server's timer can be the first to fire.
		return nil, &Reply{Status: http.StatusGatewayTimeout, Code: codes.DeadlineExceeded}
	}
	const excuse = "down for\nmaintenance"
	return nil, &Reply{Status: http.StatusServiceUnavailable, Body: excuse, Code: codes.Unavailable, Message: excuse}
}

func (r *Receiver) serveHTTP(w http.ResponseWriter, req *http.Request) {
	unmarshal, marshal := proto.Unmarshal, proto.Marshal
	contentType := req.Header.Get("Content-Type")
	if contentType == "application/json" {
		unmarshal, marshal = unmarshalJSON, protojson.Marshal
	}
	var request collectorpb.ExportTraceServiceRequest
	body, err := readBody(w, req)
	if err == nil {
		err = unmarshal(body, &request)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	response, reply := r.take(req.Context(), req.Header.Clone(), &request)
	if reply != nil {
		reply.Write(w)
		return
	}
	body, _ = marshal(response)
	w.Header().Set("Content-Type", contentType)
	_, _ = w.Write(body)
}

var hexID = regexp.MustCompile(`"(traceId|spanId|parentSpanId)": *"([0-9a-fA-F]*)"`)

// unmarshalJSON reads OTLP's JSON, whose IDs are in hex where protobuf's has base64.
func unmarshalJSON(body []byte, m proto.Message) error {
	return protojson.Unmarshal(hexID.ReplaceAllFunc(body, func(member []byte) []byte {
		match := hexID.FindSubmatch(member)
		id, _ := hex.DecodeString(string(match[2]))
		return fmt.Appendf(nil, "%q:%q", match[1], base64.StdEncoding.EncodeToString(id))
	}), m)
}

func readBody(w http.ResponseWriter, req *http.Request) (_ []byte, err error) {
	body := req.Body
	if req.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	return io.ReadAll(http.MaxBytesReader(w, body, maxRequest))
}

type grpcService struct {
	collectorpb.UnimplementedTraceServiceServer
	receiver *Receiver
}

func (s grpcService) Export(ctx context.Context, request *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	header := make(http.Header)
	for name, values := range md {
		header[http.CanonicalHeaderKey(name)] = values
	}
	response, reply := s.receiver.take(ctx, header, request)
	if reply != nil {
		return nil, reply.Err()
	}
	return response, nil
}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	return listener
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
