package backend

import (
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
)

// Match is a group of nodes that a pattern takes, with the role of each input.
type Match struct {
	// Pattern is nil for nodes that were claimed without one.
	Pattern *Pattern
	Root    *ir.Node
	// Nodes are in graph order, and the last computes the output.
	Nodes []*ir.Node
	// Inputs take the activations' type, and some may be constants. Among Weights, the root's come first.
	Inputs, Weights []ir.Use
	Bias            *ir.Use

	inner []*ir.Value
}

// Last returns the node that computes the output.
func (m *Match) Last() *ir.Node { return m.Nodes[len(m.Nodes)-1] }

// Matcher divides a model's nodes among a backend's patterns.
type Matcher struct {
	opset        int
	order, depth map[*ir.Node]int
	matches      map[*ir.Node]*Match
	// unmet says why a pattern turned down a node that it names.
	unmet map[*ir.Node]string
}

// NewMatcher returns a matcher for which every node of the model is free.
func NewMatcher(model *ir.Model) *Matcher {
	x := &Matcher{
		opset: model.Opsets.Version(""), order: map[*ir.Node]int{}, depth: map[*ir.Node]int{},
		matches: map[*ir.Node]*Match{}, unmet: map[*ir.Node]string{},
	}
	for n := range model.Nodes() {
		x.order[n] = len(x.order)
		for _, v := range n.Inputs() {
			x.depth[n] = max(x.depth[n], x.depth[v.Producer()]+1)
		}
	}
	return x
}

// Keep makes one match of nodes that no pattern may take apart. The first in graph order is its root.
func (x *Matcher) Keep(nodes ...*ir.Node) *Match {
	nodes = x.inOrder(nodes)
	m := &Match{Root: nodes[0], Nodes: nodes}
	x.claim(m)
	return m
}

func (x *Matcher) claim(m *Match) {
	for _, n := range m.Nodes {
		x.matches[n] = m
	}
}

func (x *Matcher) inOrder(nodes []*ir.Node) []*ir.Node {
	return slices.Compact(slices.SortedFunc(slices.Values(nodes), func(a, b *ir.Node) int { return x.order[a] - x.order[b] }))
}

// Of returns the match that holds n, or nil.
func (x *Matcher) Of(n *ir.Node) *Match { return x.matches[n] }

// Unmet says why a pattern that names n's operator turned n down, or returns "".
func (x *Matcher) Unmet(n *ir.Node) string { return x.unmet[n] }

// MatchAll gives each free node the longest pattern that ends in it. Patterns with a weight choose first,
// so that a bias Add goes to its MatMul rather than to the Relu after it.
func (x *Matcher) MatchAll(nodes []*ir.Node, patterns []Pattern) {
	for _, weighted := range []bool{true, false} {
		for _, n := range slices.Backward(nodes) {
			var best *Match
			for i := range patterns {
				p := &patterns[i]
				if slices.Contains(p.Operands, Weight) != weighted {
					continue
				}
				for _, tree := range p.Trees {
					if m := x.match(p, tree, n); m != nil && (best == nil || len(m.Nodes) > len(best.Nodes)) {
						best = m
					}
				}
			}
			if best != nil {
				x.claim(best)
			}
		}
	}
}

// From returns the longest group of free nodes that has root as its root and the shape of one of the patterns, or
// nil. It asks nothing of the root's operands, and claims no node.
func (x *Matcher) From(root *ir.Node, patterns []*Pattern) (longest *Match) {
	for _, p := range patterns {
		for _, tree := range p.Trees {
			for _, last := range downstream(root, len(tree.nodes())-1) {
				m := x.matchShape(p, tree, last)
				if m != nil && m.Root == root && (longest == nil || len(m.Nodes) > len(longest.Nodes)) {
					longest = m
				}
			}
		}
	}
	return longest
}

// downstream lists n and the nodes that its first output reaches in at most the given number of steps.
func downstream(n *ir.Node, steps int) []*ir.Node {
	nodes := []*ir.Node{n}
	if steps == 0 || n.Output(0) == nil {
		return nodes
	}
	for _, use := range n.Output(0).Uses() {
		nodes = append(nodes, downstream(use.Node, steps-1)...)
	}
	return nodes
}

// matchShape matches a tree's operators and how they are wired.
func (x *Matcher) matchShape(p *Pattern, tree *Tree, last *ir.Node) *Match {
	if !slices.Contains(tree.Ops, last.FullOp()) {
		return nil
	}
	m := &Match{Pattern: p}
	if !x.matchNode(m, tree, last, last.Graph()) {
		return nil
	}
	if m.Root == nil {
		m.Root = m.Nodes[0]
	}
	m.Nodes = x.inOrder(m.Nodes)
	if !m.closed() {
		return nil
	}
	return m
}

