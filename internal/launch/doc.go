// Package launch starts a job as if memphase were not there, although tracing
// needs privilege that the job must not have.
//
// Under "sudo memphase run", [Invoker] finds who typed the command, and the job
// is demoted to that user. Under a plain "memphase run", the job is started as
// it is, and [Elevate] puts the tracer alone into a privileged process:
//
//	memphase (user) ─┬─ sudo ── memphase (root, exits at once)
//	                 │             └─ memphase (user with capabilities): the tracer
//	                 └─ job (user)
//
// A plain "memphase attach" has the same tracer, and no job of its own. sudo is given the
// executable's full path, as its PATH lacks a virtualenv.
//
// Under a memory limit, a privileged memphase has [Spawn] do the same without sudo. The tracer
// can then be in another cgroup than the job, and end before it.
package launch
