package stack

import (
	"encoding/binary"
	"slices"

	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/native"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// maxNativeDepth is MAX_NATIVE_DEPTH of bpf/native.h.
const maxNativeDepth = 1024

// An unwinder walks the native stacks of one process.
type unwinder struct {
	kernel  *kernel.Kernel
	process *tracee.Process
	// text says whose code lies where.
	text alloctable.RangeMap[text]
	// copies holds the stack that each thread is sending.
	copies map[uint32]*stackCopy
	// rules holds the rules that have been looked up, by return address.
	rules map[uint64]knownRule
}

func newUnwinder(k *kernel.Kernel, p *tracee.Process) unwinder {
	return unwinder{kernel: k, process: p, copies: make(map[uint32]*stackCopy), rules: make(map[uint64]knownRule)}
}

// kernelBases has the kernel's name for each base of a rule. Any other ends the stack.
var kernelBases = map[native.Base]bpf.KernelUnwindBase{
	native.SP: bpf.KernelUnwindBaseBASE_SP, native.BP: bpf.KernelUnwindBaseBASE_BP, native.Realigned: bpf.KernelUnwindBaseBASE_REALIGNED,
}

func kernelBase(base native.Base) bpf.KernelUnwindBase {
	if known, ok := kernelBases[base]; ok {
		return known
	}
	return bpf.KernelUnwindBaseBASE_END
}

type knownRule struct {
	native.Rule
	inKernel bool
}

// A stackCopy is some pages of a thread's stack.
type stackCopy struct {
	start uint64
	bytes []byte
}

// word yields 0 outside the copy.
func (c *stackCopy) word(address uint64) uint64 {
	if c == nil || address < c.start || address-c.start > uint64(len(c.bytes)-8) {
		return 0
	}
	return binary.LittleEndian.Uint64(c.bytes[address-c.start:])
}

func (u *unwinder) onPage(event *bpf.KernelPageEvent) {
	c := u.copies[event.Header.Thread]
	if c == nil || c.start+uint64(len(c.bytes)) != event.Address {
		c = &stackCopy{start: event.Address}
		u.copies[event.Header.Thread] = c
	}
	c.bytes = append(c.bytes, event.Bytes[:]...)
}

// A nativeFrame has no name yet.
type nativeFrame struct {
	text
	offset uint64
	// end is the address above its part of the stack.
	end uint64
}

// unwind returns the frames of the stack that a thread has sent, as unwind_frame
// of bpf/native.h finds them. The kernel gets the rules of the frames up to host, or
// of all if host is zero. It is told that the stack ends at a frame that evaluates Python's.
func (u *unwinder) unwind(thread uint32, registers *bpf.KernelRegisters, host uint64, evaluates func(nativeFrame) bool) (frames []nativeFrame) {
	stack := u.copies[thread]
	delete(u.copies, thread)

	ip, sp, bp, link := registers.Ip, registers.Sp, registers.Bp, registers.Link
	for ip != 0 && len(frames) < maxNativeDepth {
		// A call can be the last instruction of its function.
		code, mapped := u.text.At(ip - 1)
		frame := nativeFrame{text: code, offset: ip - 1 - code.base}
		rule, known := u.rules[ip]
		switch {
		case known:
		case code.module != nil:
			var err error
			offset := frame.offset
			rule.Rule, err = stall.Wait(u.process.Tasks, func() (native.Rule, error) { return code.module.Rule(offset), nil })
			if err != nil {
				return append(frames, frame)
			}
		case mapped || len(frames) == 0 || frames[len(frames)-1].module != nil:
			// A JIT's code may keep frame pointers. To follow them further is to guess.
			rule.Rule = native.FramePointer
		}
		if !rule.inKernel && (host == 0 || sp <= host) {
			sent := bpf.KernelUnwindRule{Base: kernelBase(rule.Base), Offset: rule.Offset, SavedBp: rule.SavedBP, SavedIp: rule.SavedIP}
			if evaluates(frame) {
				sent.Base = bpf.KernelUnwindBaseBASE_END
			}
			// Without it, the stack is only sent a few more times.
			_ = u.kernel.UnwindRules.Put(u.ruleKey(ip), sent)
			rule.inKernel = true
		}
		u.rules[ip] = rule

		frame.end, bp = step(rule.Rule, stack, sp, bp)
		frames = append(frames, frame)
		if frame.end < sp || frame.end == sp && rule.SavedIP != 0 {
			break
		}
		if rule.SavedIP != 0 {
			link = stack.word(frame.end + uint64(rule.SavedIP))
		}
		sp, ip, link = frame.end, native.CodeAddress(link), 0
		for _, probed := range slices.Backward(registers.Returns[:]) {
			if probed.Sp == sp && ip != 0 {
				ip = probed.Address
			}
		}
	}
	return frames
}

// step returns a caller's stack pointer, or zero, and its frame pointer.
func step(rule native.Rule, stack *stackCopy, sp, bp uint64) (uint64, uint64) {
	switch rule.Base {
	case native.SP:
		sp += uint64(rule.Offset)
	case native.BP:
		sp = bp + uint64(rule.Offset)
	case native.Realigned:
		return stack.word(bp + uint64(rule.Offset)), stack.word(bp)
	default:
		return 0, bp
	}
	if rule.SavedBP != 0 {
		bp = stack.word(sp + uint64(rule.SavedBP))
	}
	return sp, bp
}

func (u *unwinder) ruleKey(ip uint64) bpf.KernelBlockKey {
	return bpf.KernelBlockKey{Address: ip, Process: u.process.Key()}
}

// forgetRules drops the rules of the code in a range, and reports whether there were any.
func (u *unwinder) forgetRules(r alloctable.Range) (found bool) {
	for ip := range u.rules {
		if ip-1-r.Start < r.Size {
			// An entry that cannot be deleted was never made.
			_ = u.kernel.UnwindRules.Delete(u.ruleKey(ip))
			delete(u.rules, ip)
			found = true
		}
	}
	return found
}
