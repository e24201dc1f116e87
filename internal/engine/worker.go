package engine

import (
	"context"
	"fmt"
	"slices"

	"qtool/internal/memory"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// Worker runs a plan, one sample at a time. It keeps its buffers from run to run, so that it soon stops
// allocating. One goroutine may use it at a time.
type Worker struct {
	// Supply must be set for a plan that has Options.Supplied.
	Supply Supply

	plan *Plan
	store
	call    ops.Call
	results []*tensor.Tensor

	// These last for one run.
	ctx   context.Context
	tap   func(index int, t *tensor.Tensor)
	trips int
	// atPoint is what a backward pass or a rerun does at a Point.
	atPoint func(index int, s *step)
}

// NewWorker returns a worker that has no buffers yet.
func (p *Plan) NewWorker() *Worker {
	w := &Worker{plan: p, store: store{slots: make([]slot, len(p.constants))}}
	for i, t := range p.constants {
		if t != nil {
			w.slots[i].Tensor = *t
			// A backward pass gives a constant one copy for each reader, and running that copy writes its shape.
			w.slots[i].Shape = slices.Clone(t.Shape)
		}
	}
	w.call = ops.Call{Memory: &w.store}
	return w
}

// Run computes the outputs from inputs, which come in the order of Graph.Feeds or Options.Inputs and are
// not changed. The results are valid until the worker's next run. The callback, which may be nil, gets each
// tapped value with its index in Options.Taps every time it is computed, and must not keep or change it.
func (w *Worker) Run(inputs []*tensor.Tensor, tap func(index int, t *tensor.Tensor)) ([]*tensor.Tensor, error) {
	return w.RunContext(context.Background(), inputs, tap)
}

// RunContext is Run, but gives up between one node and the next once ctx is done.
func (w *Worker) RunContext(ctx context.Context, inputs []*tensor.Tensor, tap func(index int, t *tensor.Tensor)) ([]*tensor.Tensor, error) {
	w.tap = tap
	w.reset()
	return w.runOn(ctx, w.plan.main, inputs)
}

// runOn runs a block with whatever the slots hold besides its inputs.
func (w *Worker) runOn(ctx context.Context, b *block, inputs []*tensor.Tensor) (results []*tensor.Tensor, err error) {
	if len(inputs) != len(b.inputs) || slices.Contains(inputs, nil) {
		return nil, fmt.Errorf("the model needs a value for each of its %d inputs", len(b.inputs))
	}
	defer func() {
		if r := recover(); r != nil {
			results, err = nil, w.failure(w.current, ops.PanicError(r))
		}
	}()
	w.ctx, w.trips, w.call.Threads = ctx, 0, max(w.plan.threads, memory.Threads())
	for i, t := range inputs {
		w.slots[b.inputs[i]].borrow(t)
	}
	if err := w.runBlock(b); err != nil {
		return nil, err
	}
	w.results = w.tensors(w.results, b.outputs)
	return w.results, nil
}

func (w *Worker) runBlock(b *block) error {
	outer := w.current
	for _, s := range b.steps {
		if err := w.ctx.Err(); err != nil {
			return err
		}
		w.current = s
		if err := w.runStep(s); err != nil {
			return w.failure(s, err)
		}
		w.release(s.dying...)
	}
	w.current = outer
	return nil
}

func (w *Worker) runStep(s *step) error {
	if w.skip(s) {
		return nil
	}
	if s.action != nil {
		return s.action(w, s)
	}
	c := &w.call
	c.In = w.tensors(c.In, s.in)
	c.Out = slices.Grow(c.Out[:0], len(s.out))[:len(s.out)]
	clear(c.Out)
	c.Spent = w.spent(s)
	if err := s.kernel(c); err != nil {
		return err
	}
	w.releaseScratch()
	for i, t := range c.Out {
		if out := &w.slots[s.out[i]]; t != nil && t != &out.Tensor {
			out.borrow(t)
		}
	}
	return ops.CheckProduced(s.node, c.Out)
}

func (w *Worker) failure(s *step, err error) error {
	if s.action != nil {
		return ops.NodeError(s.node, nil, err)
	}
	return ops.NodeError(s.node, w.tensors(nil, s.in), err)
}
