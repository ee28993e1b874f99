package endpoint

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrNoAnswer is the cause of a request that timed out.
var ErrNoAnswer = errors.New("no answer")

// Cause reduces the SDK's error for a request to a short line.
func Cause(err error) error {
	message := strings.TrimPrefix(strings.TrimPrefix(err.Error(), "traces export: "), "failed to upload metrics: ")
	if errors.Is(err, context.DeadlineExceeded) || status.Code(err) == codes.DeadlineExceeded || strings.Contains(message, "export timeout") {
		return ErrNoAnswer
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
	case strings.HasPrefix(message, "failed to send "):
		_, message, _ = strings.Cut(message, ": ")
	case strings.HasPrefix(message, "retry-able request failure: body: "):
		message = "it is busy or unavailable: " + strings.TrimPrefix(message, "retry-able request failure: body: ")
	}
	// The body of a reply can be a whole web page.
	if len(message) > 200 {
		message = message[:200] + "..."
	}
	return errors.New(OneLine(message))
}

// OneLine makes text from a job or a back end one line of valid UTF-8.
func OneLine(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
}
