package kernels

import (
	"runtime/debug"
	"sync"
)

// Parallel cuts [0, n) into at most threads runs, calls work on each at the same time, and waits. Parts are
// numbered from 0, so that each can own a piece of scratch. A panic in any part reaches the caller.
//
// A closure passed as work is allocated on the heap. Code that must not allocate on one thread calls its
// loop directly in that case.
func Parallel(threads, n int, work func(part, lo, hi int)) {
	parts := min(threads, n)
	if parts <= 1 {
		work(0, 0, n)
		return
	}
	var group sync.WaitGroup
	panics := make([]any, parts)
	run := func(part int) {
		defer func() { panics[part] = recover() }()
		work(part, n*part/parts, n*(part+1)/parts)
	}
	for part := 1; part < parts; part++ {
		group.Go(func() {
			debug.SetPanicOnFault(true) // a mapped model may be cut short
			run(part)
		})
	}
	run(0)
	group.Wait()
	for _, p := range panics {
		if p != nil {
			panic(p)
		}
	}
}
