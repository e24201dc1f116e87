package numsuite

import (
	"context"
	"fmt"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// sample is one feed with what the reference made of it. Everything in it lasts until the worker's next sample.
type sample struct {
	ctx           context.Context
	index         int
	feed, outputs []*tensor.Tensor
	// logged holds the reference's tensors, by the slots that reference.log gave out.
	logged  []*tensor.Tensor
	padding [2]*dataset.Padding
}

// unpad takes the padded positions out of two tensors of one shape.
func (s *sample) unpad(a, b *tensor.Tensor) (x, y *tensor.Tensor) {
	return s.padding[0].Strip(a), s.padding[1].Strip(b)
}

// A view measures something about each sample. It returns one meter for each worker.
type view func() meter

// A meter measures one sample, and returns the function that adds the result to its view's totals.
type meter func(s *sample) (record func(), err error)

// reference runs the reference model once a sample for any number of views.
type reference struct {
	*side
	taps  []*ir.Value
	slots map[*ir.Value]int
	// plan is compiled by the first run, after which nothing more can be logged.
	plan *engine.Plan
	// memory, if set, keeps the outputs for later runs on the same samples.
	memory *memory
	stream bool
}

func newReference(m *ir.Model) *reference {
	return &reference{side: newSide(m.Clone()), slots: map[*ir.Value]int{}}
}

// log asks for a value to be kept for the length of each sample, and returns its slot.
func (r *reference) log(v *ir.Value) int {
	slot, ok := r.slots[v]
	if !ok {
		slot, r.slots[v], r.taps = len(r.taps), len(r.taps), append(r.taps, v)
	}
	return slot
}

func (r *reference) run(ctx context.Context, data *dataset.Set, jobs int, progress func(), views ...view) (err error) {
	if r.plan == nil {
		if r.plan, err = engine.Compile(r.Model, engine.Options{Taps: r.taps, Stream: r.stream}); err != nil {
			return fmt.Errorf("the reference: %w", err)
		}
	}
	return inOrder(ctx, data, jobs, progress, func() measurer {
		worker, s := r.plan.NewWorker(), newSample(data)
		for range r.taps {
			s.logged = append(s.logged, &tensor.Tensor{})
		}
		meters := make([]meter, len(views))
		for i, v := range views {
			meters[i] = v()
		}
		keep := func(slot int, t *tensor.Tensor) { copyTensor(s.logged[slot], t) }
		return func(index int, feed []*tensor.Tensor) (record func(), err error) {
			s.start(ctx, index, feed)
			row, _ := data.Rows(index)
			if s.outputs = r.memory.recall(row); s.outputs == nil {
				if s.outputs, err = worker.RunContext(ctx, feed, keep); err != nil {
					return nil, fmt.Errorf("the reference: %w", err)
				}
				r.memory.keep(row, s.outputs)
			}
			records := make([]func(), len(meters))
			for i, measure := range meters {
				if records[i], err = measure(s); err != nil {
					return nil, err
				}
			}
			return all(records), nil
		}
	})
}

func newSample(data *dataset.Set) *sample {
	return &sample{padding: [2]*dataset.Padding{data.NewPadding(), data.NewPadding()}}
}

func (s *sample) start(ctx context.Context, index int, feed []*tensor.Tensor) {
	s.ctx, s.index, s.feed = ctx, index, feed
	s.padding[0].Find(feed)
	s.padding[1].Find(feed)
}

// copyTensor reuses dst's storage, and widens the narrower floats to float32.
func copyTensor(dst, src *tensor.Tensor) {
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
