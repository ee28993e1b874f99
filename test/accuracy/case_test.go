package accuracy_test

import "time"

// A Case is one way to run an example, and the verdict that it must get.
type Case struct {
	// Name is unique, and Script is a file in examples.
	Name, Script string
	Args         []string
	Python       Python
	// Env holds more variables, such as the stand-in's, as NAME=value.
	Env []string
	// MemoryLimit, unless it is zero, is that of a cgroup that the job gets to itself.
	MemoryLimit int64
	// Outsider, if set, holds the arguments for a second run of the script, which
	// is beside the job and not traced. It is ended when the job has.
	Outsider []string
	// Attach says that under a seed memphase attaches to the running job, before its fault begins.
	Attach bool
	// InSetUp says that the fault belongs to set-up, and so has no late form. In the
	// late variant only the failure is late, and memphase starts the job.
	InSetUp bool
	// Late is set in a late variant, to the time for which the job first runs busy, healthy steps.
	Late time.Duration
	// Fails is set if the job ends in a failure, unless it is fixed.
	Fails bool
	// Wants are the problems that must lead the report, in any order. A job that has
	// none is healthy. One that has some is run with --fixed too, and is then healthy.
	Wants []Want
	// Notes must be in the report as notes.
	Notes []Want
}

// lateVariants returns the late variant of each case.
func lateVariants(cases []Case, late time.Duration) (variants []Case) {
	for _, c := range cases {
		c.Name, c.Late, c.Attach = c.Name+".late", late, !c.InSetUp
		variants = append(variants, c)
	}
	return variants
}

// A Python is an interpreter and its packages.
type Python int

// The interpreters.
const (
	Plain Python = iota
	TorchCPU
	// TorchCUDA runs on the stand-in, whose GPUs all of the job's processes share.
	TorchCUDA
	Ray
	Frameworks
	JAX
)

// A Want is a finding. What is left empty may be anything.
type Want struct {
	// Kinds and Layers list what is right.
	Kinds, Layers []string
	// Phase is as the script itself names it. Its parts must be among the finding's, in order.
	Phase string
	// Line is the comment that the right lines end in, without its "# ".
	Line string
	// Ranks, if set, must each have the finding.
	Ranks []int
	// Says and Omits are words that the evidence, the holder and the advice together have and lack.
	Says, Omits []string
	// SaysOne, if set, are words of which they have at least one.
	SaysOne []string
	// PerStep, unless it is zero, is the bytes a step that the program keeps. The findings must add up to it, within 15%.
	PerStep int64
	// SaysEarly are more words for Says, such as a step's number, which a late variant does not ask for.
	SaysEarly []string
}
