package otlp

import (
	"context"
	"errors"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// maxRequest keeps a request under the 1 MiB that proxies often allow. One that
// is too large is refused whole.
const maxRequest = 900 << 10

// nextRequest returns how many of the spans go into one request.
func nextRequest(spans []sdktrace.ReadOnlySpan) int {
	size := 0
	for i, s := range spans {
		size += 128 + len(s.Name()) + len(s.Status().Description) + encodedSize(s.Attributes())
		for _, e := range s.Events() {
			size += 64 + encodedSize(e.Attributes)
		}
		if size > maxRequest && i > 0 {
			return i
		}
	}
	return len(spans)
}

// encodedSize errs on the high side of protobuf's.
func encodedSize(attrs []attribute.KeyValue) (size int) {
	for _, a := range attrs {
		size += 20 + len(a.Key) + len(a.Value.AsString())
	}
	return size
}

// The SDK's type for a partial success is internal.
var partialSuccess = regexp.MustCompile(`(?s)^traces export: OTLP partial success: (.*) \((\d+) spans rejected\)$`)

// partlyAccepted reports whether err says that a request was taken, but for
// some spans that must not be sent again.
func partlyAccepted(err error) (rejected int, reason string, ok bool) {
	match := partialSuccess.FindStringSubmatch(err.Error())
	if match == nil {
		return 0, "", false
	}
	rejected, _ = strconv.Atoi(match[2])
	return rejected, clean(match[1]), true
}

var errNoAnswer = errors.New("no answer")

// cause reduces the error of a request to a short line.
func cause(err error) error {
	message := strings.TrimPrefix(err.Error(), "traces export: ")
	if errors.Is(err, context.DeadlineExceeded) || status.Code(err) == codes.DeadlineExceeded || strings.Contains(message, "export timeout") {
		return errNoAnswer
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		message = e.Err.Error()
	}
	if e, ok := errors.AsType[interface {
		error
		GRPCStatus() *status.Status
	}](err); ok {
		message = e.GRPCStatus().Code().String() + ": " + e.GRPCStatus().Message()
	}
	switch {
	case strings.Contains(message, "connection refused"):
		message = "connection refused"
	case strings.Contains(message, "malformed HTTP response"):
		message = "it does not speak HTTP/1; try OTEL_EXPORTER_OTLP_PROTOCOL=grpc"
	case strings.Contains(message, "server preface"):
		message = "it does not speak gRPC, or needs https; try OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
	case strings.HasPrefix(message, "failed to send to "):
		_, message, _ = strings.Cut(message, ": ")
	case strings.HasPrefix(message, "retry-able request failure: body: "):
		message = "it is busy or unavailable: " + strings.TrimPrefix(message, "retry-able request failure: body: ")
	}
	// The body of a reply can be a whole web page.
	if len(message) > 200 {
		message = message[:200] + "..."
	}
	return errors.New(clean(message))
}
