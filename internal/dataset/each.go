package dataset

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"

	"qtool/internal/memory"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// Each hands every sample to one of at most jobs workers (0 means one a core), and to fewer if memory is short.
// newWorker is called once a worker, on the calling goroutine, and never while a sample runs. A feed is valid only
// until the call that received it returns. progress is called after each sample, never concurrently; when it is nil,
// the context's display is used. The error returned is that of the earliest sample that failed.
// Samples that cannot be read are left out if the set was opened with SkipUnreadable.
func (s *Set) Each(ctx context.Context, jobs int, progress func(), newWorker func() func(i int, feed []*tensor.Tensor) error) error {
	return s.EachInOrder(ctx, jobs, progress, func() Worker { return Worker{Run: newWorker()} })
}

// Worker is one goroutine's part in EachInOrder.
type Worker struct {
	Run func(i int, feed []*tensor.Tensor) error
	// Commit follows each Run that succeeds, once every earlier sample is done. All workers have one, or none.
	Commit func()
}

// EachInOrder is Each for work that runs side by side, but whose results must be taken in the order of the samples.
func (s *Set) EachInOrder(ctx context.Context, jobs int, progress func(), newWorker func() Worker) error {
	if progress == nil {
		step, done := text.StartLoop(ctx, s.Len())
		defer done()
		progress = step
	}
	l := &loop{set: s, progress: progress, end: s.Len()}
	l.advanced = sync.NewCond(&l.mu)
	l.gate = memory.NewGate(min(cores(jobs), s.Len()), cores(jobs))
	defer l.gate.Close()
	var workers []*hired
	var group sync.WaitGroup
	if l.gate.InDoubt() {
		workers = append(workers, &hired{Worker: newWorker()})
		group.Go(func() { l.step(ctx, workers[0]) })
		group.Wait()
	}
	for len(workers) < l.gate.Workers() {
		workers = append(workers, &hired{Worker: newWorker()})
	}
	for rank, w := range workers {
		group.Go(func() {
			for more := true; more && rank < l.gate.Workers(); {
				more = l.step(ctx, w)
			}
		})
	}
	group.Wait()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case l.skipped > 0 && l.skipped == s.Part().Total:
		return fmt.Errorf("%s: none of the samples can be read", s.source.path)
	}
	return l.err
}

// Threads returns the number of cores that each of Each's workers has to itself: 1 unless there are few samples.
func (s *Set) Threads(jobs int) int { return max(1, min(cores(jobs), cores(0))/max(1, s.Len())) }

func cores(jobs int) int {
	if jobs <= 0 {
		return runtime.GOMAXPROCS(0)
	}
	return jobs
}

// loop is the state that the workers of one Each share.
type loop struct {
	set      *Set
	progress func()
	gate     *memory.Gate
	// turn keeps the reads of an ordered source in order.
	turn sync.Mutex

	mu sync.Mutex
	// Samples from next up to end are still to be done. A failure lowers end to its own index.
	next, end int
	skipped   int
	err       error
	// finished counts the samples that are done, and advanced signals each.
	finished int
	advanced *sync.Cond
}

// hired is a worker with the storage of its feeds.
type hired struct {
	Worker
	buffers
}

// step does the next sample, and reports whether there was one.
func (l *loop) step(ctx context.Context, w *hired) bool {
	debug.SetPanicOnFault(true) // a mapped model may be cut short
	if ctx.Err() != nil {
		return false
	}
	i, feed, err := l.take(&w.buffers)
	if i < 0 {
		return false
	}
	readable := err == nil
	defer l.gate.Enter(i, bytesOf(feed))()
	switch {
	case readable:
		err = l.call(i, func() error { return w.Run(i, feed) })
	case l.set.source.skip != nil:
		l.skip(i, err)
		err = nil
	}
	if w.Commit != nil {
		l.await(i)
		if readable && err == nil {
			err = l.call(i, func() error { w.Commit(); return nil })
		}
	}
	l.finish(i, err)
	return true
}

func bytesOf(feed []*tensor.Tensor) (size int64) {
	for _, t := range feed {
		if t != nil {
			size += int64(len(t.Bytes))
		}
	}
	return size
}

// await returns when every sample before i is done. They were all taken before it, and none waits for a later one.
func (l *loop) await(i int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.finished < i {
		l.advanced.Wait()
	}
}

// take reads the next sample; its index is negative when there is none.
func (l *loop) take(b *buffers) (int, []*tensor.Tensor, error) {
	if l.set.source.ordered {
		l.turn.Lock()
		defer l.turn.Unlock()
	}
	l.mu.Lock()
	i, end := l.next, l.end
	l.next++
	l.mu.Unlock()
	if i >= end {
		return -1, nil, nil
	}
	feed, err := l.set.read(i, b)
	return i, feed, err
}

func (l *loop) call(i int, work func() error) (err error) {
	defer func() {
		r := recover()
		if shortage, ok := r.(memory.ShortageError); ok {
			err = shortage
		} else if r != nil {
			err = fmt.Errorf("internal error: %v", r)
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", l.set.Name(i), err)
		}
	}()
	return work()
}

func (l *loop) skip(i int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.skipped++
	if _, told := l.set.source.skipped.LoadOrStore(l.set.pick(i), true); !told {
		l.set.source.skip("skipped " + err.Error())
	}
}

func (l *loop) finish(i int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil && i < l.end {
		l.end, l.err = i, err
	}
	l.finished++
	l.advanced.Broadcast()
	if l.progress != nil {
		l.progress()
	}
}
