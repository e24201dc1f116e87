package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// GradientOptions say which gradients to compute.
type GradientOptions struct {
	// Inputs default to the graph's feeds. A constant that is listed here can be given another value on each run.
	Inputs []*ir.Value
	// Outputs, by default the graph's own, are where the backward pass starts.
	Outputs []*ir.Value
	// Taps are the values that Forward hands to its callback, as in Options.
	Taps []*ir.Value
	// Points are where a gradient is wanted: activations, feeds or constants. Nothing else is computed.
	Points []Point
	// ShapeSuffices, if set, picks the points whose value Backward may hand over without its elements, and need not keep.
	ShapeSuffices func(point int) bool
	// StraightThrough lets the gradient pass a quantizer inside its range. Otherwise a quantizer stops it.
	StraightThrough bool
	// Threads is how many cores one operator may use; 0 means 1.
	Threads int
	// Stream is as in Options.
	Stream bool
	// Recompute is the share of the forward pass, from its start, of whose values few are kept, for the price of running
	// it once more. The gradients are the same, but with any share the results of Forward last only until Backward.
	Recompute float64
}

// GradientPlan is a model compiled with its backward pass. Any number of workers may share it.
type GradientPlan struct {
	plan     *Plan
	backward *block
	blocked  []bool
}

// gradientPasses leave out the fusions whose operators have no rules.
var gradientPasses = []pass{foldAll, atEachNode(fuseFakeQuantize), fuseWrittenOut, atEachNode(fuseSwish), atEachNode(fuseAffine), flattenBranches}

// CompileGradient plans a run of m and the backward pass after it. It does not change m.
func CompileGradient(m *ir.Model, opts GradientOptions) (*GradientPlan, error) {
	if opts.Outputs == nil {
		opts.Outputs = m.Graph.Outputs()
	}
	p, err := lower(m, Options{Inputs: opts.Inputs, Outputs: opts.Outputs, Taps: opts.Taps}, opts.Points...)
	if err != nil {
		return nil, err
	}
	p.stream, p.plainFilters = opts.Stream, true
	if err := p.optimize(gradientPasses); err != nil {
		return nil, err
	}
	feeds, blocked := len(p.graph.Inputs()), make([]bool, len(opts.Points))
	turn := differentiate(p, opts, blocked)
	if opts.Recompute > 0 {
		recompute(p, turn, opts.Recompute)
	}
	plan, err := p.schedule(opts.Threads)
	if err != nil {
		return nil, err
	}
	main := plan.main
	backward := &block{inputs: main.inputs[feeds:], steps: main.steps[turn:]}
	main.inputs, main.steps = main.inputs[:feeds], main.steps[:turn]
	if opts.Recompute > 0 {
		releaseAfterLastRead(backward, main.outputs)
	}
	return &GradientPlan{plan, backward, blocked}, nil
}

// Blocked reports whether a point has no gradient to be had: it lies in a loop's body, or a path from it to the
// outputs passes a float operator that has no rule.
func (p *GradientPlan) Blocked(point int) bool { return p.blocked[point] }

// GradientWorker runs a GradientPlan, one sample at a time. One goroutine may use it at a time.
type GradientWorker struct {
	plan   *GradientPlan
	worker *Worker
	// results are those of a forward pass that no backward pass has followed yet.
	results []*tensor.Tensor
}

// NewWorker returns a worker that has no buffers yet.
func (p *GradientPlan) NewWorker() *GradientWorker {
	return &GradientWorker{plan: p, worker: p.plan.NewWorker()}
}

// Forward returns the values of Outputs, and calls tap as Worker.Run does. They are valid until the next Forward, and
// the inputs must stay as they are until Backward has returned.
func (w *GradientWorker) Forward(ctx context.Context, inputs []*tensor.Tensor, tap func(index int, t *tensor.Tensor)) ([]*tensor.Tensor, error) {
	results, err := w.worker.RunContext(ctx, inputs, tap)
	w.results = results
	return results, err
}

// Release gives up the last Forward, and frees what it holds.
func (w *GradientWorker) Release() {
	w.results = nil
	w.worker.reset()
}

// Backward takes a float32 gradient for each of Outputs, and hands visit the value x and the float32 gradient g at
// each point, later points first. visit must not keep or change either. It is not called for a point that is
// blocked, or on which the outputs do not depend by the branches that ran. Backward can run once after each Forward.
func (w *GradientWorker) Backward(ctx context.Context, seeds []*tensor.Tensor, visit func(point int, x, g *tensor.Tensor)) error {
	results := w.results
	w.results = nil
	if results == nil || len(seeds) != len(w.plan.backward.inputs) {
		return errors.New("a backward pass needs a forward pass before it, and a gradient for each output")
	}
	for i, seed := range seeds {
		if seed == nil || seed.Type != tensor.Float32 || !slices.Equal(seed.Shape, results[i].Shape) {
			return fmt.Errorf("the gradient of output %d must be float32, with the shape of %s", i, results[i])
		}
	}
	w.worker.atPoint = func(index int, s *step) {
		if g := w.worker.tensor(s.in[1]); !isAbsent(g) {
			visit(index, w.worker.tensor(s.in[0]), g)
		}
	}
	_, err := w.worker.runOn(ctx, w.plan.backward, seeds)
	return err
}

func pointAction(index int) action {
	return func(w *Worker, s *step) error {
		w.atPoint(index, s)
		return nil
	}
}
