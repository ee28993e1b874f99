package testenv

import (
	"bufio"
	"fmt"
	"os/exec"
	"testing"
)

// StartEnvSetter starts a Python process with an empty environment, which lives until the test ends.
// set has the process set a variable, and returns once it has. Neither name nor value may have a space.
func StartEnvSetter(t testing.TB) (pid int, set func(name, value string)) {
	t.Helper()
	const script = "import os, sys\nfor line in sys.stdin: os.putenv(*line.split()); print(flush=True)"
	cmd := exec.CommandContext(t.Context(), Python(t, "3.14"), "-c", script)
	cmd.Env = []string{}
	in, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context has killed it.

	answers := bufio.NewScanner(out)
	set = func(name, value string) {
		t.Helper()
		if _, err := fmt.Fprintln(in, name, value); err != nil || !answers.Scan() {
			t.Fatal("Python has ended")
		}
	}
	// The first answer shows that the interpreter is up.
	set("STARTED", "1")
	return cmd.Process.Pid, set
}
