package onnxio

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// scope holds the values that one graph defines.
type scope struct {
	outer  *scope
	depth  int
	values map[string]*ir.Value
}

func (s *scope) find(name string) *ir.Value {
	for ; s != nil; s = s.outer {
		if v, ok := s.values[name]; ok {
			return v
		}
	}
	return nil
}

// graphParts is what graphs and function bodies have in common, before names are resolved.
type graphParts struct {
	inputs, outputs, infos, constants []*ir.Value
	nodes                             []field
}

func (d *decoder) graph(data []byte, outer *scope) *ir.Graph {
	g := &ir.Graph{}
	var parts graphParts
	for f := range d.fields(data) {
		switch f.num {
		case graphName:
			g.Name = f.text()
		case graphNode:
			parts.nodes = append(parts.nodes, f)
		case graphInitializer:
			t := d.tensor(f.bytes())
			parts.constants = append(parts.constants, &ir.Value{Name: t.name, Const: t.data, ConstExtra: t.extra})
		case graphSparse:
			name, s := d.sparse(f)
			parts.constants = append(parts.constants, &ir.Value{Name: name, Const: s.Dense, Sparse: s})
		case graphInput:
			parts.inputs = append(parts.inputs, readInfo(f))
		case graphOutput:
			parts.outputs = append(parts.outputs, readInfo(f))
		case graphValueInfo:
			parts.infos = append(parts.infos, readInfo(f))
		default:
			f.keep(&g.Extra)
		}
	}
	d.assemble(g, parts, outer)
	return g
}

// assemble defines every value before it reads any node, since files may list nodes in any order.
func (d *decoder) assemble(g *ir.Graph, parts graphParts, outer *scope) {
	s := &scope{outer: outer, values: map[string]*ir.Value{}}
	if outer != nil {
		s.depth = outer.depth + 1
	}
	if s.depth > maxNesting {
		d.failf("graphs are nested more than %d deep", maxNesting)
	}
	if d.err != nil {
		return
	}
	for _, v := range parts.inputs {
		d.define(s, v)
	}
	g.SetInputs(parts.inputs...)
	for _, c := range parts.constants {
		d.addConstant(g, s, c)
	}
	nodes := make([]*ir.Node, len(parts.nodes))
	for i, f := range parts.nodes {
		nodes[i] = g.Append(d.node(f, s))
	}
	for i, f := range parts.nodes {
		d.connect(nodes[i], f, s)
	}
	for _, info := range parts.infos {
		if v := s.values[info.Name]; v != nil && (v.Type.Elem == tensor.Undefined || v.Type.Inferred) {
			describe(v, info)
		}
	}
	d.setOutputs(g, s, parts.outputs)
	if err := g.Sort(); err != nil {
		d.fail(err)
	}
}

func (d *decoder) define(s *scope, v *ir.Value) *ir.Value {
	if s.values[v.Name] != nil {
		d.failf("the value %q is defined twice", v.Name)
	}
	s.values[v.Name] = v
	return v
}

func (d *decoder) addConstant(g *ir.Graph, s *scope, c *ir.Value) {
	v := s.values[c.Name]
	if v == nil || v.IsConst() {
		v = d.define(s, c)
	}
	v.Sparse, v.ConstExtra = c.Sparse, c.ConstExtra
	g.AddInitializer(v, c.Const)
}

func (d *decoder) setOutputs(g *ir.Graph, s *scope, infos []*ir.Value) {
	outputs := make([]*ir.Value, len(infos))
	for i, info := range infos {
		v := s.find(info.Name)
		if v == nil {
			d.failf("nothing computes the output %q", info.Name)
			return
		}
		if outputs[i] = v; v.Graph() == g && (v.Producer() != nil || v.Type.Inferred) {
			describe(v, info)
		}
	}
	g.SetOutputs(outputs...)
}

func describe(v, info *ir.Value) {
	if info.Type.Elem != tensor.Undefined || info.Type.Opaque != nil {
		v.Type = info.Type
	}
	if info.Extra != nil {
		v.Extra = info.Extra
	}
}

