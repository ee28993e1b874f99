package record

import (
	"regexp"
	"slices"
)

// A Source is a line of the job's code. Only those that findings point to are kept, and the first of a notebook's cells.
type Source struct {
	File string
	Line int
	// Text has no indentation. It comes from the job, and may hold any bytes.
	Text string
}

// SourceOf returns the line of code at a frame, or "" if it was not saved.
func (p *Process) SourceOf(f Frame) string {
	i := slices.IndexFunc(p.Sources, func(s Source) bool { return f.Function != nil && s.Line == f.Line && s.File == f.Function.File })
	if i < 0 {
		return ""
	}
	return p.Sources[i].Text
}

var noGrad = regexp.MustCompile(`^(with |@).*\b(no_grad|inference_mode)\b`)

// TurnsOffGradients reports whether the line begins a block, or decorates a function, that runs without autograd.
func (s Source) TurnsOffGradients() bool { return noGrad.MatchString(s.Text) }
