package prepare

import (
	"fmt"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// unit is a group of nodes that gets one decision. Its pattern is nil when none matched.
type unit struct {
	pattern *backend.Pattern
	root    *ir.Node
	// nodes are in graph order, and the last computes the output.
	nodes        []*ir.Node
	inputs       []ir.Use
	inner        []*ir.Value
	weight, bias *ir.Use

	layer plan.Layer
	// optional is set on a quantized unit that its neighbours may yet send back to float.
	optional bool
}

func (u *unit) last() *ir.Node { return u.nodes[len(u.nodes)-1] }

func read(use ir.Use) *ir.Value { return use.Node.Input(use.Index) }

// matcher divides a model's nodes among a backend's patterns.
type matcher struct {
	opset        int
	order, depth map[*ir.Node]int
	units        map[*ir.Node]*unit
	// unmet says why a pattern turned down a node that it names.
	unmet map[*ir.Node]string
}

func newMatcher(m *ir.Model) *matcher {
	x := &matcher{
		opset: m.Opsets.Version(""), order: map[*ir.Node]int{}, depth: map[*ir.Node]int{},
		units: map[*ir.Node]*unit{}, unmet: map[*ir.Node]string{},
	}
	for n := range m.Nodes() {
		x.order[n] = len(x.order)
		for _, v := range n.Inputs() {
			x.depth[n] = max(x.depth[n], x.depth[v.Producer()]+1)
		}
	}
	return x
}

func (x *matcher) claim(u *unit) {
	for _, n := range u.nodes {
		x.units[n] = u
	}
}

// matchAll gives each free node the longest pattern that ends in it. Patterns with a weight choose first,
// so that a bias Add goes to its MatMul rather than to the Relu after it.
func (x *matcher) matchAll(nodes []*ir.Node, patterns []backend.Pattern) {
	for _, weighted := range []bool{true, false} {
		for _, n := range slices.Backward(nodes) {
			var best *unit
			for i := range patterns {
				p := &patterns[i]
				if slices.Contains(p.Operands, backend.Weight) != weighted {
					continue
				}
				for _, tree := range p.Trees {
					if u := x.match(p, tree, n); u != nil && (best == nil || len(u.nodes) > len(best.nodes)) {
						best = u
					}
				}
			}
			if best != nil {
				x.claim(best)
			}
		}
	}
}

func (x *matcher) match(p *backend.Pattern, tree *backend.Tree, last *ir.Node) *unit {
	if !slices.Contains(tree.Ops, last.FullOp()) {
		return nil
	}
	u := &unit{pattern: p}
	if !x.matchNode(u, tree, last, last.Graph()) {
		return nil
	}
	if u.root == nil {
		u.root = u.nodes[0]
	}
	slices.SortFunc(u.nodes, func(a, b *ir.Node) int { return x.order[a] - x.order[b] })
	u.nodes = slices.Compact(u.nodes)
	if !u.closed() {
		return nil
	}
	if need := x.bindOperands(u); need != "" {
		if _, ok := x.unmet[u.root]; !ok {
			x.unmet[u.root] = fmt.Sprintf("the backend's %s pattern needs %s", p.Name, need)
		}
		return nil
	}
	return u
}

// matchNode adds n and what tree asks of its inputs to u, deepest first, or leaves u as it was.
func (x *matcher) matchNode(u *unit, tree *backend.Tree, n *ir.Node, g *ir.Graph) bool {
	if n == nil || n.Graph() != g || x.units[n] != nil || !slices.Contains(tree.Ops, n.FullOp()) {
		return false
	}
	for _, order := range x.inputOrders(n, len(tree.Inputs)) {
		attempt := *u
		matched := true
		for i, input := range tree.Inputs {
			matched = matched && x.matchInput(&attempt, input, ir.Use{Node: n, Index: order[i]})
		}
		if matched {
			if *u = attempt; tree.Root {
				u.root = n
			}
			u.nodes = append(u.nodes, n)
			return true
		}
	}
	return false
}

// inputOrders lists the ways in which n's inputs may line up with a pattern's. A commutative node offers
// its deeper input first: in a residual Add that is the convolution, and the other is the skip.
func (x *matcher) inputOrders(n *ir.Node, count int) [][]int {
	if n.Is("Add", "Mul") && count <= 2 {
		if x.depth[n.Input(1).Producer()] > x.depth[n.Input(0).Producer()] {
			return [][]int{{1, 0}, {0, 1}}
		}
		return [][]int{{0, 1}, {1, 0}}
	}
	order := make([]int, count)
	for i := range order {
		order[i] = i
	}
	return [][]int{order}
}

func (x *matcher) matchInput(u *unit, tree *backend.Tree, use ir.Use) bool {
	v := read(use)
	switch tree.Role {
	case "":
		return x.matchNode(u, tree, v.Producer(), use.Node.Graph())
	case backend.Weight:
		u.weight = &use
		return qdq.Stored(v) != nil
	case backend.Bias:
		u.bias = &use
		return qdq.Stored(v) != nil
	case backend.Inner:
		u.inner = append(u.inner, v)
	case backend.Wildcard, backend.Activation:
		u.inputs = append(u.inputs, use)
	case backend.Ignored:
	}
	return v != nil
}

// closed reports whether only the last node's outputs leave the unit, and every inner value is the unit's own.
func (u *unit) closed() bool {
	outside := func(use ir.Use) bool { return !slices.Contains(u.nodes, use.Node) }
	for _, n := range u.nodes[:len(u.nodes)-1] {
		for _, v := range n.Outputs() {
			if v != nil && (v.IsOutput() || slices.ContainsFunc(v.Uses(), outside)) {
				return false
			}
		}
	}
	return !slices.ContainsFunc(u.inner, func(v *ir.Value) bool {
		return !slices.Contains(u.nodes, v.Producer()) && !slices.Contains(u.root.Inputs(), v)
	})
}

// bindOperands gives the root's inputs their roles, and returns what the pattern needs and u lacks.
func (x *matcher) bindOperands(u *unit) string {
	for i := range max(len(u.root.Inputs()), len(u.pattern.Operands)) {
		use := ir.Use{Node: u.root, Index: i}
		switch v := read(use); u.pattern.Role(i) {
		case backend.Activation:
			if v != nil && !slices.Contains(u.inputs, use) && !slices.Contains(u.nodes, v.Producer()) {
				u.inputs = append([]ir.Use{use}, u.inputs...)
			}
		case backend.Weight:
			if u.weight = &use; qdq.Stored(v) == nil {
				return "a constant weight"
			}
		case backend.Bias:
			if u.bias == nil && !u.root.Is("MatMul") {
				u.bias = &use
			}
		}
	}
	if u.weight == nil {
		u.bias = nil
		return u.pattern.When.Unmet(u.root, x.opset, nil)
	}
	shape := qdq.Stored(read(*u.weight)).Shape
	if u.bias != nil && read(*u.bias) != nil && !fitsChannels(u, qdq.Stored(read(*u.bias)), shape) {
		return "a constant bias with one value for each channel"
	}
	return u.pattern.When.Unmet(u.root, x.opset, shape)
}

func fitsChannels(u *unit, bias *tensor.Tensor, weightShape []int) bool {
	// A separate Add broadcasts a vector along the last axis, which holds a convolution's columns.
	if bias == nil || u.bias.Node != u.root && u.root.Is("Conv", "ConvTranspose") {
		return false
	}
	return bias.Rank() == 1 && bias.Len() == plan.LayoutOf(u.root, weightShape).Outputs
}
