package metrics

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/promtest"
	"github.com/memphase/memphase/internal/testenv"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testenv.Root(t), path))
	check(t, err)
	return string(text)
}

func TestAlertRules(t *testing.T) {
	_, promtool := testenv.Prometheus(t)
	for _, arguments := range []string{"check rules --lint-fatal alerts.yml", "check config prometheus.yml", "test rules alerts_test.yml"} {
		cmd := exec.Command(promtool, strings.Fields(arguments)...)
		cmd.Dir = filepath.Join(testenv.Root(t), "deploy/prometheus")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", arguments, err, out)
		}
	}
	tests, manual := read(t, "deploy/prometheus/alerts_test.yml"), read(t, "docs/telemetry.md")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, "deploy/prometheus/alerts.yml"), -1) {
		if !strings.Contains(tests, "alertname: "+alert[1]+"\n") || !strings.Contains(manual, "`"+alert[1]+"`") {
			t.Errorf("%s lacks a test, or a line in the manual", alert[1])
		}
	}
}

func TestPrometheus(t *testing.T) {
	r := newRig(t, Config{Listen: "0", Endpoint: otlptest.Dead(t)})
	r.Update([]*diagnose.Analysis{leaky(t)}, Own{})
	prometheus := promtest.Start(t, r.Address())
	// A rate takes two scrapes.
	prometheus.Await(t, "rate(memphase_steps_total[5m])")

	t.Run("alerts", func(t *testing.T) {
		for _, alert := range []string{"MemphaseLeak", "MemphaseExhaustionSoon"} {
			found := prometheus.Await(t, `ALERTS{alertname="`+alert+`"}`)
			equal(t, alert, len(found), 1)
			equal(t, "rank", found[0].Labels["memphase_rank"], "1")
			equal(t, "Prometheus's own job", found[0].Labels["job"], "memphase")
		}
		// promtool's tests have made-up series, so they cannot show that the names are real.
		selectors := regexp.MustCompile(`\b(memphase_\w+|up)\{.*?\}|memphase_\w+(_total|_seconds|_second|_queued|_incomplete)\b`).
			FindAllString(read(t, "deploy/prometheus/alerts.yml"), -1)
		if len(selectors) == 0 {
			t.Error("the rules have no selectors")
		}
		for _, selector := range selectors {
			prometheus.Await(t, selector)
		}
	})

	t.Run("manual", func(t *testing.T) {
		manual := read(t, "docs/telemetry.md")
		names := prometheus.LabelValues(t, `{__name__=~"memphase_.*"}`, "__name__")
		equal(t, "metrics", len(names), len(instruments))
		for _, i := range instruments {
			names = append(names, i.name)
		}
		for _, name := range names {
			if !strings.Contains(manual, "`"+name+"`") {
				t.Errorf("docs/telemetry.md lacks %s", name)
			}
		}
	})

	t.Run("dashboard, all", func(t *testing.T) { runDashboard(t, prometheus, nil) })
	t.Run("dashboard, one rank", func(t *testing.T) {
		runDashboard(t, prometheus, map[string]string{"job": "slurm-7", "host": "n17", "rank": "1", "layer": "cuda-tensor"})
	})
}

// runDashboard runs every query with the chosen values of the variables, or with "All".
func runDashboard(t *testing.T, prometheus *promtest.Prometheus, chosen map[string]string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Name, Query, AllValue string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr, LegendFormat string }
		}
	}
	text := read(t, "deploy/grafana/memphase.json")
	check(t, json.Unmarshal([]byte(text), &dashboard))

	values := map[string]string{"__rate_interval": "5m"}
	expand := func(query string) string {
		return os.Expand(query, func(name string) string {
			if values[name] == "" {
				t.Fatalf("%s has the unknown variable %s", query, name)
			}
			return values[name]
		})
	}
	for _, v := range dashboard.Templating.List {
		if v.Type == "datasource" {
			continue
		}
		call := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(expand(v.Query))
		if call == nil {
			t.Fatalf("cannot run %s", v.Query)
		}
		offered := prometheus.LabelValues(t, call[1], call[2])
		if values[v.Name] = v.AllValue; chosen != nil {
			values[v.Name] = chosen[v.Name]
		}
		if len(offered) == 0 || chosen != nil && !slices.Contains(offered, chosen[v.Name]) {
			t.Errorf("$%s offers %q", v.Name, offered)
		}
	}

	queries := 0
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("%s has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries++
			found := prometheus.Await(t, expand(target.Expr))
			for _, label := range regexp.MustCompile(`{{(\w+)}}`).FindAllStringSubmatch(target.LegendFormat, -1) {
				if found[0].Labels[label[1]] == "" {
					t.Errorf("%s: the legend's %s is not in %v", panel.Title, label[1], found[0].Labels)
				}
			}
		}
	}
	equal(t, "queries that were run", queries, strings.Count(text, `"expr"`))
}
