package otlp

import (
	"regexp"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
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
