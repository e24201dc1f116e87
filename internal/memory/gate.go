package memory

import (
	"math"
	"runtime"
	"sync"
	"sync/atomic"
)

// A Gate lets as many samples of one pass run side by side as fit. If the footprint leaves that in doubt, it lets a
// sample run alone and measures how the heap grows; and again whenever a sample is much larger than those before.
type Gate struct {
	budget *budget
	cores  int
	// allocated is all that the process had allocated when the pass began.
	allocated int64

	mu      sync.Mutex
	changed sync.Cond
	// next is the sample whose turn it is, and inside the number that have entered and not left.
	next, inside int
	workers      int
	// need is what one worker has taken, on feeds of up to size bytes. It is 0 until it has been measured.
	need, size int64
}

var (
	// running counts the samples inside all gates.
	running atomic.Int64
	// threads is the number of cores for each worker, while memory leaves some without one of their own.
	threads atomic.Int64
	// shared counts the bytes ever noted by NoteShared.
	shared atomic.Int64
)

// Threads returns the number of cores that one operator should use because workers are few, or 0.
func Threads() int { return int(threads.Load()) }

// NoteShared says that bytes were allocated once for all workers, so that they are not taken for the need of one.
func NoteShared(bytes int64) { shared.Add(bytes) }

// NewGate begins a pass that could use some workers on some cores.
func NewGate(workers, cores int) *Gate {
	returnGarbage()
	g := &Gate{budget: current.Load(), cores: cores, allocated: heapAllocated(), workers: workers}
	g.changed.L = &g.mu
	return g
}

// Close ends the pass.
func (g *Gate) Close() {
	dropIdle()
	returnGarbage()
	if g.need > 0 {
		threads.Store(0)
	}
}

// Workers returns how many workers fit, by what is known so far. It never grows.
func (g *Gate) Workers() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.workers
}

// InDoubt reports whether the first sample will run alone, so that other workers are best made after it.
func (g *Gate) InDoubt() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.doubts(0)
}

// slightGrowth of a feed is covered by the margin on what was measured.
const slightGrowth, margin = 1.1, 1.25

func (g *Gate) doubts(size int64) bool {
	b := g.budget
	switch growth := float64(size) / float64(max(g.size, 1)); {
	case g.workers <= 1 || b.Footprint == Footprint{}:
		return false
	case g.need > 0:
		// Attention grows with the square of the length.
		need := float64(g.need) * growth * growth
		return growth > slightGrowth && g.fitting(need, need, heapInUse()) < g.workers
	}
	// A backward pass holds each value, and two runs' worth besides. The heaviest passes hold each one's error too,
	// or a gradient of the weights.
	usual := float64(b.Total+2*b.Peak) * max(1, float64(size)/float64(max(b.Feed, 1)))
	return b.Partial || g.fitting(usual, 3*usual+2*float64(b.Weights)+leastGarbage, heapInUse()) < g.workers
}

// fitting returns how many workers have room beside some bytes that are taken, if each needs up to worst. It also keeps
// their usual need within the cores' allowance.
func (g *Gate) fitting(usual, worst float64, taken int64) int {
	room := float64(g.budget.limit - fixedNeed - taken)
	allowance := float64(g.cores) * float64(g.budget.perCore())
	return int(max(1, min(room/(margin*worst+1), allowance/(usual+1), math.MaxInt32)))
}

// Enter waits until sample i may run. Every sample from 0 up must enter, and call leave when it is done.
func (g *Gate) Enter(i int, size int64) (leave func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.await(func() bool { return g.next == i && g.inside < g.workers })
	if g.doubts(size) {
		return g.enterAlone(size)
	}
	g.next++
	return g.admit(func() {})
}

func (g *Gate) enterAlone(size int64) (leave func()) {
	g.await(func() bool { return g.inside == 0 })
	g.shareCores(1)
	before := liveHeap() - shared.Load()
	if g.next == 0 {
		// The first worker and its feed have been made already.
		before -= heapAllocated() - g.allocated
	}
	return g.admit(func() {
		live := liveHeap()
		g.need, g.size = g.need+max(live-shared.Load()-before, 1), size
		g.workers = min(g.workers, g.fitting(float64(g.need), float64(g.need), live-g.need))
		g.shareCores(g.workers)
		g.next++
	})
}

func (g *Gate) shareCores(workers int) {
	threads.Store(int64(min(g.cores, runtime.GOMAXPROCS(0)) / workers))
}

func (g *Gate) admit(after func()) (leave func()) {
	g.inside++
	running.Add(1)
	g.changed.Broadcast()
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		after()
		g.inside--
		running.Add(-1)
		g.changed.Broadcast()
	}
}

func (g *Gate) await(ready func() bool) {
	for !ready() {
		g.changed.Wait()
	}
}
