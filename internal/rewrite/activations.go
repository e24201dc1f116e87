package rewrite

import (
	"math"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// FuseActivations gives gated activations one form each: HardSigmoid; HardSwish, which is x * HardSigmoid(x)
// before opset 14; and x * Sigmoid(x) for SiLU, since runtimes have integer kernels for both its parts.
func FuseActivations(c *Context) error {
	infer.Types(c.Model)
	for n := range c.Model.Nodes() {
		switch {
		case c.kept(n):
		case n.Is("Swish") && wellFormed(n, 1) && n.Float("alpha", 1) == 1:
			become(n, "Mul", values(n.Input(0), c.before(n, "Sigmoid", n.Inputs())))
		case n.Is("Mul", "Div") && wellFormed(n, 2):
			c.fuseHardSigmoid(n)
			c.fuseHardSwish(n)
		}
	}
	return nil
}

// fuseHardSigmoid recognises clip(x + b, 0, top) / top, alone or multiplied by x.
func (c *Context) fuseHardSigmoid(n *ir.Node) {
	for at := range 2 {
		m := &match{root: n}
		coefficient, factors := m.product(n.Output(0))
		if at >= len(factors) || len(factors) > 2 {
			return
		}
		clip := m.take(factors[at], 1, "Clip")
		if clip == nil || m.take(clip.Input(0), 2, "Add") == nil {
			continue
		}
		x, offset, ok := m.split(clip.Input(0).Producer())
		bounds, known := qdq.Clamp(clip)
		top := float64(bounds.Hi)
		if !ok || !known || bounds.Lo != 0 || !(top > 0) || math.IsInf(top, 1) || !m.near(coefficient*top, 1) || len(factors) == 2 && factors[1-at] != x ||
			!m.closed() || c.kept(m.nodes...) {
			continue
		}
		attrs := []ir.Attr{ir.Float("alpha", float32(1/top)), ir.Float("beta", float32(offset/top))}
		if len(factors) == 1 {
			m.replace("HardSigmoid", values(x), attrs...)
		} else {
			m.replace("Mul", values(x, c.before(n, "HardSigmoid", values(x), attrs...)))
		}
		return
	}
}

func slopeAndOffset(hardSigmoid *ir.Node) (alpha, beta float32) {
	return hardSigmoid.Float("alpha", 0.2), hardSigmoid.Float("beta", 0.5)
}

// selfGate returns the HardSigmoid of x in x * HardSigmoid(x), or nil.
func selfGate(mul *ir.Node) *ir.Node {
	for at := 0; at < 2 && mul.Is("Mul") && wellFormed(mul, 2); at++ {
		gate := mul.Input(at).Producer()
		if gate.Is("HardSigmoid") && gate.Input(0) == mul.Input(1-at) && mul.Input(at).SoleReader() == mul {
			return gate
		}
	}
	return nil
}

func (c *Context) fuseHardSwish(n *ir.Node) {
	gate := selfGate(n)
	if gate == nil || c.opset() < 14 || c.kept(gate) {
		return
	}
	m := &match{root: n, nodes: []*ir.Node{n, gate}}
	if alpha, beta := slopeAndOffset(gate); m.near(float64(alpha), 1.0/6) && beta == 0.5 {
		m.replace("HardSwish", gate.Inputs())
	}
}

// ExpandHardSwish writes HardSigmoid and HardSwish with Add, Clip and Mul, for runtimes that have integer kernels
// for only those, and folds the constant factors into the linear nodes around them.
// It takes only the nodes that will be static, and reports whether there were any.
func ExpandHardSwish(c *Context, static func(*ir.Node) bool) (changed bool) {
	infer.Types(c.Model)
	for n := range c.Model.Nodes() {
		if !n.Is("HardSwish", "HardSigmoid") || !wellFormed(n, 1) || !isFloat(n.Input(0).Type.Elem) || c.kept(n) || !static(n) {
			continue
		}
		changed = true
		gate := n
		if n.Is("HardSwish") {
			gate = c.before(n, "HardSigmoid", n.Inputs(), ir.Float("alpha", 1.0/6)).Producer()
			become(n, "Mul", values(n.Input(0), gate.Output(0)))
		}
		mul := gate.Output(0).SoleReader()
		if alpha, _ := slopeAndOffset(gate); selfGate(mul) == gate && alpha > 0 && !c.kept(mul) {
			c.expandSelfGate(gate, mul)
		} else {
			c.expandGate(gate)
		}
	}
	return changed
}

// expandGate writes clip(αx + β, 0, 1), which after a linear node leaves only the Clip.
func (c *Context) expandGate(gate *ir.Node) {
	x, elem := gate.Input(0), gate.Input(0).Type.Elem
	alpha, beta := slopeAndOffset(gate)
	scaled := c.before(gate, "Mul", values(x, c.scalar(gate, "alpha", alpha, elem)))
	shifted := c.before(gate, "Add", values(scaled, c.scalar(gate, "beta", beta, elem)))
	c.becomeClip(gate, shifted, 1, elem)
	if c.foldIntoProducer(affineOf(scaled.Producer()), c.linearOf) {
		c.foldIntoProducer(affineOf(shifted.Producer()), c.linearOf)
	}
}

// expandSelfGate writes x * HardSigmoid(x) as α * x * clip(x + β/α, 0, 1/α). A linear node that gives √α * x in
// place of x does away with the factor, since it reaches the result through both operands.
func (c *Context) expandSelfGate(gate, mul *ir.Node) {
	x, elem := gate.Input(0), gate.Input(0).Type.Elem
	alpha, beta := slopeAndOffset(gate)
	factor, gain := alpha, float32(1)
	next := affineOf(soleReader(mul.Output(0)))
	if next != nil && next.uniform() && next.scale[0] > 0 && !next.shifts() && !c.kept(next.node) {
		factor *= next.scale[0]
	} else {
		next = nil
	}
	root := scaling(-1, float32(math.Sqrt(float64(factor))))
	if l := producerOf(x, c.linearOf); l != nil && !x.IsOutput() && len(readers(x)) == 2 && c.mapOutput(l, root) {
		c.rescaled(x, root)
		if gain = root.scale[0]; next != nil {
			mul.Absorb(next.node)
			dissolve(next.node, next.in)
		}
	} else {
		defer c.foldChain(c.after(mul, "Mul", c.scalar(mul, "alpha", alpha, elem)), nil)
	}
	c.becomeClip(gate, c.before(gate, "Add", values(x, c.scalar(gate, "offset", gain*beta/alpha, elem))), gain/alpha, elem)
	c.rescaled(gate.Output(0), scaling(-1, gain/alpha))
}

func (c *Context) becomeClip(n *ir.Node, x *ir.Value, top float32, elem tensor.DType) {
	if c.opset() < 11 {
		become(n, "Clip", values(x), ir.Float("min", 0), ir.Float("max", top))
		return
	}
	become(n, "Clip", values(x, c.scalar(n, "min", 0, elem), c.scalar(n, "max", top, elem)))
}