// node reads all but the inputs and attributes, which need the whole scope.
func (d *decoder) node(node field, s *scope) *ir.Node {
	n := &ir.Node{}
	for f := range node.fields() {
		switch f.num {
		case nodeOutput:
			var v *ir.Value
			if name := f.text(); name != "" {
				v = d.define(s, &ir.Value{Name: name})
			}
			n.SetOutput(len(n.Outputs()), v)
		case nodeName:
			n.Name = f.text()
		case nodeOp:
			n.Op = f.text()
		case nodeDomain:
			n.Domain = readDomain(f)
		case nodeOverload:
			n.Overload = f.text()
		case nodeMetadata:
			n.Metadata = append(n.Metadata, readEntry(f))
		case nodeInput, nodeAttr:
		default:
			f.keep(&n.Extra)
		}
	}
	return n
}

func (d *decoder) connect(n *ir.Node, node field, s *scope) {
	for f := range node.fields() {
		switch f.num {
		case nodeInput:
			name := f.text()
			v := s.find(name)
			if v == nil && name != "" {
				d.failf("%s has a dangling input: no node, initializer or graph input defines %q", n, name)
			}
			n.SetInput(len(n.Inputs()), v)
		case nodeAttr:
			n.Attrs = append(n.Attrs, d.attr(f, s))
		}
	}
}

func (d *decoder) attr(attr field, s *scope) (a ir.Attr) {
	var values []field
	var kind *field
	for f := range attr.fields() {
		switch {
		case f.num == attrName:
			a.Name = f.text()
		case f.num == attrRef:
			a.Ref = f.text()
		case f.num == attrKind:
			kind = &f
		case attrKinds[f.num] != 0:
			values = append(values, f)
		default:
			f.keep(&a.Extra)
		}
	}
	if holder := holderOf(kind, values); holder != 0 && a.Ref == "" {
		d.attrValue(&a, holder, slices.DeleteFunc(values, func(f field) bool { return f.num != holder }), s)
	}
	if a.Value == nil && kind != nil {
		kind.keep(&a.Extra)
	}
	return a
}

// holderOf returns the number of the field that holds an attribute's value. Old files state no kind.
func holderOf(kind *field, values []field) number {
	if kind == nil && len(values) > 0 {
		return values[0].num
	}
	for num, k := range attrKinds {
		if kind != nil && k == kind.int() {
			return num
		}
	}
	return 0
}

func (d *decoder) attrValue(a *ir.Attr, holder number, values []field, s *scope) {
	var (
		floats  []byte
		ints    []int64
		texts   []string
		tensors []*tensor.Tensor
		graphs  []*ir.Graph
	)
	for _, f := range values {
		switch holder {
		case attrFloat, attrFloats:
			floats = append(floats, f.fixed(4)...)
		case attrInt, attrInts:
			ints = f.appendInts(ints)
		case attrString, attrStrings:
			texts = append(texts, f.text())
		case attrTensor, attrTensors:
			t := d.tensor(f.bytes())
			tensors, a.TensorExtra = append(tensors, t.data), append(a.TensorExtra, t.extraWithName())
		case attrGraph, attrGraphs:
			graphs = append(graphs, d.graph(f.bytes(), s))
		case attrSparse:
			name, sparse := d.sparse(f)
			sparse.ValuesExtra = stored{name: name, extra: sparse.ValuesExtra}.extraWithName()
			a.Value = sparse
		}
	}
	switch holder {
	case attrFloat, attrFloats:
		a.Value = oneOrAll(tensor.Reinterpret[float32](floats), holder == attrFloat, float32(0))
	case attrInt, attrInts:
		a.Value = oneOrAll(ints, holder == attrInt, int64(0))
	case attrString, attrStrings:
		a.Value = oneOrAll(texts, holder == attrString, "")
	case attrTensor, attrTensors:
		a.Value = oneOrAll(tensors, holder == attrTensor, nil)
	case attrGraph, attrGraphs:
		a.Value = oneOrAll(graphs, holder == attrGraph, nil)
	}
}

// oneOrAll returns the list, or its last element. Writers that follow proto3 leave out a zero: absent stands in.
func oneOrAll[T any](list []T, one bool, absent any) any {
	switch {
	case !one:
		return list
	case len(list) == 0:
		return absent
	}
	return list[len(list)-1]
}
