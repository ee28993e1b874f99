package e2e_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// An object is a part of the OCI's configuration of a container.
type object = map[string]any

// A container is one of runc's, set up much as Docker does. Its root has only the C library at first.
type container struct {
	t                       *testing.T
	id, bundle              string
	process, linux          object
	mounts                  []object
	namespaces, environment []string
}

func newContainer(t *testing.T) *container {
	testenv.NeedRoot(t)
	c := &container{
		t: t, id: fmt.Sprintf("%x", (rand.Text() + rand.Text())[:32]), bundle: t.TempDir(),
		process: object{"cwd": "/"}, namespaces: []string{"mount", "network", "ipc", "uts", "cgroup"},
	}
	// A relative path keeps the container under the test's own limits.
	c.linux = object{"cgroupsPath": "docker-" + c.id + ".scope"}
	c.mount("proc", "proc", "/proc")
	c.mount("sysfs", "sysfs", "/sys", "ro")
	for _, folder := range []string{"/dev", "/dev/shm", "/tmp"} {
		c.mount("tmpfs", "tmpfs", folder)
	}

	glibc := filepath.Dir(testenv.Glibc(t))
	for _, name := range []string{"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libresolv.so.2"} {
		c.copy(filepath.Join(glibc, name), filepath.Join(glibc, name))
	}
	loaders, _ := filepath.Glob("/lib*/ld-linux-*.so.?") // The pattern is valid.
	for _, loader := range loaders {
		c.copy(loader, loader)
	}
	return c
}

func (c *container) copy(from, to string) {
	content, err := os.ReadFile(from)
	check(c.t, err)
	to = filepath.Join(c.bundle, "root", to)
	check(c.t, os.MkdirAll(filepath.Dir(to), 0o755))
	check(c.t, os.WriteFile(to, content, 0o755))
}

func (c *container) mount(kind, source, destination string, options ...string) {
	c.mounts = append(c.mounts, object{"type": kind, "source": source, "destination": destination, "options": options})
}

// start returns runc's process, which has the command's streams and status.
func (c *container) start(argv ...string) *process {
	var namespaces []object
	for _, name := range c.namespaces {
		namespaces = append(namespaces, object{"type": name})
	}
	c.linux["namespaces"], c.process["args"], c.process["env"] = namespaces, argv, c.environment
	config, err := json.Marshal(object{
		"ociVersion": "1.0.2", "hostname": c.id[:12], "root": object{"path": "root", "readonly": true},
		"process": c.process, "mounts": c.mounts, "linux": c.linux,
	})
	check(c.t, err)
	check(c.t, os.WriteFile(filepath.Join(c.bundle, "config.json"), config, 0o600))

	runc := []string{testenv.Program(c.t, "runc", "/usr/sbin/runc"), "--root", filepath.Join(c.bundle, "state")}
	// A container that has ended is deleted already.
	c.t.Cleanup(func() { _ = commandOf(runc, "delete", "--force", c.id).Run() })
	return start(c.t, commandOf(runc, "run", "--bundle", c.bundle, "--pid-file", filepath.Join(c.bundle, "pid"), c.id))
}

// pid returns the host's for the container's first process.
func (c *container) pid() string {
	pid, err := os.ReadFile(filepath.Join(c.bundle, "pid"))
	check(c.t, err)
	return string(pid)
}

const containerLimit = 3 << 30

// startInContainer starts a job as a user that the host lacks, at paths that the host lacks, with PyTorch on an overlay.
func startInContainer(t *testing.T, j job) (*container, *process) {
	c := newContainer(t)
	c.copy(j.path(t), "/app/"+j.script)
	c.copy(filepath.Join(filepath.Dir(j.path(t)), "harness.py"), "/app/harness.py")
	c.mount("overlay", "overlay", "/opt/env", fmt.Sprintf("lowerdir=%s:%s", filepath.Dir(filepath.Dir(j.Python)), t.TempDir()))
	c.namespaces, c.environment = append(c.namespaces, "pid"), []string{"PAUSES=5"}
	c.process["user"], c.process["noNewPrivileges"] = object{"uid": 4321, "gid": 4321}, true
	c.linux["resources"] = object{"memory": object{"limit": containerLimit}}
	c.linux["seccomp"] = object{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": []object{{"names": []string{"bpf", "ptrace"}, "action": "SCMP_ACT_ERRNO"}}}
	p := c.start(append([]string{"/opt/env/bin/python", "-B", "/app/" + j.script}, j.args...)...)
	p.awaitOutput("paused")
	return c, p
}

// A place is where memphase runs. It starts memphase there, with a folder at the same path.
type place func(t *testing.T, folder string, args ...string) *process

func onHost(t *testing.T, _ string, args ...string) *process {
	return start(t, command(t, nil, args...))
}

// inNeighbour is a container that has the host's PIDs and cgroups, and the DaemonSet's capabilities with what older kernels need.
func inNeighbour(t *testing.T, folder string, args ...string) *process {
	c := newContainer(t)
	c.copy(binary, "/usr/bin/memphase")
	c.mount("bind", folder, folder, "bind")
	c.mount("bind", "/sys/fs/cgroup", "/sys/fs/cgroup", "rbind", "ro")
	capabilities := []string{"CAP_BPF", "CAP_PERFMON", "CAP_SYS_PTRACE", "CAP_CHECKPOINT_RESTORE", "CAP_DAC_READ_SEARCH", "CAP_SYS_ADMIN"}
	c.process["capabilities"] = object{"bounding": capabilities, "effective": capabilities, "permitted": capabilities}
	return c.start(append([]string{"/usr/bin/memphase"}, args...)...)
}

func TestJobInContainer(t *testing.T) {
	j := torchJob(testenv.TorchCPU(t), "host.py", "tensors")
	for name, startMemphase := range map[string]place{"from the host": onHost, "from a neighbour": inNeighbour} {
		t.Run(name, func(t *testing.T) {
			c, job := startInContainer(t, j)
			folder := t.TempDir()
			recording, ready := filepath.Join(folder, "job.db"), filepath.Join(folder, "ready")
			tracer := startMemphase(t, folder, "attach", "-o", recording, "--ready-file", ready, c.pid())
			tracer.await("it was ready", func() bool { return exists(ready) })
			job.resume()
			tr := conclude(t, job, tracer, recording)

			if !(guestJob{script: "/app/host.py"}).leakIsIn(tr.report) || len(tr.problems()) != 1 {
				t.Errorf("want a leak of 4 MiB of tensors a step, got %+v", tr.Findings)
			}
			tr.wantAllSteps(t)
			if p := tr.main(t); fmt.Sprint(p.PID) != c.pid() || p.InnerPID != 1 || p.Container != c.id {
				t.Errorf("the job is pid %d, and %d in container %q; want %s, and 1 in %s", p.PID, p.InnerPID, p.Container, c.pid(), c.id)
			}
			if got := only(t, tr.Ledgers, "cgroup").Figures["limit_bytes"]; got != containerLimit {
				t.Errorf("the container's limit is %d", got)
			}
			wantText(t, &tracer.stderr, "kept.append(torch.ones(MIB))", "held by kept[*]")
			if refusal := refused.FindString(jsonOf(t, folder) + tracer.stderr.String()); refusal != "" {
				t.Errorf("something was out of reach: %s", refusal)
			}
		})
	}
}
