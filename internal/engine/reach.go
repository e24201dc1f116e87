package engine

import (
	"errors"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
)

// Unreachable maps each node that a run cannot get to, in subgraphs too, to the foreign node that bars the way:
// one outside ONNX's own domain for which there is no kernel. A node with one in a subgraph is barred as a whole.
func Unreachable(m *ir.Model) map[*ir.Node]*ir.Node {
	functions, barred := newFunctionTable(m), map[*ir.Node]*ir.Node{}
	barrier := func(n *ir.Node) *ir.Node {
		for _, v := range n.Inputs() {
			if by := barred[v.Producer()]; by != nil {
				return by
			}
		}
		if n.Domain == "" || functions.lookup(n) != nil {
			return nil
		}
		if _, err := ops.Build(n, m.Opsets.Version(n.Domain)); errors.Is(err, ops.ErrUnsupported) {
			return n
		}
		return nil
	}
	for n := range m.Graph.Nodes() {
		whole, by := []*ir.Node{n}, (*ir.Node)(nil)
		for _, g := range n.Subgraphs() {
			whole = slices.AppendSeq(whole, g.Walk())
			for _, v := range g.Outputs() {
				if outer := barred[v.Producer()]; outer != nil {
					by = outer
				}
			}
		}
		for i := 0; by == nil && i < len(whole); i++ {
			by = barrier(whole[i])
		}
		for i := 0; by != nil && i < len(whole); i++ {
			barred[whole[i]] = by
		}
	}
	return barred
}

// FirstForeign returns the first node that keeps a run from the outputs, or nil: see Unreachable.
func FirstForeign(m *ir.Model) *ir.Node {
	barred := Unreachable(m)
	for n := range m.Graph.Nodes() {
		if barred[n] != nil {
			return barred[n]
		}
	}
	return nil
}
