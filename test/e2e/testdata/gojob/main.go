// A Go job, whose runtime would crash on a return address that a probe had changed.
// It grows and moves its stacks, collects, and leaks through cgo.
package main

// #include <stdlib.h>
// #include <string.h>
// void leak(void) { for (int i = 0; i < 200; i++) memset(malloc(2000), 1, 2000); }
import "C"

import (
	"fmt"
	"runtime"
	"time"
)

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		C.leak()
		runtime.GC()
		return 0
	}
	return 1 + descend(depth-1)
}

func main() {
	const steps, depth = 300, 5000
	for range steps {
		result := make(chan int)
		go func() { result <- descend(depth) }()
		if <-result != depth {
			panic("a wrong result")
		}
		time.Sleep(20 * time.Millisecond)
	}
	fmt.Println("done")
}
