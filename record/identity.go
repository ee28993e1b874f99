package record

// An Identity places a process in a cluster. What is not known is left zero.
//
// It holds all that is recorded of a process's environment.
type Identity struct {
	// Job is the same for all the ranks of a job, on whichever node they run.
	Job string `json:"job,omitempty"`
	// JobName is what people call the job. Other jobs may have the same name.
	JobName string `json:"job_name,omitempty"`
	// Launcher gave the last part of the Job: torchrun, slurm, mpi, ray or
	// kubernetes, or torch if there is only the address at which the ranks meet.
	Launcher string `json:"launcher,omitempty"`
	// Allocation is the job of Slurm or Kubernetes. Several Jobs may run in one.
	Allocation string `json:"allocation,omitempty"`
	// Role tells apart the groups of a job that each have a rank 0.
	Role string `json:"role,omitempty"`
	// RankFrom is the variable that gave the rank.
	RankFrom  string `json:"rank_from,omitempty"`
	WorldSize int    `json:"world_size,omitempty"`
	// Worker is set if the rank is only inherited, as that of a loader's worker is.
	Worker bool `json:"worker,omitempty"`

	// UID is the real user, as the tracer's user namespace numbers it.
	UID int `json:"uid,omitempty"`
	// InnerPID is the PID in the process's own namespace, if that is not the tracer's.
	InnerPID     int    `json:"inner_pid,omitempty"`
	ContainerID  string `json:"container_id,omitempty"`
	PodUID       string `json:"pod_uid,omitempty"`
	PodName      string `json:"pod_name,omitempty"`
	PodNamespace string `json:"pod_namespace,omitempty"`

	// TraceParent is the W3C trace context that the job was given.
	TraceParent string `json:"traceparent,omitempty"`
}
