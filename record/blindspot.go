package record

// A Blindspot is memory that a process uses, and that no layer shows. No verdict on such a process is clean.
type Blindspot string

// The blind spots.
const (
	// RefusedLibraries is the memory of libraries whose file system has refused memphase.
	RefusedLibraries Blindspot = "libraries"
	// BeneathROCm is all that a build of PyTorch for ROCm has on a GPU, but for its tensors and its cache.
	BeneathROCm Blindspot = "rocm"
	// InXLAPool is JAX's arrays on a GPU.
	InXLAPool Blindspot = "xla"
)

// Explain says what is unseen, and why.
func (b Blindspot) Explain() string {
	switch b {
	case RefusedLibraries:
		return "memphase may not read some of the job's libraries, so tensors, CUDA's calls and Python's stacks may be missing; " +
			"a user's FUSE mount refuses root, so give memphase CAP_SETUID and CAP_SETGID to read it as the job's user, or run it as that user and without sudo"
	case BeneathROCm:
		return "this PyTorch is built for ROCm, and memphase has never met a real one: it traces the tensors, as cuda-tensor, " +
			"and cannot see what HIP, RCCL and other libraries allocate, pinned memory, the GPU's totals, or tensors in a pause of the probes"
	case InXLAPool:
		return "JAX's arrays on a GPU lie in a pool that XLA takes in advance, and memphase cannot see inside it"
	default:
		return "memphase cannot see the memory of " + string(b)
	}
}
