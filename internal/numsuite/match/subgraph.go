package match

import (
	"fmt"
	"iter"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/numsuite/pass"
	"qtool/internal/qdq"
)

// nodes visits the nodes that can be part of a layer.
func (s *Side) nodes() iter.Seq[*ir.Node] {
	if s.mainOnly {
		return s.Graph.Nodes()
	}
	return s.Graph.Walk()
}

func (s *Side) sees(g *ir.Graph) bool { return g == s.Graph || !s.mainOnly }

// Subgraph names a branch or a body.
type Subgraph struct {
	// Holder is the If, Loop or Scan, and Attribute its name for the graph.
	Holder    Node
	Attribute string
}

func (g Subgraph) String() string {
	return fmt.Sprintf("%s of %s %q", g.Attribute, g.Holder.Op, g.Holder.Name)
}

// path lists the subgraphs that lead from the main graph to g.
func (s *Side) path(g *ir.Graph) []Subgraph {
	n := s.holders[g]
	if n == nil {
		return nil
	}
	step := Subgraph{Holder: Node{n.Root().Name, n.Op}}
	for _, a := range n.Attrs {
		if held, _ := a.Value.(*ir.Graph); held == g {
			step.Attribute = a.Name
		}
	}
	return append(s.path(n.Graph()), step)
}

// corresponds reports whether two graphs can run in step: they lie in as many loops, and not in opposite branches
// of one If. They may differ in depth, since a tool folds an If whose condition is constant.
func (m *Matcher) corresponds(ref, cand *ir.Graph) bool {
	loops, others := 0, m.Cand.path(cand)
	for _, step := range m.ref.path(ref) {
		if slices.ContainsFunc(others, func(other Subgraph) bool { return other.Holder == step.Holder && other != step }) {
			return false
		}
		if step.Holder.Op != "If" {
			loops++
		}
	}
	return loops == len(slices.DeleteFunc(others, func(other Subgraph) bool { return other.Holder.Op == "If" }))
}

// operands returns the activations from which v's producer computes it. For a node with subgraphs they include what
// those give for v, so that a layer reaches into them as far as the last paired values.
func (s *Side) operands(v *ir.Value) []*ir.Value {
	n := v.Producer()
	if s.mainOnly || len(n.Subgraphs()) == 0 {
		return s.activations(n)
	}
	operands := slices.Clone(n.Inputs())
	for _, g := range n.Subgraphs() {
		// A Loop's body gives its condition first.
		if i := slices.Index(n.Outputs(), v) + len(g.Outputs()) - len(n.Outputs()); i >= 0 {
			operands = append(operands, g.Outputs()[i])
		}
	}
	return slices.DeleteFunc(operands, s.isStatic)
}

// onlyHandsOn reports whether a pair is a result of a subgraph, or of its holder, that merely moves paired values.
// A row for it would repeat theirs.
func (m *Matcher) onlyHandsOn(p *Pair) bool {
	n := p.Cand.Producer()
	if n == nil || m.Cand.mainOnly || len(n.Subgraphs()) == 0 && (n.Graph() == m.Cand.Graph || !p.Cand.IsOutput()) {
		return false
	}
	nodes, inputs := m.Cand.region(p.Cand, func(v *ir.Value) *Pair { return m.ofCand[v] })
	computes := func(n *ir.Node) bool {
		moves := len(n.Subgraphs()) > 0 || qdq.Moves(n) || n.Is("Concat")
		return !moves && pass.MayBeFloat(n.Output(0)) || qdq.IsConversion(n)
	}
	rescaled := func(p *Pair) bool { return p.Origin != nil }
	return len(m.Cand.copies(p.Cand)) == 1 && !slices.ContainsFunc(nodes, computes) && !slices.ContainsFunc(inputs, rescaled)
}
