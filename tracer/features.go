package tracer

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// ErrPrivilege is returned if this process may not trace.
var ErrPrivilege = errors.New("tracing needs root")

// Privileged reports whether this process has the capabilities that tracing needs.
func Privileged() bool {
	return checkPrivileges() == nil
}

// checkPrivileges comes before any use of BPF, whose errors would mislead.
func checkPrivileges() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	var missing []string
	if sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
		missing = append(missing, "CAP_SYS_ADMIN")
	}
	if sets[0].Effective&(1<<unix.CAP_SYS_PTRACE) == 0 {
		missing = append(missing, "CAP_SYS_PTRACE")
	}
	switch {
	case missing != nil && os.Geteuid() == 0:
		return fmt.Errorf("%w with %s: start the container with --privileged, or run memphase on the host",
			ErrPrivilege, strings.Join(missing, " and "))
	case missing != nil:
		return fmt.Errorf("%w: run this command with sudo", ErrPrivilege)
	case inUserNamespace():
		return fmt.Errorf("%w on the host, not in a user namespace: run memphase outside the container", ErrPrivilege)
	}
	return nil
}

func inUserNamespace() bool {
	const initial = 0xeffffffd
	var stat unix.Stat_t
	return unix.Stat("/proc/self/ns/user", &stat) == nil && stat.Ino != initial
}

// checkKernel looks for what the programs cannot do without.
func checkKernel() error {
	if runtime.GOARCH != "amd64" {
		return fmt.Errorf("memphase traces x86-64 only, and this is %s", runtime.GOARCH)
	}
	if _, err := os.Stat("/sys/kernel/btf/vmlinux"); err != nil {
		return errors.New("this kernel has no BTF: mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF")
	}
	if _, err := os.Stat("/sys/bus/event_source/devices/uprobe"); err != nil {
		return errors.New("this kernel has no uprobes: boot one built with CONFIG_UPROBE_EVENTS")
	}
	if Privileged() && errors.Is(features.HaveProgramHelper(ebpf.Kprobe, asm.FnLoop), ebpf.ErrNotSupported) {
		return fmt.Errorf("kernel %s lacks bpf_loop: boot 5.17 or later", kernelRelease())
	}
	return nil
}

// haveSoundUprobeMulti reports whether uprobe_multi exists, and its PID filter
// matches all the threads of a process. The first version matched only one. The
// fix also changed the error for a negative PID, which gives it away.
func haveSoundUprobeMulti() bool {
	if features.HaveBPFLinkUprobeMulti() != nil {
		return false
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type:         ebpf.Kprobe,
		AttachType:   ebpf.AttachTraceUprobeMulti,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	if err != nil {
		return false
	}
	defer program.Close()
	self, err := link.OpenExecutable("/proc/self/exe")
	if err != nil {
		return false
	}
	probe, err := self.UprobeMulti(nil, program, &link.UprobeMultiOptions{Addresses: []uint64{1}, PID: math.MaxUint32})
	if err == nil {
		_ = probe.Close() // No process has that PID.
	}
	return errors.Is(err, unix.EINVAL)
}

func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // It cannot fail.
	return unix.ByteSliceToString(name.Release[:])
}

// returnProbesTripSeccomp reports whether a kernel makes a return probe issue a
// system call that seccomp filters see. Docker's default filter fails it, which
// kills the process.
func returnProbesTripSeccomp(release string) bool {
	v := make([]int, 3)
	_, _ = fmt.Sscanf(release, "%d.%d.%d", &v[0], &v[1], &v[2]) // A missing part counts as zero.
	between := func(first, fixed []int) bool {
		return slices.Compare(v, first) >= 0 && slices.Compare(v, fixed) < 0
	}
	return between([]int{6, 11, 0}, []int{6, 12, 14}) || between([]int{6, 13, 0}, []int{6, 13, 3})
}
