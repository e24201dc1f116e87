package engine

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/dustin/go-humanize"

	"qtool/internal/memory"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// alignment is a cache line. Go aligns the sizes that sizeClass gives at least this well.
const alignment = 64

// buffer is storage that one or more slots refer to.
type buffer struct {
	bytes []byte
	refs  int
}

// slot is where a worker keeps one value. The buffer is nil when the storage is not the worker's.
type slot struct {
	tensor.Tensor
	buffer *buffer
}

// borrow makes the slot describe t's storage. The slot keeps its own copy of the shape.
func (s *slot) borrow(t *tensor.Tensor) {
	s.Type, s.Shape, s.Bytes, s.Items = t.Type, append(s.Shape[:0], t.Shape...), t.Bytes, t.Items
}

// store is a worker's storage, and the ops.Memory of the step that it is running.
type store struct {
	slots   []slot
	current *step
	pool    pool
	scratch arena
	// largeScratch is what the step has been given beside the arena.
	largeScratch []*buffer
	// unasked describes the outputs that a kernel makes beyond those of its node.
	unasked []*tensor.Tensor
}

// reset takes back every buffer, including those of the last results or of a run that failed.
func (m *store) reset() {
	m.releaseScratch()
	for i := range m.slots {
		m.release(i)
	}
}

func (m *store) tensor(slot int) *tensor.Tensor {
	if slot == noSlot {
		return nil
	}
	return &m.slots[slot].Tensor
}

// tensors lists the values of slots, reusing the storage of list.
func (m *store) tensors(list []*tensor.Tensor, slots []int) []*tensor.Tensor {
	list = list[:0]
	for _, slot := range slots {
		list = append(list, m.tensor(slot))
	}
	return list
}

// allocate gives a slot a buffer of its own.
func (m *store) allocate(slot int, t tensor.DType, shape []int) *tensor.Tensor {
	m.release(slot)
	size, s := tensor.Count(shape)*t.Size(), &m.slots[slot]
	s.buffer = m.pool.get(size)
	s.borrow(&tensor.Tensor{Type: t, Shape: shape, Bytes: s.buffer.bytes[:size:size]})
	return &s.Tensor
}

// share makes the slot dst hold the same value as src.
func (m *store) share(dst, src int) {
	m.release(dst)
	to, from := &m.slots[dst], &m.slots[src]
	to.borrow(&from.Tensor)
	if to.buffer = from.buffer; to.buffer != nil {
		to.buffer.refs++
	}
}

func (m *store) release(slots ...int) {
	for _, slot := range slots {
		if s := &m.slots[slot]; s.buffer != nil {
			m.pool.put(s.buffer)
			s.buffer, s.Bytes = nil, nil
		}
	}
}

// spent returns the set of s's inputs whose storage nothing else will read.
func (m *store) spent(s *step) uint64 {
	set := s.lastReads
	for rest := set; rest != 0; rest &= rest - 1 {
		i := bits.TrailingZeros64(rest)
		if b := m.slots[s.in[i]].buffer; b == nil || b.refs > 1 {
			set &^= 1 << i
		}
	}
	return set
}

func (m *store) Output(i int, t tensor.DType, shape []int) *tensor.Tensor {
	if i < len(m.current.out) {
		return m.allocate(m.current.out[i], t, shape)
	}
	return m.describeUnasked(i, t, shape, m.Scratch(tensor.Count(shape)*t.Size()))
}

func (m *store) View(i, src int, shape []int) *tensor.Tensor {
	s := m.current
	if i >= len(s.out) {
		from := m.tensor(s.in[src])
		return m.describeUnasked(i, from.Type, shape, from.Bytes)
	}
	m.share(s.out[i], s.in[src])
	view := m.tensor(s.out[i])
	view.Shape = append(view.Shape[:0], shape...)
	return view
}

func (m *store) Scratch(bytes int) []byte {
	if bytes <= memory.LargeBuffer {
		return m.scratch.get(bytes)
	}
	b := m.pool.get(bytes)
	m.largeScratch = append(m.largeScratch, b)
	return b.bytes[:bytes:bytes]
}

func (m *store) releaseScratch() {
	m.scratch.reset()
	for _, b := range m.largeScratch {
		m.pool.put(b)
	}
	m.largeScratch = slices.Delete(m.largeScratch, 0, len(m.largeScratch))
}

func (m *store) describeUnasked(i int, t tensor.DType, shape []int, bytes []byte) *tensor.Tensor {
	for len(m.unasked) <= i {
		m.unasked = append(m.unasked, new(tensor.Tensor))
	}
	out := m.unasked[i]
	out.Type, out.Shape, out.Bytes = t, append(out.Shape[:0], shape...), bytes
	return out
}

// pool keeps free buffers by size class. It hands out the one freed last, which is likeliest
// to be in cache. Large buffers are only borrowed, from the whole process.
type pool struct {
	free  [classesPerOctave * bits.UintSize][]*buffer
	total int
}

const (
	// classesPerOctave bounds what rounding up wastes of the values that a backward pass holds.
	classesPerOctave = 4
	// oversize is how many classes larger a free buffer may be than the smallest that would do.
	oversize = 2 * classesPerOctave
	// largestSmall is the size up to which Go aligns only powers of two.
	largestSmall = 32 << 10
)

func octaveOf(size int) int { return bits.Len(uint(max(size, alignment) - 1)) }

// sizeClass returns the smallest class that holds size bytes, and the size of its buffers.
func sizeClass(size int) (class, rounded int) {
	octave := octaveOf(size)
	if size <= largestSmall {
		return classesPerOctave * octave, 1 << octave
	}
	step := 1 << octave / (2 * classesPerOctave)
	below := (1<<octave - size) / step
	return classesPerOctave*octave - below, 1<<octave - below*step
}

func (p *pool) get(size int) *buffer {
	if size > memory.LargeBuffer {
		checkTotal(p.total + size)
		b := &buffer{bytes: memory.Take(size), refs: 1}
		p.total += len(b.bytes)
		return b
	}
	class, rounded := sizeClass(size)
	for k := class; k <= class+oversize; k++ {
		if last := len(p.free[k]) - 1; last >= 0 {
			b := p.free[k][last]
			p.free[k], b.refs = p.free[k][:last], 1
			return b
		}
	}
	checkTotal(p.total + rounded)
	p.total += rounded
	return &buffer{bytes: make([]byte, rounded), refs: 1}
}

func (p *pool) put(b *buffer) {
	switch b.refs--; {
	case b.refs > 0:
	case len(b.bytes) > memory.LargeBuffer:
		p.total -= len(b.bytes)
		memory.Give(b.bytes)
	default:
		class, _ := sizeClass(len(b.bytes))
		p.free[class] = append(p.free[class], b)
	}
}

// checkTotal panics with an error when what a worker holds at once is beyond the limit.
func checkTotal(bytes int) {
	if limit := 4 * ops.MaxTensorBytes; bytes > limit {
		panic(fmt.Errorf("the run needs more than the limit of %s at once", humanize.IBytes(uint64(limit))))
	}
}

// arena hands out scratch storage, all of which is taken back at once.
type arena struct {
	bytes []byte
	used  int
}

func (a *arena) reset() { a.used = 0 }

func (a *arena) get(size int) []byte {
	start := a.used
	a.used += (size + alignment - 1) &^ (alignment - 1)
	if a.used > len(a.bytes) {
		// What was handed out stays in the old storage; next time, all of it fits in the new.
		checkTotal(a.used)
		a.bytes = make([]byte, 1<<octaveOf(a.used))
	}
	return a.bytes[start : start+size : start+size]
}
