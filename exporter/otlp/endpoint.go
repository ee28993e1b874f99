package otlp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

const tracesPath = "/v1/traces"

// Configured reports whether the user asked for spans, with endpoint, which is
// the value of --otlp-endpoint, or in the environment. The flag beats
// OTEL_SDK_DISABLED and OTEL_TRACES_EXPORTER, which may be meant for the job.
func Configured(endpoint string) bool {
	if endpoint != "" {
		return true
	}
	exporters := strings.Split(strings.ToLower(cmp.Or(getenv("OTEL_TRACES_EXPORTER"), "otlp")), ",")
	_, value := setting("ENDPOINT")
	return value != "" &&
		!strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true") &&
		slices.ContainsFunc(exporters, func(name string) bool { return strings.TrimSpace(name) == "otlp" })
}

// CheckEndpoint returns what is wrong with the value of --otlp-endpoint, which
// may be empty, or with the settings in the environment. It uses no network.
func CheckEndpoint(endpoint string) error {
	_, err := resolve(endpoint)
	return err
}

func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// setting returns the exporter's variable that applies to traces.
func setting(suffix string) (name, value string) {
	name = "OTEL_EXPORTER_OTLP_TRACES_" + suffix
	if getenv(name) == "" {
		name = "OTEL_EXPORTER_OTLP_" + suffix
	}
	return name, getenv(name)
}

// A target is where spans go.
type target struct {
	url  string
	grpc bool
}

func resolve(flag string) (target, error) {
	source, value := "--otlp-endpoint", flag
	if flag == "" {
		if source, value = setting("ENDPOINT"); value == "" {
			return target{}, errors.New("no OTLP endpoint; give --otlp-endpoint, or set OTEL_EXPORTER_OTLP_ENDPOINT")
		}
	}
	if strings.ContainsAny(value, "@?") {
		// The value is left out, as it may hold a secret.
		return target{}, fmt.Errorf("%s cannot hold a user or a query; put credentials in OTEL_EXPORTER_OTLP_HEADERS", source)
	}
	u, err := url.Parse(value)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" || !validPort(u.Port()) {
		return target{}, fmt.Errorf("%s: %q is not a URL such as http://localhost:4318", source, value)
	}

	var t target
	switch name, protocol := setting("PROTOCOL"); protocol {
	case "":
		// The standard says HTTP, which on gRPC's own port can only fail.
		t.grpc = u.Port() == "4317"
	case "grpc":
		t.grpc = true
	case "http/protobuf", "http/json":
	default:
		return target{}, fmt.Errorf("%s: %q is not grpc, http/protobuf or http/json", name, protocol)
	}

	switch {
	case t.grpc:
		u.Path, u.RawPath = "", ""
	case !strings.Contains(source, "TRACES") && !strings.HasSuffix(u.Path, tracesPath):
		u = u.JoinPath(tracesPath)
	}
	u.Fragment = ""
	t.url = u.String()
	return t, checkEnvironment()
}

func validPort(port string) bool {
	n, err := strconv.ParseUint(port, 10, 16)
	return port == "" || (err == nil && n != 0)
}

// checkEnvironment finds the mistakes that the SDK would only log, and go on.
func checkEnvironment() error {
	for _, suffix := range []string{"CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"} {
		if name, path := setting(suffix); path != "" {
			if _, err := os.ReadFile(path); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	if _, err := resource.New(context.Background(), resource.WithFromEnv()); err != nil {
		return errors.New("OTEL_RESOURCE_ATTRIBUTES is not a list such as team=vision,cluster=east")
	}
	return nil
}

// connect returns a client that has not used the network yet. The SDK reads
// headers, TLS, compression and timeout from the environment. Its retries are
// off, as they hide the cause of a failure and then drop the spans.
func (t target) connect() (*otlptrace.Exporter, error) {
	if !t.grpc {
		return otlptracehttp.New(context.Background(),
			otlptracehttp.WithEndpointURL(t.url),
			otlptracehttp.WithRetry(otlptracehttp.RetryConfig{Enabled: false}))
	}
	// By default gRPC takes up to two minutes to notice that a server is back.
	reconnect := grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 20 * time.Second}
	reconnect.Backoff.MaxDelay = 2 * time.Second
	return otlptracegrpc.New(context.Background(),
		otlptracegrpc.WithEndpointURL(t.url),
		otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig{Enabled: false}),
		otlptracegrpc.WithDialOption(grpc.WithConnectParams(reconnect)))
}

// closeTimeout is how long Close waits for a back end that takes nothing.
func closeTimeout() time.Duration {
	_, value := setting("TIMEOUT")
	if ms, err := strconv.Atoi(value); err == nil && ms > 0 {
		return time.Duration(ms) * time.Millisecond
	}
	return 2500 * time.Millisecond
}
