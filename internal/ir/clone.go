package ir

import "slices"

// Clone returns a copy of m that can be edited freely. Tensors are shared, since nothing writes to them.
func (m *Model) Clone() *Model {
	c := *m
	c.Opsets, c.Metadata = slices.Clone(m.Opsets), slices.Clone(m.Metadata)
	c.Graph = m.Graph.Clone()
	c.Functions = nil
	for _, f := range m.Functions {
		fc := *f
		fc.Opsets, fc.Body = slices.Clone(f.Opsets), f.Body.Clone()
		c.Functions = append(c.Functions, &fc)
	}
	return &c
}

// Clone returns a copy of g. Values from outer graphs are shared with the original.
func (g *Graph) Clone() *Graph { return copies{}.graph(g) }

// copies maps the values cloned so far to their clones.
type copies map[*Value]*Value

func (c copies) graph(g *Graph) *Graph {
	out := &Graph{Name: g.Name, Extra: g.Extra}
	for v := range g.Values() {
		c[v] = &Value{Name: v.Name, Type: v.Type, Default: v.Default, Sparse: v.Sparse, Origin: v.Origin, Extra: v.Extra, ConstExtra: v.ConstExtra}
		c[v].Type.Shape = slices.Clone(v.Type.Shape)
		if v.IsConst() {
			out.AddInitializer(c[v], v.Const)
		}
	}
	out.SetInputs(c.values(g.inputs)...)
	for n := range g.Nodes() {
		out.Append(c.node(n))
	}
	out.SetOutputs(c.values(g.outputs)...)
	return out
}

func (c copies) node(n *Node) *Node {
	out := NewNode(n.Name, n.Op, c.values(n.inputs), c.values(n.outputs), slices.Clone(n.Attrs)...)
	out.Domain, out.Overload, out.Extra = n.Domain, n.Overload, n.Extra
	out.Metadata, out.Sources = slices.Clone(n.Metadata), slices.Clone(n.Sources)
	for i, a := range out.Attrs {
		switch v := a.Value.(type) {
		case *Graph:
			out.Attrs[i].Value = c.graph(v)
		case []*Graph:
			graphs := make([]*Graph, len(v))
			for j, g := range v {
				graphs[j] = c.graph(g)
			}
			out.Attrs[i].Value = graphs
		}
	}
	return out
}

func (c copies) values(values []*Value) []*Value {
	out := slices.Clone(values)
	for i, v := range out {
		if clone, ok := c[v]; ok {
			out[i] = clone
		}
	}
	return out
}
