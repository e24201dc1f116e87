package emit

import (
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func (w *writer) constant(g *ir.Graph, name string, t *tensor.Tensor) *ir.Value {
	return g.AddInitializer(w.names.Value(name), t)
}

// unshare makes n the only reader of an input that is a constant, and keeps it so.
func (w *writer) unshare(n *ir.Node, i int) {
	v := n.Input(i)
	if !v.IsConst() {
		return
	}
	if len(v.Uses()) > 1 {
		n.SetInput(i, w.constant(n.Graph(), v.Name, v.Const))
	}
	w.pinned[n.Input(i)] = true
}

// newNode returns a node named base_op, with one output named base_result.
func (w *writer) newNode(op, base, result string, inputs ...*ir.Value) *ir.Node {
	return ir.NewNode(w.names.Fresh(base+"_"+op), op, inputs, []*ir.Value{w.names.Value(base + "_" + result)})
}

// insertEarly adds n to g as soon as its first input is there, and returns its output. Its other inputs are constants.
func insertEarly(g *ir.Graph, n *ir.Node) *ir.Value {
	after := n.Input(0).Producer()
	if after != nil && after.Graph() != g {
		after = nil
	}
	return g.InsertAfter(after, n).Output(0)
}

// before inserts a node ahead of anchor, and returns it.
func (w *writer) before(anchor *ir.Node, op string, inputs ...*ir.Value) *ir.Node {
	return anchor.Graph().InsertBefore(anchor, w.newNode(op, anchor.Name, op+"_output", inputs...))
}

// become turns n into another operator with the same outputs.
func (w *writer) become(n *ir.Node, domain, op string, inputs []*ir.Value, attrs ...ir.Attr) {
	n.Domain, n.Op, n.Attrs = domain, op, attrs
	n.SetInputs(inputs...)
	if w.model.Opsets.Version(domain) == 0 {
		w.model.Opsets.Set(domain, 1)
	}
}

func (w *writer) castToFloat(anchor *ir.Node, v *ir.Value) *ir.Value {
	return w.cast(anchor, v, tensor.Float32)
}

func (w *writer) cast(anchor *ir.Node, v *ir.Value, to tensor.DType) *ir.Value {
	cast := w.before(anchor, "Cast", v)
	cast.SetAttr(ir.Int("to", int(to)))
	return cast.Output(0)
}

// castResult lets n compute in float32, while its readers get the type that they had.
func (w *writer) castResult(n *ir.Node, to tensor.DType) {
	result, wide := n.Output(0), w.names.Value(n.Output(0).Name+"_float32")
	n.SetOutput(0, wide)
	cast := ir.NewNode(w.names.Fresh(n.Name+"_Cast"), "Cast", []*ir.Value{wide}, []*ir.Value{result}, ir.Int("to", int(to)))
	n.Graph().InsertAfter(n, cast)
}
