package memory

import (
	"runtime/debug"
	"slices"
	"sync"
)

// LargeBuffer is the size beyond which a buffer is lent by Take, and not kept by one worker. Such a buffer does not stay
// in a core's cache, so nothing is lost when the next model or the next worker uses it.
const LargeBuffer = 4 << 20

// page is the unit in which Go allocates large objects.
const page = 8 << 10

// manyBytes of new allocations are worth a collection, and returning them to the system.
const manyBytes = 128 << 20

var buffers struct {
	sync.Mutex
	idle [][]byte
	// returnedAt is all that had been allocated when the system last got garbage back.
	returnedAt int64
}

// Take returns at least size bytes of arbitrary content, aligned to a page. It panics with a ShortageError if they
// cannot fit even though only one sample is running.
func Take(size int) []byte {
	buffers.Lock()
	defer buffers.Unlock()
	best := -1
	for i, b := range buffers.idle {
		if len(b) >= size && len(b) <= 2*size && (best < 0 || len(b) <= len(buffers.idle[best])) {
			best = i
		}
	}
	if best >= 0 {
		b := buffers.idle[best]
		buffers.idle = slices.Delete(buffers.idle, best, best+1)
		return b
	}
	// The new buffer can serve in place of these, which would pile up as samples grow longer.
	buffers.idle = slices.DeleteFunc(buffers.idle, func(b []byte) bool { return len(b) < size && size <= 2*len(b) })
	size += -size & (page - 1)
	makeRoom(int64(size))
	return make([]byte, size)
}

func makeRoom(size int64) {
	b := current.Load()
	need := func() int64 { return outsideHeap + heapInUse() + size }
	if need() <= b.limit {
		return
	}
	returnAll()
	if need() > b.limit && running.Load() <= 1 {
		panic(ShortageError{"at least", need(), b.limit})
	}
}

// Give takes back all of a large buffer, such as one from Take. One that is never given back is collected as usual.
func Give(b []byte) {
	buffers.Lock()
	defer buffers.Unlock()
	buffers.idle = append(buffers.idle, b[:cap(b)])
}

func dropIdle() {
	buffers.Lock()
	defer buffers.Unlock()
	buffers.idle = nil
}

// returnGarbage keeps what comes next from being laid out beside the dead buffers of a pass, or the garbage before one.
func returnGarbage() {
	buffers.Lock()
	defer buffers.Unlock()
	if heapAllocated()-buffers.returnedAt >= manyBytes {
		returnAll()
	}
}

// Dropped says that some bytes which have long been in use are garbage now. If they are many, the system gets them back.
func Dropped(bytes int64) {
	buffers.Lock()
	defer buffers.Unlock()
	if bytes >= leastGarbage/2 {
		returnAll()
	}
}

func returnAll() {
	buffers.idle, buffers.returnedAt = nil, heapAllocated()
	debug.FreeOSMemory()
}
