package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/terminal"
)

// outputFlags say where a result goes, and in which form.
type outputFlags struct {
	format, path string
	formats      []string
}

var suffixes = map[string][]string{"html": {".html", ".htm"}, "json": {".json"}, "pprof": {".pprof", ".prof", ".pb.gz"}, "torch": {".pickle", ".pkl"}}

// hints say what to do with a file of some format.
var hints = map[string]string{
	"html": "open it in a browser", "pprof": "read it with go tool pprof -top -lines",
	"torch": "drop it on pytorch.org/memory_viz, or read it with python -m torch.cuda._memory_viz stats",
}

func (f *outputFlags) register(flags *pflag.FlagSet, formats ...string) {
	f.formats, flags.SortFlags = formats, false
	flags.StringVar(&f.format, "format", "", "the `kind` of output: "+english.WordSeries(formats, "or")+" (default: as the name after -o suggests, or text)")
	flags.StringVarP(&f.path, "output", "o", "", "the `file` to write, which must not exist, or a pipe (default: stdout)")
}

func (f *outputFlags) check() error {
	if f.format == "" {
		f.format = "text"
		for format, endings := range suffixes {
			if slices.ContainsFunc(endings, func(suffix string) bool { return strings.HasSuffix(strings.ToLower(f.path), suffix) }) {
				f.format = format
			}
		}
	}
	switch {
	case !slices.Contains(f.formats, f.format):
		return fmt.Errorf("there is no format %q: use %s", f.format, english.WordSeries(f.formats, "or"))
	case (f.format == "html" || f.format == "pprof" || f.format == "torch") && f.path == "" && terminal.Is(os.Stdout):
		return fmt.Errorf("--format %s is not for a terminal: add -o report%s", f.format, suffixes[f.format][0])
	}
	return nil
}

func (f *outputFlags) toStdout() bool { return f.path == "" || f.path == "-" }

func (f *outputFlags) style() text.Style {
	if f.toStdout() {
		return terminal.Style(os.Stdout)
	}
	return text.Style{}
}

// isStream reports whether the path is such as /dev/stdout or a pipe, to write to which destroys nothing.
func (f *outputFlags) isStream() bool {
	// Another user's could lead anywhere.
	var entry unix.Stat_t
	if unix.Lstat(f.path, &entry) != nil || entry.Uid != 0 && int(entry.Uid) != os.Geteuid() {
		return false
	}
	info, err := os.Stat(f.path)
	return err == nil && info.Mode()&(fs.ModeCharDevice|fs.ModeNamedPipe) != 0
}

// checkFree saves the user a long wait for an error.
func (f *outputFlags) checkFree() error {
	if _, err := os.Lstat(f.path); err == nil && !f.toStdout() && !f.isStream() {
		return f.taken()
	}
	return nil
}

func (f *outputFlags) taken() error {
	return fmt.Errorf("%s already exists: remove it, or choose another name", f.path)
}

// deliver writes all of a result, or none.
func (f *outputFlags) deliver(write func(io.Writer) error) error {
	var result bytes.Buffer
	if err := write(&result); err != nil {
		return err
	}
	if f.toStdout() && f.format == "text" && terminal.Page(result.Bytes()) {
		return nil
	}
	if f.toStdout() {
		_, err := result.WriteTo(os.Stdout)
		return err
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_EXCL
	if f.isStream() {
		flags = os.O_WRONLY | unix.O_NONBLOCK
	}
	file, err := os.OpenFile(f.path, flags, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return f.taken()
	} else if errors.Is(err, unix.ENXIO) {
		return fmt.Errorf("nothing reads from %s: start its reader first, or name a new file with -o", f.path)
	}
	if err == nil {
		_, err = result.WriteTo(file)
		if err = errors.Join(err, file.Close()); err != nil && flags&os.O_CREATE != 0 {
			_ = os.Remove(f.path) // Half a report would only be in the way of the next try.
		}
	}
	if err != nil {
		return fmt.Errorf("%w: choose another place with -o", err)
	}
	if hint := hints[f.format]; hint != "" && terminal.Is(os.Stderr) {
		say("wrote " + f.path + "; " + hint)
	}
	return nil
}
