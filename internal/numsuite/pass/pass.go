// Package pass takes samples through a reference model once, for any number of views that set a candidate beside it.
// No total depends on the number of jobs.
package pass

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/qdq"
	"qtool/internal/rewrite"
	"qtool/internal/runner"
	"qtool/internal/tensor"
)

// Sample is one feed with what the reference made of it. Everything in it lasts until the worker's next sample.
type Sample struct {
	Ctx           context.Context
	Index         int
	Feed, Outputs []*tensor.Tensor
	// Logged holds the reference's tensors, by the slots that Reference.Log gave out. A slot has one for each time
	// that its value was computed: none in a branch that was not taken, and many in a loop.
	Logged  [][]*tensor.Tensor
	Padding [2]*dataset.Padding

	// data holds the sample, at position. A view may be given another Index.
	data     *dataset.Set
	position int
	// borrowed are the logged tensors whose storage is from memory.Take.
	borrowed []*tensor.Tensor
}

// Keep adds a copy of t to a slot, in the storage of earlier samples.
func (s *Sample) Keep(slot int, t *tensor.Tensor) {
	turn := len(s.Logged[slot])
	log := slices.Grow(s.Logged[slot], 1)[:turn+1]
	if log[turn] == nil {
		log[turn] = &tensor.Tensor{}
	}
	if size := max(len(t.Bytes), 4*t.Len()); size > memory.LargeBuffer {
		log[turn].Bytes, s.borrowed = memory.Take(size), append(s.borrowed, log[turn])
	}
	CopyTensor(log[turn], t)
	s.Logged[slot] = log
}

// Forget empties the log, and frees its large tensors.
func (s *Sample) Forget() {
	for slot, log := range s.Logged {
		s.Logged[slot] = log[:0]
	}
	for _, t := range s.borrowed {
		memory.Give(t.Bytes)
		t.Bytes = nil
	}
	s.borrowed = s.borrowed[:0]
}

// Turns counts how often each of several readers has asked for a logged tensor during one run.
type Turns []int

// Next returns a reader's next tensor from log, or nil if the reference did not compute that many.
func (t Turns) Next(reader int, log []*tensor.Tensor) *tensor.Tensor {
	if t[reader] == len(log) {
		return nil
	}
	t[reader]++
	return log[t[reader]-1]
}

// Unpad takes the padded positions out of two tensors of one shape.
func (s *Sample) Unpad(a, b *tensor.Tensor) (x, y *tensor.Tensor) {
	return s.Padding[0].Strip(a), s.Padding[1].Strip(b)
}

// A View measures something about each sample. It returns one meter for each worker.
type View func() Meter

// A Meter measures one sample, and returns the function that adds the result to its view's totals.
type Meter func(s *Sample) (record func(), err error)

// Reference runs the reference model once a sample for any number of views.
type Reference struct {
	*ir.Model
	taps  []*ir.Value
	slots map[*ir.Value]int
	// plan is compiled by the first run, and taps only what was logged by then.
	plan runner.Program
	// recall, if set, keeps the outputs for later runs on the same samples.
	recall *recall
	// Stream is as in engine.Options.
	Stream bool
	// Runner is nil for the engine.
	Runner runner.Runner
}

// NewReference works on a copy of m, with unique names and inferred types.
func NewReference(m *ir.Model) *Reference {
	m = m.Clone()
	m.Identify()
	_ = rewrite.LiftConstants(&rewrite.Context{Model: m}) // it cannot fail
	infer.Types(m)
	return &Reference{Model: m, slots: map[*ir.Value]int{}}
}

// Candidate returns a copy of m that takes and gives floats where the reference does, with unique names and inferred
// types. With lower, its integer operators are rewritten in Q/DQ form.
func (r *Reference) Candidate(m *ir.Model, lower bool) (*ir.Model, *Ports, error) {
	m = m.Clone()
	p, err := MatchPorts(r.Graph, m.Graph)
	if err != nil {
		return nil, nil, err
	}
	if lower {
		qdq.Lower(m)
	}
	p.AddConversions(m)
	m.Identify()
	infer.Types(m)
	p.candidate, p.runner = m, r.Runner
	if r.Runner != nil {
		err = errors.Join(fixDraws(r.Model), fixDraws(m))
	}
	return m, p, err
}

// Remember makes later runs keep the outputs of these samples, and use them again. It is for a reference that logs nothing.
func (r *Reference) Remember(samples *dataset.Set) { r.recall = newRecall(samples) }

