package engine

import (
	"context"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// RerunPlan is a model compiled so that a run can be repeated with other values at some points.
type RerunPlan struct {
	// first keeps every value of the main graph, and again frees them as usual.
	first, again *Plan
	// holders gives, for each point, the step of the main graph in which it lies.
	holders map[int]*step
	reads   map[*step][]*ir.Value
}

// CompileRerun plans runs of m up to the given outputs. Points may lie in subgraphs.
func CompileRerun(m *ir.Model, outputs []*ir.Value, points []Point) (*RerunPlan, error) {
	p, err := lower(m, Options{Outputs: outputs}, points...)
	if err != nil {
		return nil, err
	}
	if err := p.optimize(passes); err != nil {
		return nil, err
	}
	for n, index := range p.marks {
		p.actions[n] = pointAction(index)
	}
	again, err := p.schedule(1)
	if err != nil {
		return nil, err
	}
	keeping := &block{inputs: again.main.inputs, outputs: again.main.outputs}
	r := &RerunPlan{first: &Plan{main: keeping, constants: again.constants, threads: 1}, again: again,
		holders: map[int]*step{}, reads: map[*step][]*ir.Value{}}
	for _, s := range again.main.steps {
		keeping.steps = append(keeping.steps, &step{node: s.node, in: s.in, out: s.out, kernel: s.kernel, action: s.action})
		r.reads[s] = slices.Concat(s.node.Inputs(), s.node.Captures())
		nodes := []*ir.Node{s.node}
		for _, g := range s.node.Subgraphs() {
			nodes = slices.AppendSeq(nodes, g.Walk())
		}
		for _, n := range nodes {
			if index, isMark := p.marks[n]; isMark {
				r.holders[index] = s
			}
		}
	}
	return r, nil
}

// RerunWorker runs a RerunPlan. One goroutine may use it at a time.
type RerunWorker struct {
	plan         *RerunPlan
	first, again *Worker
}

// NewWorker returns a worker that has no buffers yet.
func (p *RerunPlan) NewWorker() *RerunWorker {
	w := &RerunWorker{p, p.first.NewWorker(), p.again.NewWorker()}
	w.first.atPoint = func(_ int, s *step) { w.first.share(s.out[0], s.in[0]) }
	return w
}

// Run computes the outputs with nothing changed. They are valid, and the inputs must stay, until the next Run.
func (w *RerunWorker) Run(ctx context.Context, inputs []*tensor.Tensor) ([]*tensor.Tensor, error) {
	return w.first.RunContext(ctx, inputs, nil)
}

// Rerun repeats the part of the last Run that depends on the given points. Each time that one is computed,
// change returns what takes the place of its value x. The results are valid until the next call.
func (w *RerunWorker) Rerun(ctx context.Context, points []int, change func(point int, x *tensor.Tensor) *tensor.Tensor) ([]*tensor.Tensor, error) {
	again := w.again
	again.reset()
	for i := range again.slots {
		again.slots[i].borrow(&w.first.slots[i].Tensor)
	}
	again.atPoint = func(index int, s *step) {
		if !slices.Contains(points, index) {
			again.share(s.out[0], s.in[0])
			return
		}
		changed := change(index, again.tensor(s.in[0]))
		copy(again.allocate(s.out[0], changed.Type, changed.Shape).Bytes, changed.Bytes)
	}
	return again.runOn(ctx, w.plan.after(points), nil)
}

// after returns the steps that depend on the points.
func (p *RerunPlan) after(points []int) *block {
	holding, changed := map[*step]bool{}, map[*ir.Value]bool{}
	for _, index := range points {
		holding[p.holders[index]] = true
	}
	b := &block{outputs: p.again.main.outputs}
	for _, s := range p.again.main.steps {
		if holding[s] || slices.ContainsFunc(p.reads[s], func(v *ir.Value) bool { return changed[v] }) {
			b.steps = append(b.steps, s)
			for _, v := range s.node.Outputs() {
				changed[v] = v != nil
			}
		}
	}
	return b
}
