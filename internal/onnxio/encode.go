package onnxio

import (
	"bytes"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Encode returns the model as one message, with all its tensors inside.
func Encode(m *ir.Model) ([]byte, error) {
	encoded, err := encode(m, nil)
	if err != nil {
		return nil, err
	}
	buffer := bytes.NewBuffer(make([]byte, 0, encoded.size()))
	err = encoded.write(buffer)
	return buffer.Bytes(), err
}

// encoder turns ir into messages.
type encoder struct {
	side      *sideData // nil when all tensors stay inside
	irVersion int       // the least that the content so far needs
	err       error
}

func encode(m *ir.Model, side *sideData) (message, error) {
	lineage, err := lineageOf(m)
	if err != nil {
		return message{}, err
	}
	e := &encoder{side: side, irVersion: m.IRVersion}
	graph := e.graph(m.Graph)
	var functions message
	for _, f := range m.Functions {
		functions.child(modelFunction, e.function(f))
	}
	var out message
	out.int(modelIRVersion, e.irVersion)
	out.raw(m.Extra)
	out.child(modelGraph, graph)
	out.opsets(modelOpset, m.Opsets)
	out.entries(modelMetadata, slices.Concat(m.Metadata, lineage))
	out.join(functions)
	return out, e.err
}

// The IR versions that brought each feature.
const (
	irPlainInitializers = 4
	irFunctions         = 8
)

var irVersionOfType = map[tensor.DType]int{
	tensor.BFloat16:     4,
	tensor.Float8E4M3FN: 9, tensor.Float8E4M3FNUZ: 9, tensor.Float8E5M2: 9, tensor.Float8E5M2FNUZ: 9,
	tensor.Uint4: 10, tensor.Int4: 10, tensor.Float4E2M1: 11, tensor.Float8E8M0: 12, tensor.Uint2: 13, tensor.Int2: 13,
}

func (e *encoder) need(irVersion int) { e.irVersion = max(e.irVersion, irVersion) }

func (m *message) opsets(num number, opsets ir.Opsets) {
	for _, o := range opsets {
		var opset message
		opset.text(opsetDomain, o.Domain)
		opset.int(opsetVersion, o.Version)
		m.child(num, opset)
	}
}

func (m *message) entries(num number, entries []ir.Entry) {
	for _, e := range entries {
		var entry message
		entry.text(entryKey, e.Key)
		entry.text(entryValue, e.Value)
		m.child(num, entry)
	}
}

func (m *message) names(num number, values []*ir.Value) {
	for _, v := range values {
		if v == nil {
			m.text(num, "")
		} else {
			m.text(num, v.Name)
		}
	}
}

func (e *encoder) function(f *ir.Function) (m message) {
	e.need(irFunctions)
	m.text(functionName, f.Name)
	m.names(functionInput, f.Body.Inputs())
	m.names(functionOutput, f.Body.Outputs())
	for _, name := range f.AttrNames {
		m.text(functionAttrName, name)
	}
	// A function has no initializers, so any that a rewrite added become Constant nodes.
	for _, v := range f.Body.Initializers() {
		value := ir.Attr{Name: "value", Value: v.Const}
		m.child(functionNode, e.node(ir.NewNode("", "Constant", nil, []*ir.Value{{Name: v.Name}}, value)))
	}
	for n := range f.Body.Nodes() {
		m.child(functionNode, e.node(n))
	}
	m.opsets(functionOpset, f.Opsets)
	m.text(functionDomain, f.Domain)
	for _, a := range f.Defaults {
		m.child(functionDefault, e.attr(a))
	}
	for v := range f.Body.Values() {
		if isDeclared(v) {
			m.child(functionValueInfo, e.info(v))
		}
	}
	m.optionalText(functionOverload, f.Overload)
	m.raw(f.Extra)
	return m
}

func (e *encoder) graph(g *ir.Graph) (m message) {
	for n := range g.Nodes() {
		m.child(graphNode, e.node(n))
	}
	m.text(graphName, g.Name)
	inputs := map[*ir.Value]bool{}
	for _, v := range g.Inputs() {
		inputs[v] = true
	}
	for _, v := range g.Inputs() {
		if v.Default != nil {
			m.child(graphInitializer, e.tensor(stored{v.Name, v.Default, v.ConstExtra}, e.side))
		}
	}
	for _, v := range g.Initializers() {
		if !inputs[v] {
			e.need(irPlainInitializers)
		}
		if v.Sparse != nil && v.Sparse.Dense == v.Const {
			m.child(graphSparse, e.sparse(v.Name, v.Sparse))
		} else {
			m.child(graphInitializer, e.tensor(stored{v.Name, v.Const, v.ConstExtra}, e.side))
		}
	}
	for _, v := range g.Inputs() {
		m.child(graphInput, e.info(v))
	}
	for _, v := range g.Outputs() {
		m.child(graphOutput, e.info(v))
	}
	for v := range g.Values() {
		if isDeclared(v) && !inputs[v] && !v.IsOutput() {
			m.child(graphValueInfo, e.info(v))
		}
	}
	m.raw(g.Extra)
	return m
}

func isDeclared(v *ir.Value) bool {
	return !v.Type.Inferred && (v.Type.Elem > tensor.Undefined || v.Type.Opaque != nil) || v.Extra != nil
}

func (e *encoder) info(v *ir.Value) (m message) {
	m.text(infoName, v.Name)
	t := v.Type
	if v.IsConst() && v.Sparse == nil && (t.Elem != v.Const.Type || !t.Admits(v.Const.Shape)) {
		t = ir.TypeOf(v.Const)
	}
	var typ message
	if t.Elem > tensor.Undefined && t.Opaque == nil {
		e.need(irVersionOfType[t.Elem])
		typ.child(typeTensor, tensorTypeOf(t))
	}
	typ.raw(t.Opaque)
	typ.raw(t.Extra)
	if typ.size() > 0 {
		m.child(infoType, typ)
	}
	m.raw(v.Extra)
	return m
}

func tensorTypeOf(t ir.Type) (m message) {
	m.int(typeElem, int(t.Elem))
	if t.Shape == nil {
		return m
	}
	var shape message
	for _, d := range t.Shape {
		var dim message
		dim.raw(d.Extra)
		if d.Size >= 0 {
			dim.int(dimValue, d.Size)
		} else {
			dim.optionalText(dimParam, d.Symbol)
		}
		shape.child(shapeDim, dim)
	}
	m.child(typeShape, shape)
	return m
}

func (e *encoder) node(n *ir.Node) (m message) {
	m.names(nodeInput, n.Inputs())
	m.names(nodeOutput, n.Outputs())
	m.optionalText(nodeName, n.Name)
	m.text(nodeOp, n.Op)
	for _, a := range n.Attrs {
		m.child(nodeAttr, e.attr(a))
	}
	m.optionalText(nodeDomain, n.Domain)
	m.optionalText(nodeOverload, n.Overload)
	m.entries(nodeMetadata, n.Metadata)
	m.raw(n.Extra)
	return m
}

func (e *encoder) attr(a ir.Attr) (m message) {
	m.text(attrName, a.Name)
	extras := a.TensorExtra
	addTensor := func(num number, t *tensor.Tensor) {
		s := stored{data: t}
		if len(extras) > 0 {
			s.extra, extras = extras[0], extras[1:]
		}
		m.child(num, e.tensor(s, e.side))
	}
	addInt := func(num number, v int64) { m.int(num, int(v)) }
	addGraph := func(num number, g *ir.Graph) { m.child(num, e.graph(g)) }
	addSparse := func(num number, s *ir.Sparse) { m.child(num, e.sparse("", s)) }
	holder := max(
		emit(a.Value, attrFloat, attrFloats, m.float), emit(a.Value, attrInt, attrInts, addInt),
		emit(a.Value, attrString, attrStrings, m.text), emit(a.Value, attrTensor, attrTensors, addTensor),
		emit(a.Value, attrGraph, attrGraphs, addGraph), emit(a.Value, attrSparse, 0, addSparse))
	if holder != 0 {
		m.int(attrKind, attrKinds[holder])
	} else if a.Value != nil {
		e.err = fmt.Errorf("the attribute %q holds a %T, which ONNX cannot store", a.Name, a.Value)
	}
	m.optionalText(attrRef, a.Ref)
	m.raw(a.Extra)
	return m
}

// emit adds a value that is a T or a list of them, and returns the field used, or 0 for any other value.
func emit[T any](value any, one, many number, add func(number, T)) number {
	switch v := value.(type) {
	case T:
		add(one, v)
		return one
	case []T:
		for _, item := range v {
			add(many, item)
		}
		return many
	}
	return 0
}

func (e *encoder) tensor(s stored, side *sideData) (m message) {
	t := s.data
	e.need(irVersionOfType[t.Type])
	for _, size := range t.Shape {
		m.int(tensorDims, size)
	}
	m.int(tensorType, int(t.Type))
	m.optionalText(tensorName, s.name)
	switch {
	case t.Type == tensor.String:
		m.raw(t.Bytes)
	case t.Type.Bits() == 0 || len(t.Bytes) != t.Len()*t.Type.Size():
		e.err = fmt.Errorf("tensor %q: %s with %d bytes cannot be stored", s.name, t, len(t.Bytes))
	case side != nil && t.StoredSize() >= minExternal:
		m.entries(tensorExternal, side.add(t))
		m.int(tensorLocation, locationExternal)
	default:
		m.header(tensorRaw, t.StoredSize())
		m.elements(t)
	}
	m.raw(s.extra)
	return m
}

func (e *encoder) sparse(name string, s *ir.Sparse) (m message) {
	m.child(sparseValues, e.tensor(stored{name, s.Values, s.ValuesExtra}, nil))
	m.child(sparseIndices, e.tensor(stored{"", s.Indices, s.IndicesExtra}, nil))
	for _, size := range s.Dense.Shape {
		m.int(sparseDims, size)
	}
	return m
}
