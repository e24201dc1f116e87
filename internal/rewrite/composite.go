package rewrite

import (
	"math"
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
)

// composite is a function written as primitive operators, with the one operator that does the same.
type composite struct {
	*match
	op     string
	since  int // the opset that has op; 0 if this instance has no such form
	inputs []*ir.Value
	attrs  []ir.Attr
}

// compositeAt returns the composite whose main part ends at n, or nil.
func compositeAt(n *ir.Node) *composite {
	if !n.Is("Mul", "Div") || !wellFormed(n, 2) {
		return nil
	}
	for first := range 2 {
		for _, recognise := range []func(*match, int) *composite{normalization, gelu} {
			if found := recognise(&match{root: n}, first); found != nil && found.closed() {
				return found
			}
		}
	}
	return nil
}

// Composites returns the nodes of each LayerNorm, RMS norm and Gelu that g itself writes as primitive
// operators. The last node of each gives its result, and no other is read from outside. Ranks must be inferred.
func Composites(g *ir.Graph) [][]*ir.Node {
	var all [][]*ir.Node
	for n := range g.Nodes() {
		if found := compositeAt(n); found != nil {
			all = append(all, found.ordered())
		}
	}
	return all
}

// FuseComposites replaces what Composites finds by LayerNormalization, RMSNormalization and Gelu, in the
// opsets that have them.
func FuseComposites(c *Context) error {
	infer.Types(c.Model)
	for n := range c.Model.Nodes() {
		if f := compositeAt(n); f != nil && f.since != 0 && f.since <= c.opset() && !c.kept(f.nodes...) {
			f.replace(f.op, f.inputs, f.attrs...)
		}
	}
	return nil
}

// gelu recognises x/2 * (1 + erf(x/√2)) and its approximation by tanh. x is the factor at the given place.
func gelu(m *match, at int) *composite {
	coefficient, factors := m.product(m.root.Output(0))
	if len(factors) != 2 || !m.near(coefficient, 0.5) {
		return nil
	}
	x, add := factors[at], m.take(factors[1-at], 2, "Add")
	if add == nil {
		return nil
	}
	curved, one, ok := m.split(add)
	curve := m.take(curved, 1, "Erf", "Tanh")
	if !ok || one != 1 || curve == nil {
		return nil
	}
	found, argument := &composite{match: m, op: "Gelu", since: 20, inputs: values(x)}, cubic{0, 1 / math.Sqrt2}
	if curve.Is("Tanh") {
		k := math.Sqrt(2 / math.Pi)
		found.attrs, argument = []ir.Attr{ir.String("approximate", "tanh")}, cubic{0, k, 0, k * 0.044715}
	}
	if !m.equals(curve.Input(0), x, argument) {
		return nil
	}
	return found
}

// normalization recognises d / sqrt(mean(d²) + ε), where d is x or x - mean(x), with any gain and bias after it.
// d is the operand at the given place.
func normalization(m *match, at int) *composite {
	m.nodes = append(m.nodes, m.root)
	d, deviation := m.root.Input(at), m.root.Input(1-at)
	if m.root.Is("Mul") {
		deviation = m.reciprocalOf(deviation)
	} else if at != 0 {
		return nil
	}
	sqrt := m.take(deviation, 1, "Sqrt")
	if sqrt == nil || m.take(sqrt.Input(0), 2, "Add") == nil {
		return nil
	}
	variance, epsilon, ok := m.split(sqrt.Input(0).Producer())
	squares, axes := m.meanOf(variance)
	if !ok || squares == nil || !m.isSquare(squares, d) {
		return nil
	}
	found := &composite{match: m, op: "RMSNormalization", since: 23, inputs: values(d)}
	found.attrs = []ir.Attr{ir.Int("axis", -1), ir.Float("epsilon", float32(epsilon))}
	if x := m.centredFrom(d, axes); x != nil {
		found.op, found.since, found.inputs = "LayerNormalization", 17, values(x)
	}
	if found.extend("Mul") && found.op == "LayerNormalization" {
		found.extend("Add")
	}
	if len(found.inputs) == 1 || len(axes) != 1 || axes[0] != -1 && axes[0] != d.Type.Rank()-1 {
		found.since = 0
	}
	return found
}

func (m *match) reciprocalOf(v *ir.Value) *ir.Value {
	n := m.take(v, 1, "Reciprocal", "Div")
	if n.Is("Reciprocal") {
		return n.Input(0)
	}
	if n != nil && isExponent(n.Input(0), 1) {
		return n.Input(1)
	}
	return nil
}

// meanOf returns what v is the mean of, and over which axes.
func (m *match) meanOf(v *ir.Value) (*ir.Value, []int) {
	n := m.take(v, 1, "ReduceMean")
	if n == nil || n.Int("keepdims", 1) == 0 {
		return nil, nil
	}
	if axes, _ := integers(n, "axes", 1); len(axes) > 0 {
		return n.Input(0), axes
	}
	return nil, nil
}

func (m *match) isSquare(v, of *ir.Value) bool {
	n := m.take(v, 2, "Pow", "Mul")
	return n != nil && n.Input(0) == of && (n.Is("Mul") && n.Input(1) == of || n.Is("Pow") && isExponent(n.Input(1), 2))
}

// centredFrom returns x if d is x - mean(x), and otherwise leaves the match as it was.
func (m *match) centredFrom(d *ir.Value, axes []int) *ir.Value {
	before := len(m.nodes)
	if sub := m.take(d, 2, "Sub"); sub != nil {
		if x, meanAxes := m.meanOf(sub.Input(1)); x == sub.Input(0) && slices.Equal(axes, meanAxes) && m.closed() {
			return x
		}
	}
	m.nodes = m.nodes[:before]
	return nil
}

// extend adds the next node if it applies op with a constant vector to the last axis.
func (f *composite) extend(op string) bool {
	out := f.root.Output(0)
	next := out.SoleReader()
	if !next.Is(op) || !wellFormed(next, 2) {
		return false
	}
	operand := next.Input(0)
	if operand == out {
		operand = next.Input(1)
	}
	if !isWeight(operand) || operand.Const.Rank() != 1 || operand.Const.Len() == 1 {
		return false
	}
	f.root, f.nodes, f.inputs = next, append(f.nodes, next), append(f.inputs, operand)
	return true
}
