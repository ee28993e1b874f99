package e2e_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/internal/testenv/sudotest"
)

func deployFile(t *testing.T, name string) string {
	return filepath.Join(testenv.Root(t), "deploy", name)
}

func readDeployFile(t *testing.T, name string) string {
	content, err := os.ReadFile(deployFile(t, name))
	check(t, err)
	return string(content)
}

// unitCapabilities returns those that systemd would give the service.
func unitCapabilities(t *testing.T) (names []string) {
	for line := range strings.Lines(readDeployFile(t, "systemd/memphase.service")) {
		if list, ok := strings.CutPrefix(line, "CapabilityBoundingSet="); ok {
			names = append(names, strings.Fields(list)...)
		}
	}
	if names == nil {
		t.Fatal("the unit does not bound its capabilities")
	}
	return names
}

// withOnly returns the words that run a command as root with just some capabilities.
func withOnly(t *testing.T, capabilities []string) []string {
	set := "-all"
	for _, name := range capabilities {
		set += ",+" + strings.ToLower(strings.TrimPrefix(name, "CAP_"))
	}
	return []string{testenv.Program(t, "setpriv"), "--no-new-privs", "--inh-caps=-all", "--bounding-set=" + set}
}

func commandOf(words []string, args ...string) *exec.Cmd {
	return exec.Command(words[0], slices.Concat(words[1:], args)...)
}

// needNoSysAdmin ends a test on the kernels for which the unit has its drop-in.
func needNoSysAdmin(t *testing.T) {
	testenv.NeedRoot(t)
	out, _ := commandOf(withOnly(t, unitCapabilities(t)), binary, "check").Output() // The test will show any other failure.
	if reason := regexp.MustCompile(`CAP_SYS_ADMIN (on kernel|while).*`).Find(out); reason != nil {
		testenv.Missing(t, "tracing needs %s", reason)
	}
}

// A guestJob leaks tensors as an ordinary user, in a cgroup of its own. It waits
// before its first step, and again before its last.
type guestJob struct {
	*process
	script, cgroup string
}

func startGuestJob(t *testing.T) guestJob {
	j, cache := torchJob(testenv.TorchCPU(t), "host.py", "tensors"), testenv.Cache(t)
	cgroup, _ := newCgroup(t)
	user := sudotest.New(t, sudotest.NoRights)
	script := user.Install(j.path(t))
	user.Install(filepath.Join(filepath.Dir(j.path(t)), "harness.py"))
	user.Expose(cache)
	user.Env = append(user.Env, "PAUSES=0,39")

	p := start(t, user.Command(j.Python, "-B", script, "tensors"))
	p.awaitOutput("paused before 0")
	check(t, os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), []byte(p.pid()), 0))
	return guestJob{p, script, cgroup}
}

// startNode returns once the probes are on, or memphase has given up.
func (j guestJob) startNode(t *testing.T, words []string) (node *process, folder string) {
	ready := filepath.Join(t.TempDir(), "ready")
	folder = t.TempDir()
	node = start(t, commandOf(words, "node", "--cgroup", j.cgroup, "-o", folder, "--ready-file", ready))
	node.await("it was ready", func() bool {
		select {
		case <-node.done:
			return true
		default:
			return exists(ready)
		}
	})
	return node, folder
}

func recordingsIn(t *testing.T, folder string) []string {
	paths, err := filepath.Glob(filepath.Join(folder, "*.db"))
	check(t, err)
	return paths
}

func jsonOf(t *testing.T, folder string) string {
	out, _ := commandOf([]string{binary, "report", "--format", "json"}, recordingsIn(t, folder)...).Output()
	return string(out)
}

