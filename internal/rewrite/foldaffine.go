package rewrite

import (
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
)

// maxReach bounds the number of values through which a factor is moved.
const maxReach = 16

// FoldAffine folds arithmetic with scalars and per-channel constants into the linear node before it, or else into
// the linear nodes after it. What remains is merged, and Div becomes Mul. Composites stay whole.
func FoldAffine(c *Context) error {
	infer.Types(c.Model)
	whole := map[*ir.Node]bool{}
	for g := range c.Model.Graphs() {
		for _, n := range slices.Concat(Composites(g)...) {
			whole[n] = true
		}
	}
	for n := range c.Model.Nodes() {
		if a := affineOf(n); a != nil && !whole[n] && !c.kept(n) && !c.foldIntoProducer(a, c.takersOf(a.channelMap)) {
			c.foldUpstream(a)
		}
	}
	for n := range c.Model.Nodes() {
		c.foldChain(n, whole)
	}
	return nil
}

// takersOf recognises the linear nodes into which m is worth folding. A factor would make a copy of a shared weight.
func (c *Context) takersOf(m channelMap) func(*ir.Node) *Linear {
	if m.scales() {
		return c.rescalable
	}
	return c.linearOf
}

// carries reports whether applying the scalar map m to input i of n is the same as applying it to n's output.
func carries(n *ir.Node, i int, m channelMap) bool {
	if n == nil || n.Output(0) == nil || !allEqual(n.Outputs()[1:], nil) {
		return false
	}
	switch {
	case n.Is("Mul", "MatMul"):
		return !m.shifts() && wellFormed(n, 2) && !n.Input(1-min(i, 1)).IsConst()
	case i != 0:
		return false
	case n.Is("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "GlobalAveragePool", "ReduceMean"):
		return true
	case n.Is("AveragePool"):
		return !m.shifts() || n.Int("count_include_pad", 0) == 0
	case n.Is("MaxPool", "GlobalMaxPool"):
		return m.scale[0] > 0
	}
	return n.Is("Relu", "LeakyRelu") && m.scale[0] > 0 && !m.shifts()
}

// foldUpstream moves a scalar map back through nodes that carry it, into a linear node.
func (c *Context) foldUpstream(a *affine) {
	if !a.uniform() || a.scale[0] == 0 {
		return
	}
	budget := maxReach
	l, path := c.upstream(a.in, a.channelMap, &budget)
	if l == nil || !c.mapOutput(l, a.channelMap) {
		return
	}
	for _, v := range path {
		c.rescaled(v, a.channelMap)
	}
	l.last().Absorb(a.node)
	dissolve(a.node, a.in)
}

// upstream returns a linear node that can apply m to v, and the values on the way.
func (c *Context) upstream(v *ir.Value, m channelMap, budget *int) (*Linear, []*ir.Value) {
	n := v.Producer()
	if *budget--; *budget < 0 || n == nil || soleReader(v) == nil || c.kept(n) {
		return nil, nil
	}
	if l := producerOf(v, c.takersOf(m)); l != nil {
		return l, values(v)
	}
	for i, in := range n.Inputs() {
		if carries(n, i, m) {
			if l, path := c.upstream(in, m, budget); l != nil {
				return l, append(path, v)
			}
		}
	}
	return nil, nil
}

// chain is a run of affine nodes, each the only reader of the one before.
type chain struct {
	affine
	nodes []*ir.Node
}

func (ch *chain) last() *ir.Node { return ch.nodes[len(ch.nodes)-1] }

func (c *Context) chainFrom(n *ir.Node, whole map[*ir.Node]bool) *chain {
	var ch *chain
	for a := affineOf(n); a != nil && !whole[a.node] && !c.kept(a.node); a = affineOf(a.node.Output(0).SoleReader()) {
		if ch == nil {
			ch = &chain{*a, []*ir.Node{n}}
			continue
		}
		both, ok := ch.then(a.channelMap)
		if !ok || len(ch.nodes) == maxReach || !representable(both.scale, a.elem) || !representable(both.shift, a.elem) {
			break
		}
		ch.channelMap, ch.nodes = both, append(ch.nodes, a.node)
	}
	return ch
}

// foldChain folds the chain that starts at n into the linear nodes after it, or else shortens it.
func (c *Context) foldChain(n *ir.Node, whole map[*ir.Node]bool) {
	ch := c.chainFrom(n, whole)
	if ch == nil || !isFloat(ch.elem) {
		return
	}
	if c.foldDownstream(ch, ch.channelMap) {
		if l := c.linearOf(ch.in.Producer()); l != nil && l.add == n {
			// The product is now its layer's result. Before its bias it may have stood for none of the user's values.
			ch.in.Name, ch.in.Origin = ch.last().Output(0).Name, ch.last().Output(0).Origin
			c.rescaled(ch.in, ch.inverse())
		}
		ch.last().Output(0).ReplaceUses(ch.in)
		remove(ch.nodes)
		return
	}
	// Padding can hold back the shift alone: s*x + b is s*(x + b/s).
	if scale := scaling(ch.axis, ch.scale...); ch.uniform() && ch.scales() && ch.shifts() {
		rest := shifting(ch.axis, ch.shift[0]/ch.scale[0])
		if representable(rest.shift, ch.elem) && c.foldDownstream(ch, scale) {
			c.rescaled(ch.last().Output(0), scale.inverse())
			c.rewriteChain(ch, rest)
			return
		}
	}
	needed := 1
	if ch.scales() && ch.shifts() {
		needed = 2
	}
	if needed < len(ch.nodes) {
		c.rewriteChain(ch, ch.channelMap)
	} else if a := affineOf(n); n.Is("Div") && representable(a.scale, a.elem) {
		c.rewriteChain(&chain{*a, ch.nodes[:1]}, a.channelMap)
	}
}

func remove(nodes []*ir.Node) {
	for _, n := range nodes {
		n.Graph().Remove(n)
	}
}

// rewriteChain replaces the chain by a Mul, an Add or both.
func (c *Context) rewriteChain(ch *chain, m channelMap) {
	n, x := ch.last(), ch.in
	n.Absorb(ch.nodes...)
	scale := func() []*ir.Value { return values(x, c.constant(n, "scale", m.operand(m.scale, ch.elem))) }
	if m.scales() && m.shifts() {
		x = c.before(n, "Mul", scale())
	}
	if m.shifts() {
		become(n, "Add", values(x, c.constant(n, "shift", m.operand(m.shift, ch.elem))))
	} else {
		become(n, "Mul", scale())
	}
	remove(ch.nodes[:len(ch.nodes)-1])
}

// foldDownstream makes the linear nodes that the chain's output reaches apply m themselves, if nothing else reads it.
func (c *Context) foldDownstream(ch *chain, m channelMap) bool {
	if slices.Contains(m.scale, 0) || !m.uniform() && sizeOf(ch.in, m.axis) != len(m.scale) {
		return false
	}
	linears, between := c.downstream(ch.last().Output(0), m)
	for _, l := range linears {
		l.mapInput(m)
	}
	if !c.storeAll(linears) {
		return false
	}
	for _, l := range linears {
		l.node.Absorb(ch.nodes...)
	}
	for _, v := range between {
		c.rescaled(v, m.inverse())
	}
	return len(linears) > 0
}

// downstream returns the linear nodes in which all paths from v end, and the values on the way.
func (c *Context) downstream(v *ir.Value, m channelMap) (linears []*Linear, between []*ir.Value) {
	reached := values(v)
	for i := 0; i < len(reached); i++ {
		if reached[i].IsOutput() || reached[i].NumUses() > maxReach || i == maxReach {
			return nil, nil
		}
		for _, use := range readers(reached[i]) {
			switch n, l := use.Node, c.takersOf(m)(use.Node); {
			case l != nil && use.Index == 0 && m.suits(l.inAxis, l.Inputs()) && (!m.shifts() || l.takesShift()):
				linears = append(linears, l)
			case m.uniform() && carries(n, use.Index, m) && !c.kept(n) && !slices.Contains(reached, n.Output(0)):
				reached = append(reached, n.Output(0))
			default:
				return nil, nil
			}
		}
	}
	if len(linears) == 0 {
		return nil, nil
	}
	return linears, reached[1:]
}

// sizeOf returns v's size on an axis counted from the end, or -1.
func sizeOf(v *ir.Value, axis int) int {
	if at := v.Type.Rank() + axis; at >= 0 && axis < 0 {
		return v.Type.Shape[at].Size
	}
	return -1
}
