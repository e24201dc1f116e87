package ir

import (
	"fmt"
	"slices"
)

// Sort orders the nodes of g, but not of its subgraphs, so that each follows those whose outputs it reads.
// A graph that is in order stays as it is. A cycle is an error, and leaves g unchanged.
func (g *Graph) Sort() error {
	type visit struct {
		node  *Node
		reads []*Value
	}
	var order []*Node
	var stack []visit
	placed := map[*Node]bool{} // false while a node waits for its inputs
	enter := func(n *Node) {
		placed[n] = false
		stack = append(stack, visit{n, slices.Concat(n.inputs, n.Captures())})
	}
	for root := range g.Nodes() {
		if !placed[root] {
			enter(root)
		}
		for len(stack) > 0 {
			top := &stack[len(stack)-1]
			if len(top.reads) == 0 {
				placed[top.node], order, stack = true, append(order, top.node), stack[:len(stack)-1]
				continue
			}
			v := top.reads[0]
			top.reads = top.reads[1:]
			switch done, seen := placed[v.Producer()]; {
			case done || v.Producer() == nil || v.graph != g:
			case seen:
				return fmt.Errorf("the graph has a cycle: %s reads %q, which depends on that node", top.node, v.Name)
			default:
				enter(v.producer)
			}
		}
	}
	g.first, g.last, g.length = nil, nil, 0
	for _, n := range order {
		g.Append(n)
	}
	return nil
}