// wantFullTrace checks what takes privilege: uprobes for the tensors, the job's
// memory for the stack, and its page tables for the ledgers.
func (j guestJob) wantFullTrace(t *testing.T, words []string) report {
	node, folder := j.startNode(t, words)
	j.resume()
	j.awaitOutput("paused before 39")
	node.await("it took a census", func() bool {
		var r report
		_ = json.Unmarshal([]byte(jsonOf(t, folder)), &r) // There may be no recording yet.
		return slices.ContainsFunc(r.Ledgers, func(l ledger) bool { return l.Scope == "cgroup" })
	})
	j.resume()
	j.wantStatus(0)
	node.signal(syscall.SIGTERM)
	node.wantStatus(0)

	r := readReport(t, recordingsIn(t, folder)...)
	if !j.leakIsIn(r) {
		t.Errorf("want a leak of 4 MiB of tensors a step in %s, got %+v", j.script, r.Findings)
	}
	if host := only(t, r.main(t).Ledgers, "host"); host.line("files").Bytes == 0 || host.Figures["descriptors"] < 3 {
		t.Errorf("the ledger is %+v", host)
	}
	if refusal := refused.FindString(jsonOf(t, folder) + node.stderr.String()); refusal != "" {
		t.Errorf("something was out of reach: %s", refusal)
	}
	return r
}

var refused = regexp.MustCompile(`.*(permission denied|not permitted|read-only file system|cannot (read|probe|open)).*`)

func (j guestJob) leakIsIn(r report) bool {
	return slices.ContainsFunc(r.Findings, func(f finding) bool {
		return f.Layer == "cpu-tensor" && f.BytesPerStep == 4<<20 && f.Site.File == j.script && f.Site.Function == "tensors"
	})
}

func TestUnitCapabilitiesAreEnough(t *testing.T) {
	needNoSysAdmin(t)
	words := append(withOnly(t, unitCapabilities(t)), binary)
	startGuestJob(t).wantFullTrace(t, words)
}

func TestMissingCapabilityIsNamed(t *testing.T) {
	testenv.NeedRoot(t)
	all, folder := unitCapabilities(t), t.TempDir()
	for i, name := range all {
		words := withOnly(t, slices.Delete(slices.Clone(all), i, i+1))
		p := start(t, commandOf(words, binary, "attach", "-o", filepath.Join(folder, "job.db"), start(t, exec.Command("cat")).pid()))
		wantOneLine(t, p, 1, "tracing needs root with "+name+":")
	}
}

func TestDeployedFlagsExist(t *testing.T) {
	flag := regexp.MustCompile(`(?:^|[\s"])(--?[a-z][a-z-]*)`)
	for _, c := range []struct{ file, command, arguments string }{
		{"systemd/memphase.service", "node", `(?m)^ExecStart=\S+/memphase node (.*)`},
		{"Dockerfile", "node", `(?m)^CMD \["node", (.*)`},
		{"kubernetes/daemonset.yaml", "node", `args:\s+- node((?:\s+- -.*)+)`},
		{"slurm/memphase-slurm", "run", `(?m)^exec "\$memphase" run (.*)`},
	} {
		arguments := regexp.MustCompile(c.arguments).FindStringSubmatch(readDeployFile(t, c.file))
		if arguments == nil || !flag.MatchString(arguments[1]) {
			t.Fatalf("%s does not run memphase %s with flags", c.file, c.command)
		}
		help := memphase(t, c.command, "--help").wantStatus(0).stdout.String()
		for _, match := range flag.FindAllStringSubmatch(arguments[1], -1) {
			if !regexp.MustCompile(`(?m)^ +(-\w, )?` + match[1] + `[ ,]`).MatchString(help) {
				t.Errorf("%s uses %s, which memphase %s lacks", c.file, match[1], c.command)
			}
		}
	}
}

// systemd-analyze is given a root of its own, to find the binary in and no other units.
func TestSystemdAcceptsUnit(t *testing.T) {
	analyze, root := testenv.Program(t, "systemd-analyze"), t.TempDir()
	for path, content := range map[string]string{
		"etc/systemd/system/memphase.service":                  readDeployFile(t, "systemd/memphase.service"),
		"etc/systemd/system/memphase.service.d/sys-admin.conf": readDeployFile(t, "systemd/sys-admin.conf"),
		"etc/systemd/system/sysinit.target":                    "[Unit]\n",
		"usr/local/bin/memphase":                               "",
	} {
		check(t, os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o755))
		check(t, os.WriteFile(filepath.Join(root, path), []byte(content), 0o644))
	}
	check(t, os.Chmod(filepath.Join(root, "usr/local/bin/memphase"), 0o755))
	// An unknown key or system call is only a warning.
	if out, err := exec.Command(analyze, "verify", "--root", root, "memphase.service").CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("systemd-analyze verify: %v\n%s", err, out)
	}
}

