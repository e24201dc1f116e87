package engine

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// differentiation appends a program's backward pass to it, as nodes like any other. The scheduler's lifetimes
// then keep a forward value just as long as a rule reads it.
type differentiation struct {
	*program
	straightThrough bool
	shapeSuffices   func(point int) bool
	forward         []*ir.Node
	// reaching are the values on which the outputs depend smoothly, and blocked those of them that have a path
	// without a rule.
	reaching, blocked map[*ir.Value]bool
	// wanted are the values that depend on a point whose gradient can be had.
	wanted              map[*ir.Value]bool
	gradients, outlines map[*ir.Value]*ir.Value
}

// differentiate adds an input for the gradient of each of the chosen outputs, notes which points are blocked,
// and returns the number of nodes in the forward pass.
func differentiate(p *program, opts GradientOptions, blockedPoints []bool) int {
	d := &differentiation{program: p, straightThrough: opts.StraightThrough, shapeSuffices: opts.ShapeSuffices, forward: slices.Collect(p.graph.Nodes()),
		reaching: map[*ir.Value]bool{}, blocked: map[*ir.Value]bool{}, wanted: map[*ir.Value]bool{},
		gradients: map[*ir.Value]*ir.Value{}, outlines: map[*ir.Value]*ir.Value{}}
	p.kernels = map[*ir.Node]ops.Kernel{}
	roots := p.graph.Outputs()[:len(opts.Outputs)]
	d.findPaths(roots)
	d.findWanted()
	for n, index := range p.marks {
		blockedPoints[index] = blockedPoints[index] || n.Graph() != nil && n.Graph() != p.graph || d.blocked[n.Output(0)]
	}
	forward := p.graph.Len()
	for _, v := range roots {
		seed := &ir.Value{Name: v.Name}
		p.graph.SetInputs(append(slices.Clone(p.graph.Inputs()), seed)...)
		d.accumulate(v, seed)
	}
	for _, n := range slices.Backward(d.forward) {
		d.reverse(n)
	}
	return forward + len(d.outlines)
}

// passing returns the outputs of n from which a gradient flows back.
func (d *differentiation) passing(n *ir.Node) (outputs []*ir.Value) {
	for i, v := range n.Outputs() {
		if d.reaching[v] && !ops.StopsGradient(n, i) && (d.straightThrough || !ops.Rounds(n)) {
			outputs = append(outputs, v)
		}
	}
	return outputs
}

// isDiscrete reports whether v is known to hold indices, sums of integers or truths. Narrow integers may be
// quantized values, and are left to their operators.
func isDiscrete(v *ir.Value) bool {
	t := v.Type.Elem
	return t == tensor.Bool || t == tensor.String || t.IsInteger() && t.Bits() >= 32
}

func (d *differentiation) findPaths(roots []*ir.Value) {
	for _, v := range roots {
		d.reaching[v] = !isDiscrete(v)
	}
	for _, n := range slices.Backward(d.forward) {
		outputs := d.passing(n)
		if len(outputs) == 0 {
			continue
		}
		blocked := slices.ContainsFunc(outputs, func(v *ir.Value) bool { return d.blocked[v] })
		for i, v := range slices.Concat(n.Inputs(), n.Captures()) {
			if v != nil && !isDiscrete(v) {
				d.reaching[v] = true
				d.blocked[v] = d.blocked[v] || blocked || ops.BuildRule(n, d.opset(n), i) == nil
			}
		}
	}
}

func (d *differentiation) findWanted() {
	for _, n := range d.forward {
		_, isMark := d.marks[n]
		if isMark && n.Input(0).IsConst() {
			// With the fusions done, the readers may know the constant again, and pack it.
			n.Output(0).Const = n.Input(0).Const
		}
		if isMark || slices.ContainsFunc(n.Inputs(), func(v *ir.Value) bool { return d.wanted[v] }) {
			for _, v := range d.passing(n) {
				d.wanted[v] = !d.blocked[v]
			}
		}
	}
}

// reverse adds the nodes that take the gradients of n's outputs to its inputs.
func (d *differentiation) reverse(n *ir.Node) {
	gradients := make([]*ir.Value, len(n.Outputs()))
	for i, v := range n.Outputs() {
		gradients[i] = d.gradients[v]
	}
	if !slices.ContainsFunc(gradients, func(g *ir.Value) bool { return g != nil }) {
		return
	}
	if index, isMark := d.marks[n]; isMark {
		value := d.operands(n.Outputs(), func(int) bool { return d.shapeSuffices == nil || !d.shapeSuffices(index) })
		visit := ir.NewNode(n.Name, "the reader of the gradient of", append(value, gradients[0]), nil)
		d.actions[d.graph.Append(visit)] = pointAction(index)
		d.accumulate(n.Input(0), gradients[0])
		return
	}
	if d.merges[n] {
		d.accumulate(n.Input(0), gradients[0])
		d.accumulate(n.Input(1), gradients[0])
		return
	}
	// An outline would make a reader for an output that a kernel may refuse. Only a Split's rule needs them all.
	outputs := slices.Clone(n.Outputs())
	for i, v := range outputs {
		if v != nil && v.Unused() && !n.Is("Split") {
			outputs[i] = nil
		}
	}
	// The first input goes last, since its rule is the likeliest to overwrite the gradient.
	for i, v := range slices.Backward(n.Inputs()) {
		if !d.wanted[v] {
			continue
		}
		var rule *ops.Rule
		d.hidingWeights(n, func() { rule = ops.BuildRule(n, d.opset(n), i) })
		share := &ir.Value{Name: v.Name}
		operands := slices.Concat(d.operands(n.Inputs(), rule.ReadsInput), d.operands(outputs, rule.ReadsOutput), gradients)
		backward := d.graph.Append(ir.NewNode(n.Name, "the gradient of "+n.Op, operands, []*ir.Value{share}))
		d.kernels[backward], d.guards[backward] = unlessAbsent(rule.Kernel, len(gradients)), d.guards[n]
		d.accumulate(v, share)
	}
}

func (d *differentiation) accumulate(v, share *ir.Value) {
	if !d.wanted[v] {
		return
	}
	if earlier := d.gradients[v]; earlier != nil {
		share = d.graph.Append(ir.NewNode(v.Name, "Add", []*ir.Value{earlier, share}, []*ir.Value{{Name: v.Name}})).Output(0)
		d.merges[share.Producer()] = true
	}
	d.gradients[v] = share
}

// operands returns the values that a rule reads, and outlines in place of the others.
func (d *differentiation) operands(values []*ir.Value, reads func(i int) bool) []*ir.Value {
	operands := slices.Clone(values)
	for i, v := range values {
		if v != nil && !v.IsConst() && !reads(i) {
			operands[i] = d.outline(v)
		}
	}
	return operands
}

// outline returns a value that has the type and shape of v, and no elements.
func (d *differentiation) outline(v *ir.Value) *ir.Value {
	if d.outlines[v] == nil {
		d.outlines[v] = &ir.Value{Name: v.Name}
		n := ir.NewNode(v.Name, "the shape of", []*ir.Value{v}, []*ir.Value{d.outlines[v]})
		d.actions[d.graph.InsertAfter(v.Producer(), n)] = outlineAction
	}
	return d.outlines[v]
}

func outlineAction(w *Worker, s *step) error {
	t := w.tensor(s.in[0])
	w.slots[s.out[0]].borrow(&tensor.Tensor{Type: t.Type, Shape: t.Shape})
	return nil
}
