package phase

// A Timeline is the history of a process, cut into steps and phases.
type Timeline struct {
	// Steps are the complete steps, oldest first. A live timeline keeps only
	// the latest ones.
	Steps []*Step
	// Count is the number of complete steps.
	Count int
	// Windows is set if no loop was found, so that the steps are windows of time.
	Windows bool
}
