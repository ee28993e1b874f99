package e2e_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/promtest"
	"github.com/memphase/memphase/internal/testenv"
)

var screenshots = flag.String("screenshots", "", "the `folder` in which TestCluster saves what Jaeger shows")

// Two nodes that never talk trace one job, in which one rank leaks, and a healthy one.
func TestCluster(t *testing.T) {
	const (
		jobID, trace = "torchrun/nightly-17", "4bf92f3577b34da6a3ce929d0e0e4736"
		leakyRank    = 2
		perStep      = 2048 * 128 * 4
	)
	torch, jaeger := testenv.TorchCPU(t), otlptest.StartJaeger(t)
	script := torchJob(torch, "frameworks/cluster.py")
	machines := []*machine{newMachine(t, "n1"), newMachine(t, "n2")}
	var nodes []*process
	var targets []string
	for _, m := range machines {
		node := m.node(nil, "--otlp-endpoint", jaeger.HTTP, "--metrics-listen", "0")
		node.awaitOutput("/metrics\n")
		nodes, targets = append(nodes, node), append(targets, regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(node.stderr.String()))
	}
	prometheus := promtest.Start(t, targets...)

	// torchrun listens on every interface, so the jobs get a network of their own.
	network := start(t, exec.Command(testenv.Program(t, "unshare"), "--net", "sh", "-c", `"$0" link set lo up && echo up && read -r _`, testenv.Program(t, "ip")))
	network.awaitOutput("up")
	stop := filepath.Join(t.TempDir(), "stop")
	launch := func(m *machine, env []string, args ...string) *process {
		env = slices.Concat(torch.Env, env, []string{"STOP=" + stop, "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"})
		return m.start(env, slices.Concat([]string{"--net=/proc/" + network.pid() + "/ns/net", torch.Python, "-B"}, args)...)
	}
	var jobs []*process
	for i, ranks := range []string{"2", "1"} {
		jobs = append(jobs, launch(machines[i], []string{"TRACEPARENT=00-" + trace + "-00f067aa0ba902b7-01"},
			"-m", "torch.distributed.run", "--nnodes=2", fmt.Sprint("--node-rank=", i), "--nproc-per-node="+ranks,
			"--master-addr=127.0.0.1", "--rdzv-id=nightly-17", script.path(t), fmt.Sprint(leakyRank)))
	}
	jobs = append(jobs, launch(machines[1], []string{"RANK=0", "WORLD_SIZE=1", "MASTER_ADDR=127.0.0.1", "MASTER_PORT=29600"}, script.path(t)))

	nodes[1].awaitOutput("phase validate/forward")
	// The free pages of the heap that the leak pins can grow at the same rate.
	leaks := prometheus.Await(t, fmt.Sprintf(`memphase_leak_per_step_bytes{memphase_job=%q, memphase_layer!="heap"} == %d`, jobID, perStep))
	if l := leaks[0].Labels; len(leaks) != 1 || l["memphase_rank"] != fmt.Sprint(leakyRank) || l["memphase_phase"] != "validate/forward" || l["instance"] != targets[1] {
		t.Errorf("Prometheus has the leaks %v", leaks)
	}
	prometheus.Await(t, `ALERTS{alertname="MemphaseLeak", memphase_job="`+jobID+`"}`)
	prometheus.Await(t, `count(memphase_steps_total{memphase_job="`+jobID+`", memphase_rank!=""} > 15) == 3`)
	prometheus.Await(t, `memphase_steps_total{memphase_job!="`+jobID+`", memphase_rank="0"} > 15`)

	failing := map[string]string{"memphase.job": jobID, "error": "true"}
	errors := jaeger.Search(t, "cluster.py", failing, func(spans otlptest.Spans) bool { return len(spans.Named("validate/forward").Errors()) > 0 }).Errors()
	for _, span := range errors {
		if span.Attributes["memphase.rank"] != int64(leakyRank) || span.Resource["host.name"] != "n2" || span.Name != "validate/forward" && span.Name != "finding" {
			t.Fatalf("the search for errors finds %+v", span)
		}
	}

	check(t, os.WriteFile(stop, nil, 0o600))
	for _, job := range jobs {
		job.wantStatus(0)
	}
	for i, m := range machines {
		m.stop(nodes[i], syscall.SIGTERM).wantStatus(0)
		if got := m.recordings(); len(got) != i+1 {
			t.Errorf("node %d has the recordings %v, want one for each job", i+1, got)
		}
	}

	// The healthy job has the same script, and so the same service.
	all := jaeger.Await(t, "cluster.py", func(spans otlptest.Spans) bool {
		ranks := make(map[string]bool)
		for _, span := range spans {
			ranks[fmt.Sprint(span.Attributes["memphase.job"] == jobID, span.Attributes["memphase.rank"])] = true
		}
		return len(ranks) == 4
	})
	for _, span := range all {
		ours := span.Attributes["memphase.job"] == jobID
		if span.Error && (!ours || span.Attributes["memphase.rank"] != int64(leakyRank)) || span.Name == "steps" && slices.Contains(span.Links, trace) != ours {
			t.Fatalf("a span has the wrong status or links: %+v", span)
		}
	}

	folders := []string{machines[0].folder, machines[1].folder}
	r := readReport(t, folders...)
	// The leak may also pin free pages of the heap, which is a note.
	if p := r.problems(); len(p) != 1 || p[0].Site.Line != script.line(t, "validate") || p[0].BytesPerStep != perStep {
		t.Errorf("the recordings have the findings %+v", r.Findings)
	}
	text := memphase(t, append([]string{"report"}, folders...)...).wantStatus(0)
	wantText(t, &text.stdout, fmt.Sprintf("on rank %d alone, of 3", leakyRank), "3 ranks on 2 hosts")

	if *screenshots != "" {
		t.Log(&nodes[0].stderr, &nodes[1].stderr, &text.stdout)
		// The page is blank if it has to scroll.
		leaking := slices.MinFunc(errors.Named("validate/forward"), func(a, b otlptest.Span) int { return a.Start.Compare(b.Start) })
		screenshot(t, jaeger.UI+"/trace/"+leaking.TraceID+"?uiFind="+leaking.ID, "jaeger-trace.png")
	}
}

func screenshot(t *testing.T, page, name string) {
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--user-data-dir=" + t.TempDir(), "--hide-scrollbars", "--window-size=1900,800", "--virtual-time-budget=10000",
		"--screenshot=" + filepath.Join(*screenshots, name), page,
	}
	// Chromium has no sandbox for root.
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	start(t, exec.Command(testenv.Program(t, "chromium"), args...)).wantStatus(0)
}
