// Package promtest runs a real Prometheus for tests, on loopback.
package promtest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

// A Prometheus scrapes its targets every second, as the job "memphase", and
// evaluates the shipped alert rules.
type Prometheus struct {
	// URL is that of its API.
	URL string
}

// A Sample is one element of a query's result.
type Sample struct {
	Labels map[string]string
	Value  float64
}

const config = `
global: {scrape_interval: 1s, evaluation_interval: 250ms}
rule_files: [%q]
scrape_configs: [{job_name: memphase, static_configs: [{targets: %s}]}]
`

var listening = regexp.MustCompile(`msg="Listening on" .*address=(127\.0\.0\.1:\d+)`)

// Start runs Prometheus until the test ends. A target is HOST:PORT, and need not
// listen yet. The first scrape comes after 5 s, so start it early.
func Start(t testing.TB, targets ...string) *Prometheus {
	t.Helper()
	binary, _ := testenv.Prometheus(t)
	dir := t.TempDir()
	list, err := json.Marshal(targets)
	check(t, err)
	rules := filepath.Join(testenv.Root(t), "deploy/prometheus/alerts.yml")
	check(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, config, rules, list), 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	check(t, err)
	defer log.Close()

	// Without the last flag, which is hidden, it can take twice as long to find its targets.
	cmd := exec.Command(binary, "--config.file=prometheus.yml", "--storage.tsdb.path=data",
		"--web.listen-address=127.0.0.1:0", "--scrape.discovery-reload-interval=100ms")
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, []string{}, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-exited
	})

	p := new(Prometheus)
	var said []byte
	started := poll(func() bool {
		said, err = os.ReadFile(log.Name())
		check(t, err)
		select {
		case <-exited:
			t.Fatalf("Prometheus exited:\n%s", said)
		default:
		}
		match := listening.FindSubmatch(said)
		if match == nil {
			return false
		}
		p.URL = "http://" + string(match[1])
		response, err := http.Get(p.URL + "/-/ready")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	if !started {
		t.Fatalf("gave up waiting for Prometheus:\n%s", said)
	}
	return p
}

// Query returns the instant vector that an expression gives now. That is empty
// after a scrape that took over a second, so ask what has never been with
// last_over_time, and what is with Await.
func (p *Prometheus) Query(t testing.TB, query string) []Sample {
	t.Helper()
	var data struct {
		Result []struct {
			Metric map[string]string
			Value  [2]json.RawMessage
		}
	}
	p.call(t, "query", url.Values{"query": {query}}, &data)
	var samples []Sample
	for _, r := range data.Result {
		var text string
		check(t, json.Unmarshal(r.Value[1], &text))
		value, err := strconv.ParseFloat(text, 64)
		check(t, err)
		samples = append(samples, Sample{r.Metric, value})
	}
	return samples
}

// Await waits until an expression gives anything, and returns that.
func (p *Prometheus) Await(t testing.TB, query string) (samples []Sample) {
	t.Helper()
	if !poll(func() bool { samples = p.Query(t, query); return len(samples) > 0 }) {
		t.Fatalf("gave up waiting for %s; the targets are %v", query, p.Query(t, "up"))
	}
	return samples
}

// LabelValues returns the values of a label among the series that match a
// selector, in the way that Grafana asks for them.
func (p *Prometheus) LabelValues(t testing.TB, selector, label string) (values []string) {
	t.Helper()
	p.call(t, "label/"+label+"/values", url.Values{"match[]": {selector}}, &values)
	return values
}

func (p *Prometheus) call(t testing.TB, path string, arguments url.Values, data any) {
	t.Helper()
	response, err := http.Get(p.URL + "/api/v1/" + path + "?" + arguments.Encode())
	check(t, err)
	defer response.Body.Close()
	var reply struct {
		Error string
		Data  json.RawMessage
	}
	check(t, json.NewDecoder(response.Body).Decode(&reply))
	if reply.Error != "" {
		t.Fatalf("%v: %s", arguments, reply.Error)
	}
	check(t, json.Unmarshal(reply.Data, data))
}

// poll reports whether done came true. Its limit only turns a hang into a failure.
func poll(done func() bool) bool {
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
