package rewrite

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// maxPatternNodes bounds the work of one attempt to match.
const maxPatternNodes = 24

// match gathers the nodes of a pattern, from its last node backwards.
type match struct {
	root  *ir.Node
	nodes []*ir.Node
	// coarse is set once a constant of half precision is seen.
	coarse bool
}

// take adds v's producer to the match if it is one of ops, with at least the given number of inputs.
func (m *match) take(v *ir.Value, inputs int, ops ...string) *ir.Node {
	n := v.Producer()
	if !n.Is(ops...) || !wellFormed(n, inputs) || n.Graph() != m.root.Graph() || len(m.nodes) >= maxPatternNodes {
		return nil
	}
	m.nodes = append(m.nodes, n)
	return n
}

// scalar returns a constant that broadcasting cannot notice beside x.
func (m *match) scalar(v, x *ir.Value) (float64, bool) {
	value, ok := number(v)
	if !ok || v.Const.Rank() > leastRank(x) {
		return 0, false
	}
	m.coarse = m.coarse || v.Const.Type != tensor.Float32
	return float64(value), true
}

// near allows for constants that were rounded when the model was written.
func (m *match) near(got, want float64) bool {
	tolerance := 2e-5
	if m.coarse {
		tolerance = 4e-3
	}
	return math.Abs(got-want) <= tolerance*math.Abs(want)
}

// split returns the operands of a commutative node: the one that is computed, and the scalar.
func (m *match) split(n *ir.Node) (*ir.Value, float64, bool) {
	if value, ok := m.scalar(n.Input(1), n.Input(0)); ok {
		return n.Input(0), value, true
	}
	value, ok := m.scalar(n.Input(0), n.Input(1))
	return n.Input(1), value, ok
}

// product flattens the multiplications that end in v, however they are bracketed.
func (m *match) product(v *ir.Value) (coefficient float64, factors []*ir.Value) {
	n := v.Producer()
	if n != m.root && soleReader(v) == nil || !n.Is("Mul", "Div") || !wellFormed(n, 2) {
		return 1, values(v)
	}
	x, value, scaled := m.split(n)
	if n.Is("Div") && (!scaled || x != n.Input(0)) || m.take(v, 2, n.Op) == nil {
		return 1, values(v)
	}
	if n.Is("Div") {
		value = 1 / value
	}
	if !scaled {
		x = n.Input(1)
		value, factors = m.product(n.Input(0))
	}
	coefficient, more := m.product(x)
	return coefficient * value, append(factors, more...)
}

// cubic holds the coefficients of 1, x, x² and x³.
type cubic [4]float64

func (p cubic) times(q cubic) (r cubic, ok bool) {
	for i, a := range p {
		for j, b := range q {
			if i+j < len(r) {
				r[i+j] += a * b
			} else if a*b != 0 {
				return r, false
			}
		}
	}
	return r, true
}

// polynomial expresses v in terms of x.
func (m *match) polynomial(v, x *ir.Value) (p cubic, ok bool) {
	if v == x {
		return cubic{0, 1}, true
	}
	if value, ok := m.scalar(v, x); ok {
		return cubic{value}, true
	}
	n := m.take(v, 2, "Add", "Mul", "Div", "Pow")
	if n == nil {
		return p, false
	}
	a, okA := m.polynomial(n.Input(0), x)
	if n.Is("Pow") {
		square, _ := a.times(a)
		p, ok = square.times(a)
		return p, okA && ok && a[2] == 0 && isExponent(n.Input(1), 3)
	}
	b, okB := m.polynomial(n.Input(1), x)
	switch {
	case !okA || !okB:
		return p, false
	case n.Is("Add"):
		return cubic{a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]}, true
	case n.Is("Mul"):
		return a.times(b)
	}
	p, _ = a.times(cubic{1 / b[0]})
	return p, b == cubic{b[0]}
}

func isExponent(v *ir.Value, want float32) bool {
	return v.IsConst() && tensor.Castable(v.Const.Type) && v.Const.Rank() <= 1 && slices.Equal(v.Const.Floats(), []float32{want})
}

// equals reports whether v is the given polynomial in x.
func (m *match) equals(v, x *ir.Value, want cubic) bool {
	got, ok := m.polynomial(v, x)
	return ok && slices.EqualFunc(got[:], want[:], m.near)
}

// closed reports whether only the root's output is read from outside.
func (m *match) closed() bool {
	outside := func(u ir.Use) bool { return !slices.Contains(m.nodes, u.Node) }
	return !slices.ContainsFunc(m.nodes, func(n *ir.Node) bool {
		out := n.Output(0)
		return n != m.root && (out.IsOutput() || out.NumUses() > maxPatternNodes || slices.ContainsFunc(out.Uses(), outside))
	})
}

// ordered returns each node once, every one after those that it reads.
func (m *match) ordered() []*ir.Node {
	var order []*ir.Node
	var visit func(n *ir.Node)
	visit = func(n *ir.Node) {
		if !slices.Contains(m.nodes, n) || slices.Contains(order, n) {
			return
		}
		for _, v := range n.Inputs() {
			visit(v.Producer())
		}
		order = append(order, n)
	}
	visit(m.root)
	return order
}

// replace puts one operator in the place of the whole pattern.
func (m *match) replace(op string, inputs []*ir.Value, attrs ...ir.Attr) {
	nodes := m.ordered()
	m.root.Absorb(nodes...)
	become(m.root, op, inputs, attrs...)
	remove(nodes[:len(nodes)-1])
}