// slurmUser has memphase and its wrapper installed, and the variables that srun gives a task.
func slurmUser(t *testing.T, rights sudotest.Rights) (user *sudotest.User, wrapper string) {
	user = sudotest.New(t, rights)
	user.Install(binary)
	user.Env = append(user.Env, "SLURM_JOB_ID=812", "SLURM_STEP_ID=1", "SLURM_PROCID=3", "SLURM_LOCALID=1", "SLURM_NTASKS=4")
	return user, user.Install(deployFile(t, "slurm/memphase-slurm"))
}

func TestSlurmWrapper(t *testing.T) {
	j, cache := plainJob(t, "native.py", "mmap", "leaky"), testenv.Cache(t)
	user, wrapper := slurmUser(t, sudotest.Passwordless)
	script := user.Install(j.path(t))
	user.Install(filepath.Join(filepath.Dir(j.path(t)), "harness.py"))
	user.Expose(cache)

	start(t, user.Command(wrapper, "--phase", "two words=exchange", "--", j.Python, "-B", script, "mmap", "leaky")).wantStatus(0)
	r := readReport(t, filepath.Join(user.Home, "memphase-812/step1-task3.db"))
	if rank := r.main(t).Rank; len(r.Findings) != 1 || r.Findings[0].Phase != "two words" || rank == nil || *rank != 3 {
		t.Errorf("want a leak in the phase that the flag names, in rank 3, got %+v", r)
	}

	user.Env = append(user.Env, "SLURM_RESTART_COUNT=1", "SLURM_PROCID=0", "MEMPHASE_DIR=my scratch")
	wantText(t, &start(t, user.Command(wrapper, "sh", "-c", "exit 7")).wantStatus(7).stderr, `memphase report my\ scratch/memphase-812-restart1`)
	if path := filepath.Join(user.Home, "my scratch/memphase-812-restart1/step1-task0.db"); !exists(path) {
		t.Errorf("the requeued job has no %s", path)
	}
}

func TestSlurmWrapperRunsJobThatItCannotTrace(t *testing.T) {
	for cause, c := range map[string]struct {
		rights   sudotest.Rights
		variable string
	}{
		"ask an administrator":    {sudotest.NoRights, "MEMPHASE_DIR=."},
		"sudo with no password":   {sudotest.WithPassword, "MEMPHASE_DIR=."},
		"set MEMPHASE_DIR":        {sudotest.Passwordless, "MEMPHASE_DIR=/etc"},
		"memphase is not on PATH": {sudotest.Passwordless, "PATH=/usr/bin:/bin"},
	} {
		t.Run(cause, func(t *testing.T) {
			user, wrapper := slurmUser(t, c.rights)
			user.Env = append(user.Env, c.variable)
			p := start(t, user.Command(wrapper, "--native", "--", "sh", "-c", `printf %s "$1"; exit 7`, "sh", "-- a b")).wantStatus(7)
			wantText(t, &p.stderr, cause)
			if got := p.stdout.String(); got != "-- a b" {
				t.Errorf("stdout is %q, which is not just the job's", got)
			}
		})
	}
}

func TestSlurmWrapperMisused(t *testing.T) {
	for cause, args := range map[string][]string{
		"there is no command":    nil,
		"flags must end with --": {"--native", "echo", "ran"},
		"this is no Slurm job":   {"echo", "ran"},
	} {
		cmd := exec.Command(deployFile(t, "slurm/memphase-slurm"), args...)
		cmd.Env = append(os.Environ(), "SLURM_JOB_ID=")
		p := start(t, cmd).wantStatus(125)
		wantText(t, &p.stderr, cause, "usage: srun")
		if out := p.stdout.String(); out != "" {
			t.Errorf("%v printed %q", args, out)
		}
	}
}
