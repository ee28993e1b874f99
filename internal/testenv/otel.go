package testenv

import (
	"os"
	"strings"
	"testing"
)

// UnsetOTel removes OpenTelemetry's variables, so that the developer's own back end gets nothing. It is for TestMain.
func UnsetOTel() {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
}

// SetOTel sets variables, given as NAME=value with spaces between them. In a name, ~ stands for OTEL_EXPORTER_OTLP_.
func SetOTel(t testing.TB, variables string) {
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(strings.Replace(name, "~", "OTEL_EXPORTER_OTLP_", 1), value)
	}
}
