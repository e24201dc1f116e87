// Package calibrate runs a model over data and gathers the statistics of chosen values.
package calibrate

import (
	"context"
	"fmt"
	"hash/crc32"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/tensor"
)

// Options say how to run; they never change the result.
type Options struct {
	// Jobs is the number of cores to use; 0 means all.
	Jobs int
	// Progress, if set, is called after each sample.
	Progress func()
	// Warn, if set, is told of data that looks wrong.
	Warn func(string)
}

// Run streams the data through m. The caller sets the result's Model if it is to be stored.
func Run(ctx context.Context, m *ir.Model, targets []observe.Target, data *dataset.Set, opts Options) (*observe.Stats, error) {
	taps, err := findValues(m, targets)
	if err != nil {
		return nil, err
	}
	plan, err := engine.Compile(m, engine.Options{Taps: taps, Threads: data.Threads(opts.Jobs)})
	if err != nil {
		return nil, err
	}
	var workers []*worker
	err = data.Each(ctx, opts.Jobs, opts.Progress, func() func(int, []*tensor.Tensor) error {
		w := newWorker(plan, targets, data)
		workers = append(workers, w)
		return func(i int, feed []*tensor.Tensor) error { return w.run(ctx, i, feed) }
	})
	if err != nil {
		return nil, err
	}
	var seen notes
	stats, checksum := new(observe.Stats), uint64(0)
	for _, w := range workers {
		checksum += w.checksum
		w.notes.reach(data.Len(), w.observer)
		seen.merge(&w.notes)
		if err := stats.Merge(w.observer.Stats()); err != nil {
			return nil, err
		}
	}
	stats.Cover(data.Part(), checksum)
	if opts.Warn != nil {
		for _, warning := range seen.review(m.Graph.Feeds(), data, stats, targets) {
			opts.Warn(warning)
		}
	}
	return stats, nil
}

func findValues(m *ir.Model, targets []observe.Target) ([]*ir.Value, error) {
	byName := m.ValuesByName()
	values := make([]*ir.Value, len(targets))
	for i, target := range targets {
		if values[i] = byName[target.Name]; values[i] == nil {
			return nil, fmt.Errorf("the model has no value %q to observe", target.Name)
		}
	}
	return values, nil
}

// worker owns everything that one goroutine writes to.
type worker struct {
	engine   *engine.Worker
	observer *observe.Observer
	padding  *dataset.Padding
	tap      func(int, *tensor.Tensor)
	checksum uint64
	notes    notes
}

func newWorker(plan *engine.Plan, targets []observe.Target, data *dataset.Set) *worker {
	w := &worker{
		engine: plan.NewWorker(), observer: observe.NewObserver(targets), padding: data.NewPadding(),
		notes: newNotes(len(targets), data.Len()),
	}
	w.tap = func(target int, t *tensor.Tensor) { w.observer.Observe(target, w.padding.Strip(t)) }
	return w
}

func (w *worker) run(ctx context.Context, i int, feed []*tensor.Tensor) error {
	sum := hash(feed)
	w.checksum += sum
	w.padding.Find(feed)
	w.notes.reach(i, w.observer)
	w.notes.look(i, feed, sum, w.padding)
	w.observer.Begin(sum)
	_, err := w.engine.RunContext(ctx, feed, w.tap)
	w.observer.End()
	return err
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// hash identifies a feed by its content, at the speed of memory.
func hash(feed []*tensor.Tensor) (sum uint64) {
	for _, t := range feed {
		sum = (sum ^ hash(t.Items) ^ uint64(len(t.Bytes))<<32 ^ uint64(crc32.Checksum(t.Bytes, castagnoli))) * 0x9e3779b97f4a7c15
		sum ^= sum >> 29
	}
	return sum
}
