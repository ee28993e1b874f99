package launch

// The first arguments that select the hidden stages.
const (
	rootStage   = "__elevate" // followed by the path of each pipe
	tracerStage = "__tracer"
)

// Three pipes join the front process and the tracer, whose standard streams
// they become. The messages on them are in gob, which keeps a path or variable
// that is not UTF-8 intact.
const (
	controlPipe = iota // one order; closing it stops the tracer
	statusPipe         // a status when ready, one for each line to show, and a last one when done
	stderrPipe
	pipeCount
)

// An order tells the tracer what to do. It carries the environment because
// OTEL_EXPORTER_OTLP_HEADERS holds secrets, and sudo logs its command line.
type order struct {
	Env     []string
	Umask   int
	Request []byte
}

type status struct {
	Line string
	Done bool
	Err  string
}
