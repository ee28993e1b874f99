package kernel

import (
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
)

// errPrivilege starts each message about missing privileges.
var errPrivilege = errors.New("tracing needs root")

// ErrNeedsSudo ends each message about something that sudo would cure.
var ErrNeedsSudo = errors.New("run memphase with sudo")

// CheckPrivileges says what this process lacks to trace. Call it before any use of BPF, whose errors would mislead.
func CheckPrivileges() error {
	held, err := effectiveCapabilities()
	if err != nil {
		return err
	}
	root := os.Geteuid() == 0
	switch missing := english.WordSeries(held.missing(root), "and"); {
	case missing != "" && !root && held == 0:
		return fmt.Errorf("%w: %w", errPrivilege, ErrNeedsSudo)
	case missing != "" && !root:
		return fmt.Errorf("%w, or %s as well: %w", errPrivilege, missing, ErrNeedsSudo)
	case inUserNamespace():
		return fmt.Errorf("%w on the host, not in a user namespace: run memphase outside the container", errPrivilege)
	case missing != "":
		return fmt.Errorf("%w with %s: add that to the container or the service, or run memphase on the host", errPrivilege, missing)
	case held&capSysAdmin == 0:
		return checkWithoutSysAdmin()
	}
	return nil
}

// capabilities is a set, with a bit for each.
type capabilities uint64

const (
	capBPF               capabilities = 1 << unix.CAP_BPF
	capCheckpointRestore capabilities = 1 << unix.CAP_CHECKPOINT_RESTORE
	capDACOverride       capabilities = 1 << unix.CAP_DAC_OVERRIDE
	capDACReadSearch     capabilities = 1 << unix.CAP_DAC_READ_SEARCH
	capPerfmon           capabilities = 1 << unix.CAP_PERFMON
	capSysAdmin          capabilities = 1 << unix.CAP_SYS_ADMIN
	capSysPtrace         capabilities = 1 << unix.CAP_SYS_PTRACE
)

func effectiveCapabilities() (capabilities, error) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return 0, fmt.Errorf("read capabilities: %w", err)
	}
	return capabilities(sets[1].Effective)<<32 | capabilities(sets[0].Effective), nil
}

// missing names the narrowest capabilities that would complete a set. Root is
// there to trace anyone's jobs, and any other user only their own.
func (held capabilities) missing(root bool) (names []string) {
	need := func(name string, anyOf capabilities) {
		if held&anyOf == 0 {
			names = append(names, name)
		}
	}
	need("CAP_BPF", capBPF|capSysAdmin)
	need("CAP_PERFMON", capPerfmon|capSysAdmin)
	need("CAP_SYS_PTRACE", capSysPtrace)                             // for /proc/PID/mem
	need("CAP_CHECKPOINT_RESTORE", capCheckpointRestore|capSysAdmin) // for /proc/PID/map_files
	if root {
		need("CAP_DAC_READ_SEARCH", capDACReadSearch|capDACOverride) // both are their owner's alone
	}
	return names
}

// checkWithoutSysAdmin looks for the kernels on which no narrower capability will do.
func checkWithoutSysAdmin() error {
	// If no program loads at all, the loader can say more.
	if features.HaveProgramType(ebpf.Kprobe) == nil && !haveSoundUprobeMulti() {
		return fmt.Errorf("%w with CAP_SYS_ADMIN on kernel %s, for its perf uprobes: add that, or boot 6.10 or later",
			errPrivilege, Release())
	}
	if perfEventsRestricted() {
		return fmt.Errorf("%w with CAP_SYS_ADMIN while kernel.perf_event_paranoid is above 2: add that, or lower the sysctl to 2",
			errPrivilege)
	}
	return nil
}

// perfEventsRestricted reports whether perf events are refused at a level of
// perf_event_paranoid that Debian and Ubuntu have added, and make the default.
func perfEventsRestricted() bool {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Size: unix.PERF_ATTR_SIZE_VER0}
	fd, err := unix.PerfEventOpen(&attr, 0, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err == nil {
		_ = unix.Close(fd) // Nothing was counted.
	}
	// Seccomp and security modules refuse too, whatever the level.
	level, _ := proc.PerfEventParanoid()
	return errors.Is(err, unix.EACCES) && level > 2
}

func inUserNamespace() bool {
	const initial = 0xeffffffd
	inode, err := proc.Self().Namespace("user")
	return err == nil && inode != initial
}

// CheckSupport looks for what the programs cannot do without.
func CheckSupport() error {
	if err := proc.CheckOwn(); err != nil {
		return err
	}
	if _, err := os.Stat("/sys/kernel/btf/vmlinux"); err != nil {
		return errors.New("this kernel has no BTF: mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF")
	}
	if _, err := os.Stat("/sys/bus/event_source/devices/uprobe"); err != nil {
		return errors.New("this kernel has no uprobes: boot one built with CONFIG_UPROBE_EVENTS")
	}
	if CheckPrivileges() == nil && errors.Is(features.HaveProgramHelper(ebpf.Kprobe, asm.FnGetAttachCookie), ebpf.ErrNotSupported) {
		return fmt.Errorf("kernel %s cannot tell one probe from another: boot 5.15 or later", Release())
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
	self, err := link.OpenExecutable(ownExecutable)
	if err != nil {
		return false
	}
	probe, err := self.UprobeMulti(nil, program, &link.UprobeMultiOptions{Addresses: []uint64{1}, PID: math.MaxUint32})
	if err == nil {
		_ = probe.Close() // No process has that PID.
	}
	return errors.Is(err, unix.EINVAL)
}

// Release returns the version of the kernel, as uname -r does.
func Release() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // It cannot fail.
	return unix.ByteSliceToString(name.Release[:])
}
