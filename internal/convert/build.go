package convert

import (
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func (c *converter) constant(g *ir.Graph, name string, t *tensor.Tensor) *ir.Value {
	return g.AddInitializer(c.names.Value(name), t)
}

// newNode returns a node named base_op, with one output named base_result.
func (c *converter) newNode(op, base, result string, inputs ...*ir.Value) *ir.Node {
	return ir.NewNode(c.names.Fresh(base+"_"+op), op, inputs, []*ir.Value{c.names.Value(base + "_" + result)})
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
func (c *converter) before(anchor *ir.Node, op string, inputs ...*ir.Value) *ir.Node {
	return anchor.Graph().InsertBefore(anchor, c.newNode(op, anchor.Name, op+"_output", inputs...))
}

// become turns n into another operator with the same outputs.
func (c *converter) become(n *ir.Node, domain, op string, inputs []*ir.Value, attrs ...ir.Attr) {
	n.Domain, n.Op, n.Attrs = domain, op, attrs
	n.SetInputs(inputs...)
	if c.model.Opsets.Version(domain) == 0 {
		c.model.Opsets.Set(domain, 1)
	}
}

func (c *converter) castToFloat(anchor *ir.Node, v *ir.Value) *ir.Value {
	cast := c.before(anchor, "Cast", v)
	cast.SetAttr(ir.Int("to", int(tensor.Float32)))
	return cast.Output(0)
}
