package launch

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// printSignals names each signal that it gets, until its input ends.
func printSignals() error {
	signals := make(chan os.Signal, 16)
	for _, sig := range relayed {
		signal.Notify(signals, sig)
	}
	go func() {
		for sig := range signals {
			fmt.Printf("<%v>\n", sig)
		}
	}()
	fmt.Println("ready")
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func needCgo(t *testing.T) {
	t.Helper()
	info, _ := debug.ReadBuildInfo()
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"}) {
		t.Skip("needs cgo")
	}
}

// expectSignal checks that sig is the next one that the job gets.
func (s *session) expectSignal(sig unix.Signal) {
	s.t.Helper()
	s.expect("<")
	if got := s.expect(">"); got != sig.String() {
		s.t.Fatalf("the job got %q, want %q", got, sig)
	}
}

func TestSignalsReachJob(t *testing.T) {
	for _, setUp := range []string{":", "trap '' HUP INT"} {
		s := onPipes(t, command(t, "sh", "-c", setUp+`; exec "$0" run "$0" signals`, self(t)))
		s.expect("ready")
		for _, sig := range relayed {
			must(t, s.Process.Signal(sig))
			s.expectSignal(sig)
		}
		must(t, s.in.Close())
		s.expectExit(0)
	}
}

func TestKeysReachJobOnce(t *testing.T) {
	for key, sig := range map[string]unix.Signal{"\x03": unix.SIGINT, "\x1c": unix.SIGQUIT} {
		s := onTerminal(t, command(t, self(t), "run", self(t), "signals"))
		s.expect("ready")

		// With the relay held back, a second copy cannot merge with the first.
		must(t, s.Process.Signal(unix.SIGSTOP))
		must(t, unix.Waitid(unix.P_PID, s.Process.Pid, nil, unix.WSTOPPED, nil))
		s.send(key)
		s.expectSignal(sig)
		must(t, s.Process.Signal(unix.SIGCONT))
		for range 2 {
			must(t, s.Process.Signal(unix.SIGTERM))
			s.expectSignal(unix.SIGTERM)
		}
		s.send("\x04")
		s.expectExit(0)
	}
}

func TestKeysReachJobInOwnGroup(t *testing.T) {
	s := onTerminal(t, command(t, self(t), "run", "setsid", self(t), "signals"))
	s.expect("ready")
	s.send("\x03")
	s.expectSignal(unix.SIGINT)
}

func TestKillReachesJobOnTerminal(t *testing.T) {
	needCgo(t)
	s := onTerminal(t, command(t, self(t), "run", self(t), "signals"))
	s.expect("ready")
	must(t, s.Process.Signal(unix.SIGINT))
	s.expectSignal(unix.SIGINT)
}

func TestHangupReachesJobOfSessionLeader(t *testing.T) {
	s := onTerminal(t, command(t, self(t), "run", "sh", "-c", "echo ready; exec sleep 60"))
	s.expect("ready")
	must(t, s.in.Close())
	s.expectExit(128 + int(unix.SIGHUP))
}

func TestOwnSignalsDoNotReturnToJob(t *testing.T) {
	needCgo(t)
	s := onPipes(t, command(t, self(t), "run", "sh", "-c", `kill -USR1 $PPID; exec "$0" signals`, self(t)))
	if before := s.expect("ready"); strings.Contains(before, "<") {
		t.Fatalf("the job got %s", before)
	}
	must(t, s.Process.Signal(unix.SIGTERM))
	s.expectSignal(unix.SIGTERM)
}
