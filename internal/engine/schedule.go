package engine

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// noSlot stands for an input that is left out.
const noSlot = -1

// block is one graph as a list of steps. Values are named by their slots in a worker.
type block struct {
	inputs, outputs []int
	steps           []*step
	// held are the block's own values that may still hold a buffer after its last step.
	held []int
}

// step is one node. It has a kernel, or else an action for what needs the worker itself: taps and control flow.
type step struct {
	node    *ir.Node
	in, out []int
	kernel  ops.Kernel
	action  action
	// guard is the slot of a guarded step's guard.
	guard   int
	guarded bool
	// dying are the values that nothing reads after this step, and lastReads the inputs among them, as a bit set.
	dying     []int
	lastReads uint64
}

type action func(w *Worker, s *step) error

// scheduler turns a program into a plan.
type scheduler struct {
	*program
	plan    *Plan
	slots   map[*ir.Value]int
	refused refusals
	// built holds the kernels that repeats may share.
	built map[*ir.Node]ops.Kernel
}

func (p *program) schedule(threads int) (*Plan, error) {
	sc := &scheduler{program: p, plan: &Plan{threads: max(threads, 1), supplied: p.supplied()}, slots: map[*ir.Value]int{nil: noSlot},
		built: map[*ir.Node]ops.Kernel{}}
	sc.plan.main = sc.block(p.graph)
	if len(sc.refused.causes) > 0 {
		return nil, &sc.refused
	}
	return sc.plan, nil
}

func (sc *scheduler) newSlot(constant *tensor.Tensor) int {
	sc.plan.constants = append(sc.plan.constants, constant)
	return len(sc.plan.constants) - 1
}

func (sc *scheduler) slotsOf(values []*ir.Value) []int {
	slots := make([]int, len(values))
	for i, v := range values {
		slot, ok := sc.slots[v]
		if !ok {
			slot = sc.newSlot(v.Const)
			sc.slots[v] = slot
		}
		slots[i] = slot
	}
	return slots
}

func (sc *scheduler) block(g *ir.Graph) *block {
	b := &block{inputs: sc.slotsOf(g.Inputs()), outputs: sc.slotsOf(g.Outputs())}
	for n := range g.Nodes() {
		b.steps = append(b.steps, sc.step(n))
	}
	sc.planLifetimes(b, g)
	return b
}

func (sc *scheduler) step(n *ir.Node) *step {
	s := &step{node: n, in: sc.slotsOf(n.Inputs()), out: sc.slotsOf(n.Outputs())}
	for i, slot := range s.out {
		if slot == noSlot {
			s.out[i] = sc.newSlot(nil)
			s.dying = append(s.dying, s.out[i])
		}
	}
	if err := sc.build(s); err != nil {
		sc.refused.add(n, err)
	}
	if guard := sc.guards[n]; guard != nil {
		s.guard, s.guarded = sc.slots[guard], true
	}
	if sc.merges[n] {
		s.kernel = mergeKernel(s.kernel)
	}
	return s
}

func (sc *scheduler) build(s *step) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = ops.PanicError(r)
		}
	}()
	if index, isTap := sc.taps[s.node]; isTap {
		s.action = tapAction(index)
	} else if sc.actions[s.node] != nil || sc.kernels[s.node] != nil {
		s.action, s.kernel = sc.actions[s.node], sc.kernels[s.node]
	} else if s.node.Is("If", "Loop", "Scan", "SequenceMap") {
		s.action, err = sc.control(s.node)
	} else if first := sc.repeats[s.node]; first != nil {
		s.kernel = sc.built[first]
	} else {
		sc.hidingWeights(s.node, func() { s.kernel, err = ops.Build(s.node, sc.opset(s.node)) })
	}
	if sc.repeats != nil {
		sc.built[s.node] = s.kernel
	}
	if s.kernel != nil {
		s.kernel = sc.releasingWeights(s.node, s.kernel)
	}
	return err
}

// planLifetimes notes the step after which each of g's own values is dead.
func (sc *scheduler) planLifetimes(b *block, g *ir.Graph) {
	live := map[*ir.Value]bool{}
	// dies reports whether a walk from the end meets one of g's own values for the first time.
	dies := func(v *ir.Value) bool {
		first := v != nil && v.Graph() == g && !v.IsConst() && !live[v]
		live[v] = true
		return first
	}
	b.held = slices.Clone(b.inputs)
	for _, v := range g.Outputs() {
		if dies(v) {
			b.held = append(b.held, sc.slots[v])
		}
	}
	for _, s := range slices.Backward(b.steps) {
		n := s.node
		for i, v := range slices.Concat(n.Inputs(), n.Captures(), n.Outputs()) {
			if !dies(v) {
				continue
			}
			s.dying = append(s.dying, sc.slots[v])
			if i < min(len(s.in), 64) && !slices.Contains(s.in[i+1:], s.in[i]) {
				s.lastReads |= 1 << i
			}
		}
	}
}

func tapAction(index int) action {
	return func(w *Worker, s *step) error {
		if w.tap != nil {
			w.tap(index, w.tensor(s.in[0]))
		}
		return nil
	}
}
