package numsuite

import (
	"context"
	"maps"
	"slices"
	"sync"

	"qtool/internal/dataset"
	"qtool/internal/tensor"
)

// measurer runs one sample, and returns the function that adds what it found to the totals.
type measurer func(sample int, feed []*tensor.Tensor) (record func(), err error)

// inOrder measures samples in parallel and records them one at a time in their own order, so that
// floating-point totals do not depend on the number of jobs.
func inOrder(ctx context.Context, data *dataset.Set, jobs int, progress func(), newMeasurer func() measurer) error {
	q := &queue{waiting: map[int]func(){}}
	err := data.Each(ctx, jobs, progress, func() func(int, []*tensor.Tensor) error {
		measure, worker := newMeasurer(), len(q.latest)
		q.latest = append(q.latest, -1)
		return func(sample int, feed []*tensor.Tensor) error {
			record, err := measure(sample, feed)
			if err == nil {
				q.push(worker, sample, record)
			}
			return err
		}
	})
	if err == nil {
		q.flush(data.Len())
	}
	return err
}

// queue holds the records whose turn has not come. Each worker takes samples in rising order, so no record
// is still to come from before the slowest worker's latest, even when samples are skipped.
type queue struct {
	mu      sync.Mutex
	waiting map[int]func()
	latest  []int
}

func (q *queue) push(worker, sample int, record func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting[sample], q.latest[worker] = record, sample
	q.flush(slices.Min(q.latest))
}

func (q *queue) flush(last int) {
	for _, sample := range slices.Sorted(maps.Keys(q.waiting)) {
		if sample > last {
			return
		}
		q.waiting[sample]()
		delete(q.waiting, sample)
	}
}
