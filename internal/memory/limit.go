// Package memory keeps the process within a limit. It says how many workers fit, how much a cache may take, and when
// to trade time for space, and it lends out the large buffers. Nothing that it decides may change a result.
//
// Memory belongs to the whole process, so this state does too. There is no limit until one is set.
package memory

import (
	"fmt"
	"math"
	"runtime/debug"
	"sync/atomic"

	"github.com/dustin/go-humanize"
)

const (
	// outsideHeap is what Go does not count: the program's code, and the pages of mapped files that are in use.
	outsideHeap = 48 << 20
	// fixedNeed adds the graphs, the statistics and the garbage of a small model.
	fixedNeed = outsideHeap + 48<<20
	// caches is the number of caches that can be full at once, and one more to leave some room for workers.
	caches = 5
	// leastPerCore is what a core's worker may always take if the limit allows. A pass that needs more, and more than two
	// plain runs do, has large enough tensors for fewer workers to share the cores well.
	leastPerCore = 384 << 20
)

// Footprint is the size in bytes of a model, and of its activations on one sample.
type Footprint struct {
	Weights, Feed int64
	// Peak is the most that a plain run holds at once, and Total all that it computes.
	Peak, Total int64
	// Partial says that some sizes are known only from a run, and are left out.
	Partial bool
}

// Work is the most demanding thing that a command does with a sample.
type Work int

// The kinds of work.
const (
	// Running takes it through one model.
	Running Work = iota
	// Quantizing takes it through two, and backward.
	Quantizing
	// Comparing also keeps each layer's value, and its error.
	Comparing
)

// Need estimates the least memory in which the work can be done on one sample.
func (f Footprint) Need(work Work) int64 {
	need := fixedNeed + f.Feed + f.Peak + f.Peak/8
	switch work {
	case Quantizing:
		need += 2*f.Peak + f.Total/8 + min(f.Weights, LargeModel)
	case Comparing:
		need += 2*f.Total + min(f.Weights, LargeModel)
	}
	return need
}

// LargeModel is the size of weights beyond which copies of them for speed are not worth their memory.
const LargeModel = 384 << 20

// budget is the limit, and what is known of the work in hand.
type budget struct {
	limit, need int64
	// countsFiles says that the resident pages of mapped files count against the limit.
	countsFiles bool
	Footprint
}

var current atomic.Pointer[budget]

// inherited is the limit that GOMEMLIMIT gave the collector.
var inherited = debug.SetMemoryLimit(-1)

func init() { current.Store(&budget{limit: math.MaxInt64}) }

// Limit sets the most bytes that the process may hold.
func Limit(bytes int64) { set(&budget{limit: bytes, countsFiles: true}) }

// LimitToAvailable is Limit for what there is. The system takes back the pages of mapped files itself when it runs short.
func LimitToAvailable() { set(&budget{limit: available()}) }

func set(b *budget) {
	current.Store(b)
	debug.SetMemoryLimit(min(inherited, max(b.limit, fixedNeed)-outsideHeap))
	startPacing()
}

// Expect says what the coming passes work on, and fails if one sample of it cannot fit.
func Expect(f Footprint, work Work) error {
	b := *current.Load()
	if b.need, b.Footprint = f.Need(work), f; b.need > b.limit {
		return ShortageError{"about", b.need, b.limit}
	}
	current.Store(&b)
	return nil
}

// Require fails if a task cannot hold so many bytes beside a plain run of one sample.
func Require(task string, bytes int64) error {
	b := current.Load()
	if need := b.Need(Running) + bytes; need > b.limit {
		return fmt.Errorf("%s needs about %dMiB of memory, and the limit is %s; raise --max-memory", task, need>>20+1, humanize.IBytes(uint64(b.limit)))
	}
	return nil
}

// ShortageError says that one sample does not fit.
type ShortageError struct {
	// degree says how well the need is known.
	degree      string
	need, limit int64
}

// Error gives the need in whole MiB, rounded up, so that it can be passed back as the limit.
func (e ShortageError) Error() string {
	return fmt.Sprintf("one sample needs %s %dMiB of memory, and the limit is %s; raise --max-memory, or use smaller samples",
		e.degree, e.need>>20+1, humanize.IBytes(uint64(e.limit)))
}

// Share returns the bytes that a cache may take, of the most that it wants.
func Share(most int64) int64 {
	b := current.Load()
	return min(most, (b.limit-b.need)/caches)
}

// perCore is the most that a pass should take for each core.
func (b *budget) perCore() int64 { return max(leastPerCore, 2*b.Peak) }

// ActivationsAreLarge reports whether it is better to compute a sample's activations again than to keep them all.
func ActivationsAreLarge() bool {
	b := current.Load()
	return b.Total > min(leastPerCore/2, b.limit/8)
}

// keptForBackward is the size of one sample's activations up to which computing them again would save too little.
const keptForBackward = 48 << 20

// RecomputedShare returns the share of a sample's activations that a backward pass should compute again.
func RecomputedShare() float64 {
	if ActivationsAreLarge() {
		return 1
	}
	return 1 - keptForBackward/float64(max(current.Load().Total, keptForBackward))
}

// WeightsAreLarge reports whether a mapped weight should be given back to the system after each use.
func WeightsAreLarge() bool {
	b := current.Load()
	return b.countsFiles && b.Weights > outsideHeap/4
}
