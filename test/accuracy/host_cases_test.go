package accuracy_test

// hostCases are the faults in host memory, and the healthy jobs that resemble them.
var hostCases = []Case{
	{
		Name: "incident-host", Script: "incident_host.py", Python: Ray,
		MemoryLimit: 3 << 30, Outsider: []string{"--janitor"}, Attach: true, Fails: true,
		Wants: []Want{
			// The floats are Python's objects, and the lists of them are in the heap.
			{Kinds: []string{"leak"}, Layers: []string{"python", "heap"}, Phase: "fit", Line: "steady", Ranks: []int{1}},
			{Kinds: []string{"leak"}, Layers: []string{"heap"}, Phase: "validate", Line: "periodic", Ranks: []int{1}, Says: []string{"every 15 steps"}},
			{Kinds: []string{"removed-by-other"}, Layers: []string{"shm"}, Phase: "share_weights", Line: "shared", Ranks: []int{0}, Says: []string{"had mapped it"}},
		},
	},
	{
		Name: "fault-groups", Script: "fault_groups.py", Python: TorchCPU, Attach: true,
		Wants: []Want{{Kinds: []string{"leak"}, Layers: []string{"heap", "mmap"}, Phase: "reshard", Line: "culprit", Says: []string{"threads", "descriptors"}}},
	},
	{
		Name: "fault-aligned", Script: "fault_aligned.py", Python: TorchCPU, Attach: true,
		Wants: []Want{{Kinds: []string{"leak"}, Layers: []string{"heap"}, Phase: "swap_out", Line: "culprit"}},
	},
	{
		// The readers' threads allocate, so the phase is not one of the loop's.
		Name: "fault-arenas", Script: "fault_arenas.py", Python: TorchCPU, MemoryLimit: 640 << 20, Attach: true,
		Wants: []Want{{Kinds: []string{"fragmented", "cached-not-returned"}, Layers: []string{"heap"}, Line: "culprit", Says: []string{"malloc_trim", "MALLOC_ARENA_MAX"}}},
	},
	{
		Name: "fault-workers", Script: "fault_workers.py", Python: TorchCPU, Attach: true,
		Wants: []Want{{Kinds: []string{"leak"}, Layers: []string{"python"}, Line: "copies the page", Says: []string{"copy-on-write", "RSS"}}},
	},
	{
		Name: "fault-segments", Script: "fault_segments.py", Python: TorchCPU, Attach: true,
		Wants: []Want{
			{Kinds: []string{"leak"}, Layers: []string{"shm"}, Phase: "publish_weights", Line: "culprit"},
			{Kinds: []string{"orphaned"}, Layers: []string{"shm"}, Phase: "publish_weights", Line: "culprit"},
		},
	},
	{
		Name: "fault-killed-by-kernel", Script: "fault_killed.py", Python: TorchCPU,
		MemoryLimit: 768 << 20, Attach: true, Fails: true, Wants: killedByLeak("OOM killer"),
	},
	{
		Name: "fault-killed-by-supervisor", Script: "fault_killed.py", Args: []string{"--supervisor"}, Python: TorchCPU,
		MemoryLimit: 768 << 20, Attach: true, Fails: true, Wants: killedByLeak("sent it SIGKILL"),
	},

	{Name: "healthy-capped-cache", Script: "healthy_cache.py", Python: TorchCPU, Attach: true},
	{Name: "healthy-filling-buffer", Script: "healthy_buffer.py", Python: TorchCPU, Attach: true},
	{Name: "healthy-replaced-buffer", Script: "healthy_replaced.py", Python: TorchCPU, Attach: true},
	{Name: "healthy-sawtooth-collector", Script: "healthy_sawtooth.py", Python: TorchCPU, Attach: true},
	{Name: "healthy-sawtooth-epochs", Script: "healthy_sawtooth.py", Args: []string{"--epochs"}, Python: TorchCPU, Attach: true},
	{Name: "healthy-file-pages", Script: "healthy_files.py", Python: TorchCPU, MemoryLimit: 512 << 20, Attach: true},
	{Name: "healthy-sparse-mapping", Script: "healthy_sparse.py", Python: TorchCPU, Attach: true},
	{Name: "healthy-openmp-files", Script: "healthy_openmp.py", Python: TorchCPU, Attach: true},
}

func killedByLeak(how string) []Want {
	return []Want{
		{Kinds: []string{"oom"}, Says: []string{how, "file cache"}},
		{Kinds: []string{"leak"}, Layers: []string{"cpu-tensor"}, Phase: "predict", Line: "culprit"},
	}
}