func (x *Matcher) match(p *Pattern, tree *Tree, last *ir.Node) *Match {
	m := x.matchShape(p, tree, last)
	if m == nil {
		return nil
	}
	if need := x.bindOperands(m); need != "" {
		if _, ok := x.unmet[m.Root]; !ok {
			x.unmet[m.Root] = fmt.Sprintf("the backend's %s pattern needs %s", p.Name, need)
		}
		return nil
	}
	return m
}

// matchNode adds n and what tree asks of its inputs to m, deepest first, or leaves m as it was.
func (x *Matcher) matchNode(m *Match, tree *Tree, n *ir.Node, g *ir.Graph) bool {
	if n == nil || n.Graph() != g || x.matches[n] != nil || !slices.Contains(tree.Ops, n.FullOp()) {
		return false
	}
	for _, order := range x.inputOrders(n, len(tree.Inputs)) {
		attempt := *m
		matched := true
		for i, input := range tree.Inputs {
			matched = matched && x.matchInput(&attempt, input, ir.Use{Node: n, Index: order[i]})
		}
		if matched {
			if *m = attempt; tree.Root {
				m.Root = n
			}
			m.Nodes = append(m.Nodes, n)
			return true
		}
	}
	return false
}

// inputOrders lists the ways in which n's inputs may line up with a pattern's. A commutative node offers
// its deeper input first: in a residual Add that is the convolution, and the other is the skip.
func (x *Matcher) inputOrders(n *ir.Node, count int) [][]int {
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

func (x *Matcher) matchInput(m *Match, tree *Tree, use ir.Use) bool {
	v := use.Value()
	switch tree.Role {
	case "":
		return x.matchNode(m, tree, v.Producer(), use.Node.Graph())
	case Weight:
		m.Weights = append(slices.Clip(m.Weights), use)
		return qdq.Stored(v) != nil
	case Bias:
		m.Bias = &use
		return qdq.Stored(v) != nil
	case Inner:
		m.inner = append(m.inner, v)
	case Wildcard, Activation:
		m.Inputs = append(m.Inputs, use)
	case Ignored:
	}
	return v != nil
}

// closed reports whether only the last node's outputs leave the match, and every inner value is the match's own.
func (m *Match) closed() bool {
	outside := func(use ir.Use) bool { return !slices.Contains(m.Nodes, use.Node) }
	for _, n := range m.Nodes[:len(m.Nodes)-1] {
		for _, v := range n.Outputs() {
			if v != nil && (v.IsOutput() || slices.ContainsFunc(v.Uses(), outside)) {
				return false
			}
		}
	}
	return !slices.ContainsFunc(m.inner, func(v *ir.Value) bool {
		return !slices.Contains(m.Nodes, v.Producer()) && !slices.Contains(m.Root.Inputs(), v)
	})
}

// bindOperands gives the root's inputs their roles, and returns what the pattern needs and m lacks.
func (x *Matcher) bindOperands(m *Match) string {
	var weights []ir.Use
	for i := range max(len(m.Root.Inputs()), len(m.Pattern.Operands)) {
		use := ir.Use{Node: m.Root, Index: i}
		switch v := use.Value(); m.Pattern.Role(i) {
		case Activation:
			if v != nil && !slices.Contains(m.Inputs, use) && !slices.Contains(m.Nodes, v.Producer()) {
				m.Inputs = append([]ir.Use{use}, m.Inputs...)
			}
		case Weight:
			if qdq.Stored(v) == nil {
				return "a constant weight"
			}
			weights = append(weights, use)
		case Bias:
			if m.Bias == nil && takesBias(use) {
				m.Bias = &use
			}
		}
	}
	m.Weights = slices.Concat(weights, slices.DeleteFunc(m.Weights, func(use ir.Use) bool { return slices.Contains(weights, use) }))
	if len(m.Weights) == 0 {
		m.Bias = nil
		return m.Pattern.When.Unmet(m.Root, x.opset, nil)
	}
	if m.Bias != nil && m.Bias.Value() != nil && !m.biasFitsChannels() {
		return "a constant bias with one value for each channel"
	}
	return m.Pattern.When.Unmet(m.Root, x.opset, qdq.Stored(m.Weights[0].Value()).Shape)
}

// takesBias reports whether an input can be a bias. Of an operator that qtool does not know, the pattern's word is taken.
func takesBias(use ir.Use) bool {
	info := opinfo.Of(use.Node)
	return info.Kind == 0 || info.Bias == use.Index
}

func (m *Match) biasFitsChannels() bool {
	bias := qdq.Stored(m.Bias.Value())
	// A separate Add broadcasts a vector along the last axis, which holds a convolution's columns.
	if bias == nil || m.Bias.Node != m.Root && opinfo.Is(m.Root, opinfo.Convolution, opinfo.TransposedConvolution) {
		return false
	}
	return bias.Rank() == 1 && bias.Len() == plan.LayoutOf(m.Weights[0]).Outputs
}