// Log asks for a value to be kept for the length of each sample, and returns its slot.
func (r *Reference) Log(v *ir.Value) int {
	slot, ok := r.slots[v]
	if !ok {
		slot, r.slots[v], r.taps = len(r.taps), len(r.taps), append(r.taps, v)
	}
	return slot
}

// Run takes every sample through the reference and then through the views.
func (r *Reference) Run(ctx context.Context, data *dataset.Set, jobs int, progress func(), views ...View) (err error) {
	if r.plan == nil {
		if r.plan, err = runner.Compile(ctx, r.Runner, r.Model, engine.Options{Taps: r.taps, Stream: r.Stream}); err != nil {
			return fmt.Errorf("the reference: %w", err)
		}
	}
	if r.Runner != nil {
		if data, err = data.CarriedBy(ctx, r.Model, r.Runner); err != nil {
			return err
		}
	}
	return InOrder(ctx, data, jobs, progress, func() Measurer {
		worker, s := r.plan.NewWorker(), r.NewSample(data)
		meters := make([]Meter, len(views))
		for i, v := range views {
			meters[i] = v()
		}
		return func(index int, feed []*tensor.Tensor) (record func(), err error) {
			s.Start(ctx, index, feed)
			row, _ := data.Rows(index)
			if s.Outputs = r.recall.get(row); s.Outputs == nil {
				if s.Outputs, err = worker.RunContext(ctx, feed, s.Keep); err != nil {
					return nil, fmt.Errorf("the reference: %w", err)
				}
				r.recall.keep(row, s.Outputs)
			}
			records := make([]func(), len(meters))
			for i, measure := range meters {
				if records[i], err = measure(s); err != nil {
					return nil, err
				}
			}
			return All(records), nil
		}
	})
}

// Close frees what the runs have compiled.
func (r *Reference) Close() {
	if r.plan != nil {
		r.plan.Close()
		r.plan = nil
	}
}

// Logged lists the values that Log was asked for, by slot.
func (r *Reference) Logged() []*ir.Value { return r.taps }

// NewSample returns an empty sample for one worker.
func (r *Reference) NewSample(data *dataset.Set) *Sample {
	return &Sample{data: data, Logged: make([][]*tensor.Tensor, len(r.taps)), Padding: [2]*dataset.Padding{data.NewPadding(), data.NewPadding()}}
}

// Start makes s stand for another feed.
func (s *Sample) Start(ctx context.Context, index int, feed []*tensor.Tensor) {
	s.Ctx, s.Index, s.position, s.Feed = ctx, index, index, feed
	s.Forget()
	s.Padding[0].Find(feed)
	s.Padding[1].Find(feed)
}

// CopyTensor reuses dst's storage, and widens the narrower floats to float32.
func CopyTensor(dst, src *tensor.Tensor) {
	if src.Type == tensor.Float32 || !src.Type.IsFloat() {
		dst.Type, dst.Shape, dst.Bytes = src.Type, append(dst.Shape[:0], src.Shape...), append(dst.Bytes[:0], src.Bytes...)
		return
	}
	tensor.CastInto(resize(dst, src.Shape), src)
}

// resize makes t a float32 tensor of a shape, with arbitrary contents.
func resize(t *tensor.Tensor, shape []int) *tensor.Tensor {
	size := 4 * tensor.Count(shape)
	t.Type, t.Shape, t.Bytes = tensor.Float32, append(t.Shape[:0], shape...), slices.Grow(t.Bytes[:0], size)[:size]
	return t
}

// Measurer runs one sample, and returns the function that adds what it found to the totals.
type Measurer func(sample int, feed []*tensor.Tensor) (record func(), err error)

// InOrder measures samples in parallel and records them one at a time in their own order, so that
// floating-point totals do not depend on the number of jobs.
func InOrder(ctx context.Context, data *dataset.Set, jobs int, progress func(), newMeasurer func() Measurer) error {
	return data.EachInOrder(ctx, jobs, progress, func() dataset.Worker {
		measure := newMeasurer()
		var record func()
		run := func(sample int, feed []*tensor.Tensor) (err error) {
			record, err = measure(sample, feed)
			return err
		}
		return dataset.Worker{Run: run, Commit: func() { record() }}
	})
}

// All returns one record that makes each of several.
func All(records []func()) func() {
	return func() {
		for _, record := range records {
			record()
		}
	}
}

// RealPositions lists the places in a [batch, length] tensor that are not padding.
func (s *Sample) RealPositions(shape []int) []int {
	all := make([]int64, tensor.Count(shape))
	for i := range all {
		all[i] = int64(i)
	}
	return s.Padding[0].Strip(tensor.Of(all, len(all), 1)).Ints()
}
