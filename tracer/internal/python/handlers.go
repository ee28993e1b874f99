package python

// A guard sends the exceptions of a stretch of code to a handler.
type guard struct {
	stretch
	handler int
}

// parseExceptionTable decodes co_exceptiontable.
func parseExceptionTable(data []byte) (guards []guard) {
	next := func() (value int) {
		for more := true; more && len(data) > 0; data = data[1:] {
			value, more = (value<<6|int(data[0]&63))&(1<<30-1), data[0]&64 != 0
		}
		return value
	}
	for len(data) > 0 {
		start, size, handler, _ := next(), next(), next(), next()
		guards = append(guards, guard{stretch{start, start + size}, handler})
	}
	return guards
}
