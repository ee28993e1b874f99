package terminal

import (
	"bytes"
	"os"
	"os/exec"
	"os/signal"

	"golang.org/x/sys/unix"
)

// Page shows a text in the user's pager if its start would scroll off the screen, and reports whether it did.
func Page(text []byte) bool {
	size, err := unix.IoctlGetWinsize(int(os.Stdout.Fd()), unix.TIOCGWINSZ)
	if err != nil || size.Row == 0 || bytes.Count(text, []byte("\n")) < int(size.Row) || !CanDraw(os.Stdout) || !Is(os.Stdin) || inBackground(os.Stdout) {
		return false
	}
	pager, chosen := os.LookupEnv("PAGER")
	if !chosen {
		pager, _ = exec.LookPath("less")
	}
	if pager == "" {
		return false
	}
	cmd := exec.Command("sh", "-c", pager)
	// The user's own settings come last, and win. Under sudo, less must not offer a shell.
	cmd.Env = append([]string{"LESS=RX", "LESSCHARSET=utf-8", "LESSSECURE=1"}, os.Environ()...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(text), os.Stdout, os.Stderr
	// Ctrl-C is for the pager.
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	defer signal.Stop(interrupts)
	const notFound = 127
	_ = cmd.Run()
	return cmd.ProcessState != nil && cmd.ProcessState.ExitCode() != notFound
}
