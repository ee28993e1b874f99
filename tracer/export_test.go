package tracer

// MisplaceFrames gives the kernel a wrong offset for a process's frames, as a
// patched interpreter that passes the checks of its file would.
func (t *Tracer) MisplaceFrames(pid int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.processes {
		if p.PID == pid {
			layout := p.python.Layout
			layout.Code += 8
			return t.kernel.Interpreters.Put(p.id(), layout)
		}
	}
	return nil
}
