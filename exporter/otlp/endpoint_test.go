package otlp

import (
	"fmt"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
)

const tracesPath = "/v1/traces"

func TestConfigured(t *testing.T) {
	for _, test := range []struct {
		flag, env string
		want      bool
	}{
		{"", "", false},
		{"http://a", "", true},
		{"", "~ENDPOINT=http://a", true},
		{"", "~TRACES_ENDPOINT=http://a OTEL_TRACES_EXPORTER=console,otlp OTEL_SDK_DISABLED=false", true},
		{"", "~ENDPOINT=http://a OTEL_SDK_DISABLED=TRUE", false},
		{"", "~ENDPOINT=http://a OTEL_TRACES_EXPORTER=none", false},
		{"http://a", "OTEL_SDK_DISABLED=true", true},
	} {
		t.Run(test.env, func(t *testing.T) {
			testenv.SetOTel(t, test.env)
			equal(t, "configured", Configured(test.flag), test.want)
		})
	}
}

func TestResolve(t *testing.T) {
	for _, test := range []struct {
		flag, env string
		want      target
	}{
		{"http://a:4318", "~TRACES_ENDPOINT=http://b", target{"http://a:4318/v1/traces", false}},
		{"https://a/v1/traces", "", target{"https://a/v1/traces", false}},
		{"", "~ENDPOINT=http://a/otlp/", target{"http://a/otlp/v1/traces", false}},
		{"", "~ENDPOINT=http://a ~TRACES_ENDPOINT=http://b/c", target{"http://b/c", false}},
		{"http://a:4317/", "", target{"http://a:4317", true}},
		{"http://a:4317", "~PROTOCOL=grpc ~TRACES_PROTOCOL=http/json", target{"http://a:4317/v1/traces", false}},
		{"http://[::1]:9", "~PROTOCOL=grpc", target{"http://[::1]:9", true}},
	} {
		t.Run(test.flag+" "+test.env, func(t *testing.T) {
			testenv.SetOTel(t, test.env)
			if got, err := resolve(test.flag); err != nil || got != test.want {
				t.Errorf("got %v, %v", got, err)
			}
		})
	}
}

func TestCheckEndpoint(t *testing.T) {
	for _, test := range []struct{ flag, env, want string }{
		{"", "", "no OTLP endpoint"},
		{"localhost:4317", "", "--otlp-endpoint"},
		{"ftp://a", "", "not a URL"},
		{"http://", "", "not a URL"},
		{"http://a:99999", "", "not a URL"},
		{"http://a\nb", "", "not a URL"},
		{"", "~TRACES_ENDPOINT=a", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"},
		{"http://me:secret@a", "", "HEADERS"},
		{"http://a?token=secret", "", "HEADERS"},
		{"http://a", "~PROTOCOL=thrift", `"thrift" is not grpc`},
		{"https://a", "~CERTIFICATE=missing.pem", "no such file"},
		{"https://a", "~CERTIFICATE=endpoint_test.go", "no certificate in PEM"},
		{"https://a", "~CLIENT_KEY=endpoint_test.go", "set both"},
		{"http://a", "~HEADERS=a=b,Authorization:secret==", "OTEL_EXPORTER_OTLP_HEADERS: entry 2"},
		{"http://a", "~TRACES_HEADERS=token=secret%0A1", "OTEL_EXPORTER_OTLP_TRACES_HEADERS: entry 1"},
		{"http://a", "~HEADERS=token=secret%", "%25 for a percent sign"},
		{"http://a", "OTEL_ATTRIBUTE_COUNT_LIMIT=many", `"many" is not a whole number`},
		{"http://a", "OTEL_RESOURCE_ATTRIBUTES=team", "OTEL_RESOURCE_ATTRIBUTES"},
	} {
		t.Run(test.want, func(t *testing.T) {
			testenv.SetOTel(t, test.env)
			message := fmt.Sprint(CheckEndpoint(test.flag))
			oneLine(t, message, test.want)
			if strings.Contains(message, "secret") {
				t.Errorf("%q shows the secret", message)
			}
		})
	}
}

func TestStandardVariables(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		receiver, certificate := otlptest.StartTLS(t, protocol)
		testenv.SetOTel(t, strings.Join(receiver.Env(), " ")+" ~HEADERS=x-token=a%20b ~COMPRESSION=gzip"+
			" OTEL_SERVICE_NAME=policy OTEL_RESOURCE_ATTRIBUTES=team=vision,host.name=n18 OTEL_TRACES_SAMPLER=always_off")
		t.Setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", certificate)

		newRig(t, &otlptest.Receiver{Protocol: protocol}).finish(report(steps(1, 1)))
		equal(t, "header", receiver.Header("x-token"), "a b")
		includes(t, receiver.Spans()[0].Resource, otlptest.Attributes{
			"service.name": "policy", "team": "vision", "host.name": "n18", "memphase.job": "train.py",
		})
	})
}
