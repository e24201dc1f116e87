package rewrite

import (
	"math"
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/qdq"
)

// Beyond these inputs, each function is within 5e-6 of its limit.
const (
	geluFloor    = -5
	siluFloor    = -15
	sigmoidReach = 13
	tanhReach    = 7
)

// BoundActivations clips a convolution's output where the activation that reads it has levelled off. On a target
// that must quantize that output, the Clip becomes its range, and no steps go to values that nothing tells apart.
// It takes only the outputs that a static node writes or reads, and reports whether there were any.
func BoundActivations(c *Context, static func(*ir.Node) bool) (changed bool) {
	infer.Types(c.Model)
	gelus := map[*ir.Value][]*ir.Node{}
	for n := range c.Model.Nodes() {
		if found := compositeAt(n); found != nil && found.op == "Gelu" {
			gelus[found.inputs[0]] = found.ordered()
		}
	}
	for n := range c.Model.Nodes() {
		x := n.Output(0)
		if !n.Is("Conv") || c.linearOf(n) == nil || x.IsOutput() {
			continue
		}
		if nodes, bounds := activationOf(x, gelus[x]); bounds != nil && !c.kept(nodes...) && (static(n) || slices.ContainsFunc(nodes, static)) {
			changed = true
			c.clipOutput(n, bounds, nodes[:len(nodes)-1])
		}
	}
	return changed
}

var liveRanges = map[string][]float32{
	"Gelu": {geluFloor}, ir.MicrosoftDomain + ".Gelu": {geluFloor}, "HardSwish": {-3},
	"Sigmoid": {-sigmoidReach, sigmoidReach}, "Tanh": {-tanhReach, tanhReach},
}

// activationOf returns the activation that alone reads x, with the node that gives its result last.
// It is level below the first bound, and above the second if there is one.
func activationOf(x *ir.Value, gelu []*ir.Node) (nodes []*ir.Node, bounds []float32) {
	uses := readers(x)
	switch {
	case gelu != nil && !slices.ContainsFunc(uses, func(u ir.Use) bool { return !slices.Contains(gelu, u.Node) }):
		return gelu, []float32{geluFloor}
	case len(uses) == 1:
		return []*ir.Node{uses[0].Node}, liveRanges[uses[0].Node.FullOp()]
	case len(uses) == 2:
		for at := range uses {
			first, mul := uses[at].Node, uses[1-at].Node
			if floor, ok := gateFloor(x, first, mul); ok {
				return []*ir.Node{first, mul}, []float32{floor}
			}
		}
	}
	return nil, nil
}

// gateFloor recognises x times a gate that starts at first, and returns the x below which the gate is shut.
func gateFloor(x *ir.Value, first, mul *ir.Node) (floor float32, ok bool) {
	gate := first
	switch {
	case first.Is("Sigmoid"):
		floor, ok = siluFloor, true
	case first.Is("HardSigmoid"):
		alpha, beta := slopeAndOffset(first)
		floor, ok = -beta/alpha, alpha > 0
	case first.Is("Add") && first.Input(0) == x:
		offset, scalar := number(first.Input(1))
		if gate = first.Output(0).SoleReader(); gate.Is("Clip") {
			bounds, known := qdq.Clamp(gate)
			floor, ok = -offset, scalar && known && bounds.Lo == 0
		}
	}
	return floor, ok && floor < 0 && !math.IsInf(float64(floor), 0) && mul.Is("Mul") && gate.Output(0).SoleReader() == mul
}

// clipOutput renames the values that the Clip changes, so that a comparison takes the linear node and its activation as one.
// They keep their scales, by which it compares the weights.
func (c *Context) clipOutput(n *ir.Node, bounds []float32, inner []*ir.Node) {
	var operands []*ir.Value
	for i, bound := range bounds {
		operands = append(operands, c.scalar(n, []string{"min", "max"}[i], bound, n.Input(1).Const.Type))
	}
	for _, changed := range append(slices.Clip(inner), c.after(n, "Clip", operands...)) {
		v := changed.Output(0)
		if v.Name = c.Names.Fresh(v.Name + "_bounded"); v.Origin != nil {
			v.Origin = &ir.Origin{Axis: v.Origin.Axis, Scale: v.Origin.Scale}
		}
	}
}
