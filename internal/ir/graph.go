package ir

import (
	"iter"
	"slices"

	"qtool/internal/tensor"
)

// Graph is a list of nodes in which every value is computed before it is read.
type Graph struct {
	Name  string
	Extra []byte

	inputs, outputs, initializers []*Value
	first, last                   *Node
	length                        int
}

// Len returns the number of nodes, without those of subgraphs.
func (g *Graph) Len() int { return g.length }

// Inputs returns the declared inputs. Older models list their initializers here too: see Feeds.
func (g *Graph) Inputs() []*Value { return g.inputs }

// Feeds returns the inputs that a caller must supply.
func (g *Graph) Feeds() []*Value {
	return slices.DeleteFunc(slices.Clone(g.inputs), func(v *Value) bool { return v.IsConst() || v.Default != nil })
}

// MakeOptional turns an input that is an initializer into one with a Default.
func (g *Graph) MakeOptional(v *Value) {
	v.Default, v.Const = v.Const, nil
	g.initializers = slices.DeleteFunc(g.initializers, func(other *Value) bool { return other == v })
}

// Outputs returns the outputs. The caller must not change the slice.
func (g *Graph) Outputs() []*Value { return g.outputs }

// Initializers returns the constants. The caller must not change the slice.
func (g *Graph) Initializers() []*Value { return g.initializers }

// SetInputs replaces the inputs.
func (g *Graph) SetInputs(values ...*Value) {
	g.inputs = slices.Clone(values)
	for _, v := range values {
		v.graph = g
	}
}

// SetOutputs replaces the outputs.
func (g *Graph) SetOutputs(values ...*Value) {
	for _, v := range g.outputs {
		v.exits--
	}
	g.outputs = slices.Clone(values)
	for _, v := range values {
		v.exits++
	}
}

// AddInitializer makes v a constant of g that holds t. A node that produced v loses that output.
func (g *Graph) AddInitializer(v *Value, t *tensor.Tensor) *Value {
	if p := v.producer; p != nil {
		p.SetOutput(slices.Index(p.outputs, v), nil)
	}
	v.Const, v.graph = t, g
	if v.Type.Elem == tensor.Undefined {
		v.Type = TypeOf(t)
		v.Type.Inferred = true
	}
	g.initializers = append(g.initializers, v)
	return v
}

// Append adds n at the end.
func (g *Graph) Append(n *Node) *Node { return g.link(n, g.last, nil) }

// InsertBefore adds n just before anchor.
func (g *Graph) InsertBefore(anchor, n *Node) *Node { return g.link(n, anchor.prev, anchor) }

// InsertAfter adds n just after anchor, or at the start when anchor is nil.
func (g *Graph) InsertAfter(anchor, n *Node) *Node {
	if anchor == nil {
		return g.link(n, nil, g.first)
	}
	return g.link(n, anchor, anchor.next)
}

func (g *Graph) link(n, prev, next *Node) *Node {
	n.graph, n.prev, n.next = g, prev, next
	g.join(prev, n)
	g.join(n, next)
	g.length++
	for _, v := range n.outputs {
		if v != nil {
			v.graph = g
		}
	}
	return n
}

func (g *Graph) join(prev, next *Node) {
	if prev == nil {
		g.first = next
	} else {
		prev.next = next
	}
	if next == nil {
		g.last = prev
	} else {
		next.prev = prev
	}
}

// Unlink takes n out of the list but leaves it wired to its values, ready to be inserted elsewhere.
func (g *Graph) Unlink(n *Node) {
	g.join(n.prev, n.next)
	g.length--
	n.graph = nil
}

// Remove deletes n, and with it the reads that it and its subgraphs make.
func (g *Graph) Remove(n *Node) {
	g.Unlink(n)
	n.SetInputs()
	for i := range n.outputs {
		n.SetOutput(i, nil)
	}
	for _, sub := range n.Subgraphs() {
		sub.SetOutputs()
		for inner := range sub.Nodes() {
			sub.Remove(inner)
		}
	}
}

// Nodes visits the nodes that g has when the loop starts, in order, leaving out those removed meanwhile.
func (g *Graph) Nodes() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		nodes := make([]*Node, 0, g.length)
		for n := g.first; n != nil; n = n.next {
			nodes = append(nodes, n)
		}
		for _, n := range nodes {
			if n.graph == g && !yield(n) {
				return
			}
		}
	}
}

// Walk is Nodes, with the nodes of each subgraph following the node that holds it.
func (g *Graph) Walk() iter.Seq[*Node] {
	return func(yield func(*Node) bool) { g.walk(yield) }
}

func (g *Graph) walk(yield func(*Node) bool) bool {
	for n := range g.Nodes() {
		if !yield(n) {
			return false
		}
		for _, sub := range n.Subgraphs() {
			if !sub.walk(yield) {
				return false
			}
		}
	}
	return true
}

// Holders maps each subgraph, however deep, to the node that holds it.
func (g *Graph) Holders() map[*Graph]*Node {
	holders := map[*Graph]*Node{}
	for n := range g.Walk() {
		for _, sub := range n.Subgraphs() {
			holders[sub] = n
		}
	}
	return holders
}

// usualValues is the number of values that g defines when each node has one output.
func (g *Graph) usualValues() int { return len(g.inputs) + len(g.initializers) + g.length }

// Values visits each value that g itself defines: feeds, initializers, then node outputs.
func (g *Graph) Values() iter.Seq[*Value] {
	values := append(slices.Grow(slices.DeleteFunc(slices.Clone(g.inputs), (*Value).IsConst), g.usualValues()), g.initializers...)
	for n := g.first; n != nil; n = n.next {
		for _, v := range n.outputs {
			if v != nil {
				values = append(values, v)
			}
		}
	}
	return slices.Values(values)
}

// Prune removes the nodes and initializers on which no output depends, in subgraphs too.
func (g *Graph) Prune() {
	for n := g.last; n != nil; n = n.prev {
		if !slices.ContainsFunc(n.outputs, func(v *Value) bool { return v != nil && !v.Unused() }) {
			g.Remove(n)
			continue
		}
		for _, sub := range n.Subgraphs() {
			sub.Prune()
		}
	}
	g.initializers = slices.DeleteFunc(g.initializers, (*Value).Unused)
	g.inputs = slices.DeleteFunc(g.inputs, func(v *Value) bool { return v.IsConst() && v.Unused() })
}
