package memory

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

func metric(name string) int64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// heapInUse counts garbage too.
func heapInUse() int64 { return metric("/memory/classes/heap/objects:bytes") }

// heapAllocated only ever grows.
func heapAllocated() int64 { return metric("/gc/heap/allocs:bytes") }

// liveHeap runs the collector to find what is no garbage.
func liveHeap() int64 {
	runtime.GC()
	return metric("/gc/heap/live:bytes")
}

// leastGarbage keeps collections of a small heap as rare as Go makes them.
const leastGarbage = 32 << 20

// garbagePercent is GOGC for a heap of which some bytes hold pointers. Go lets garbage grow to the size of the whole
// heap, but a collection takes no time for tensors, so they need not double.
func garbagePercent(live, withPointers int64) int {
	return int(min(100, 100*(leastGarbage+withPointers+live/16)/max(live, 1)))
}

var startPacing = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		pace(struct{}{})
	}
})

// pace runs again after each collection.
func pace(struct{}) {
	debug.SetGCPercent(garbagePercent(metric("/gc/heap/live:bytes"), metric("/gc/scan/heap:bytes")))
	runtime.AddCleanup(new(*byte), pace, struct{}{})
}
