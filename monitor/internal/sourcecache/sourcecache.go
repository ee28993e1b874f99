// Package sourcecache keeps the files of a process's own code, and picks out the lines that findings point to, or that set a holder.
//
// A file is read as it first shows in a stack, for by the time of a finding the process may
// be gone, or the file edited. Only the cited lines reach the recording.
package sourcecache

import (
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"unique"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// What is held of one process's code, and what is recorded.
const (
	maxSourceFiles, maxSourceBytes = 256, 8 << 20
	maxSourceLines, maxLineLength  = 256, 200
)

// A Reader returns a file of a process, with its literals masked. It may wait for the file system.
type Reader func(p *record.Process, file string) (string, error)

// A Cache holds the files of one process.
type Cache struct {
	// readFile is nil if no source is wanted.
	readFile Reader
	stacks   map[*record.Stack]bool
	asked    map[string]bool
	cited    []record.Source
	// setters has the inferred stacks, by the variable that they set. firstPaths are those of the first search.
	setters    map[variable]setter
	firstPaths map[path]bool

	// reading lets one file be read at a time. A read may hang on a file server, and then holds up no other process.
	reading sync.Mutex

	// mu guards the rest.
	mu sync.Mutex
	// Ranks run the same code, and share one copy.
	texts map[string]unique.Handle[string]
	size  int
	// newCells are the cells among the texts that have not been cited.
	newCells []string
}

// New returns an empty Cache, which stays so if read is nil.
func New(read Reader) *Cache { return &Cache{readFile: read} }

// Prefetch starts to read the files that are new in an update.
func (c *Cache) Prefetch(update *record.Update) {
	const remembered = 4096
	if c.readFile == nil || update.Process.Python == "" || update.Process.Ending != "" {
		return
	}
	if c.stacks == nil || len(c.stacks) > remembered {
		c.stacks = make(map[*record.Stack]bool)
	}
	see := func(stack *record.Stack) {
		if stack != nil && !c.stacks[stack] {
			c.stacks[stack] = true
			c.askFor(stack, update.Process)
		}
	}
	for _, interval := range update.Intervals {
		see(interval.Stack)
		for _, change := range interval.Changes {
			see(change.Stack)
		}
	}
	for _, snapshot := range update.Snapshots {
		see(snapshot.Stack)
	}
}

func (c *Cache) askFor(stack *record.Stack, p record.Process) {
	for _, f := range stack.Frames {
		file := f.Function.File
		if f.Function.Kind != record.PythonCode || c.asked[file] || len(c.asked) >= maxSourceFiles || !phase.IsOwn(f.Function) {
			continue
		}
		if c.asked == nil {
			c.asked = make(map[string]bool)
		}
		c.asked[file] = true
		go c.read(&p, file)
	}
}

func (c *Cache) read(p *record.Process, file string) {
	c.reading.Lock()
	defer c.reading.Unlock()
	text, err := c.readFile(p, file)
	if err != nil {
		slog.Debug("cannot read a source file", "pid", p.PID, "file", file, "error", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Without the file, a finding still has its name and the line's number.
	if err != nil || c.size+len(text) > maxSourceBytes {
		return
	}
	if c.texts == nil {
		c.texts = make(map[string]unique.Handle[string])
	}
	c.texts[file], c.size = unique.Make(text), c.size+len(text)
	if record.CellNumber(file) > 0 {
		c.newCells = append(c.newCells, file)
	}
}

// Cited returns the lines that findings have pointed to so far.
func (c *Cache) Cited() []record.Source { return c.cited }

// Cite adds the lines that some findings point to, and those that a notebook's cells begin with.
func (c *Cache) Cite(findings []diagnose.Finding) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.citeCells()
	for _, f := range findings {
		frames := slices.Concat([]record.Frame{f.Site, f.Caller}, f.Stack.Frames)
		for _, part := range f.Also {
			frames = append(frames, part.Site, part.Caller)
		}
		for _, frame := range frames {
			if frame.Function == nil || frame.Function.Kind != record.PythonCode || len(c.cited) >= maxSourceLines {
				continue
			}
			text, ok := c.texts[frame.Function.File]
			if !ok {
				continue
			}
			c.cite(record.Source{File: frame.Function.File, Line: frame.Line}, text.Value())
			// The advice must not be what the code does already.
			if f.Advice.Remedy == diagnose.UseNoGrad {
				if source, found := noGradAround(frame, text.Value()); found {
					c.cite(source, text.Value())
				}
			}
		}
	}
}

// citeCells adds the first line of code of each new cell of a notebook, and leaves room for the findings.
func (c *Cache) citeCells() {
	for _, file := range c.newCells {
		text := c.texts[file].Value()
		blank := text[:len(text)-len(strings.TrimLeft(text, " \t\n"))]
		if len(c.cited) < maxSourceLines/2 {
			c.cite(record.Source{File: file, Line: 1 + strings.Count(blank, "\n")}, text)
		}
	}
	c.newCells = nil
}

func (c *Cache) cite(source record.Source, text string) {
	if !slices.ContainsFunc(c.cited, func(known record.Source) bool { return known.Line == source.Line && known.File == source.File }) {
		source.Text = lineOf(text, source.Line)
		c.cited = append(c.cited, source)
	}
}

// noGradAround returns the with statement or the decorator that turns autograd off for a frame's line, if its function has one.
func noGradAround(frame record.Frame, text string) (source record.Source, found bool) {
	lines := strings.Split(text, "\n")
	depth, inFunction := math.MaxInt, true
	for number := min(frame.Line, len(lines)); number > 0; number-- {
		line := lines[number-1]
		source = record.Source{File: frame.Function.File, Line: number, Text: strings.TrimSpace(line)}
		indent := indentOf(line)
		switch {
		case !inFunction && !strings.HasPrefix(source.Text, "@"):
			return source, false
		case inFunction && (source.Text == "" || indent >= depth || strings.HasPrefix(source.Text, "#")):
		case source.TurnsOffGradients():
			return source, true
		case inFunction:
			depth, inFunction = indent, !strings.HasPrefix(strings.TrimPrefix(source.Text, "async "), "def ")
		}
	}
	return source, false
}

func lineOf(text string, number int) string {
	for line := range strings.Lines(text) {
		if number--; number > 0 {
			continue
		}
		if line = strings.TrimSpace(line); len(line) > maxLineLength {
			return strings.ToValidUTF8(line[:maxLineLength], "") + "..."
		}
		return strings.Clone(line)
	}
	return ""
}

// Close lets go of the files, and of any that is still being read.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stacks, c.asked, c.texts, c.newCells, c.size = nil, nil, nil, nil, maxSourceBytes
}
