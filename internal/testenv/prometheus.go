package testenv

import "testing"

// Prometheus returns the paths of the prometheus and promtool programs.
func Prometheus(t testing.TB) (server, promtool string) {
	t.Helper()
	return provisioned(t, "prometheus", "prometheus/bin/prometheus"), provisioned(t, "prometheus", "prometheus/bin/promtool")
}
