package kernels

import (
	"slices"
	"sync"
	"unsafe"
)

// workspace holds the cache-sized buffers that one thread needs during one operation.
type workspace struct {
	panels, rows, columns, bias []float32
	offsets, taps               []int
	line                        []byte
	corrections                 []int32
	masks                       []uint64
}

// idle keeps workspaces for reuse. Unlike a sync.Pool it never drops one, so a warm run allocates nothing.
var idle struct {
	sync.Mutex
	list []*workspace
}

func acquireWorkspace() *workspace {
	idle.Lock()
	defer idle.Unlock()
	if len(idle.list) == 0 {
		return &workspace{}
	}
	w := idle.list[len(idle.list)-1]
	idle.list = idle.list[:len(idle.list)-1]
	return w
}

func (w *workspace) release() {
	idle.Lock()
	defer idle.Unlock()
	idle.list = append(idle.list, w)
}

// sized returns the first n elements of a buffer, which it grows if need be. Their values are arbitrary.
func sized[T any](buffer *[]T, n int) []T {
	*buffer = slices.Grow((*buffer)[:0], n)
	return (*buffer)[:n]
}

// aligned returns the n elements of buffer that start at its first cache line. It needs lineWords to spare.
func aligned(buffer []float32, n int) []float32 {
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(buffer))) / 4 % lineWords)
	return buffer[skip : skip+n]
}

func divideUp(n, by int) int { return (n + by - 1) / by }
