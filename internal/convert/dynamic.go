package convert

import (
	"qtool/internal/ir"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

type valueInGraph struct {
	value *ir.Value
	graph *ir.Graph
}

// writeDynamic rewrites a MatMul or Gemm as DynamicQuantizeLinear, MatMulInteger and a rescaling, which
// ONNX Runtime fuses whatever the shapes are.
func (c *converter) writeDynamic(l *layer) {
	root, x, bias := l.root, l.root.Input(0), l.root.Input(2)
	if root.Int("transA", 0) != 0 {
		x = c.before(root, "Transpose", x).Output(0)
	}
	integers := l.rounded.integers
	if root.Int("transB", 0) != 0 {
		integers = transposed(integers)
	}
	weight := c.store(root.Input(1), integers, l.rounded.params, 1)
	q := c.dynamicQuantizer(root, x)
	sums := c.before(root, "MatMulInteger", q.Output(0), weight.integers, q.Output(2), weight.zero)
	sums.Absorb(root)
	operands := []*ir.Value{c.castToFloat(root, sums.Output(0)), c.before(root, "Mul", q.Output(1), weight.scale).Output(0)}
	if bias == nil {
		c.become(root, "", "Mul", operands)
		return
	}
	c.become(root, "", "Add", []*ir.Value{c.before(root, "Mul", operands...).Output(0), bias})
}

func (c *converter) dynamicQuantizer(reader *ir.Node, x *ir.Value) *ir.Node {
	key := valueInGraph{x, reader.Graph()}
	if c.quantizers[key] == nil {
		q := c.newNode("DynamicQuantizeLinear", x.Name, "quantized", x)
		q.SetOutput(1, c.names.Value(x.Name+"_scale"))
		q.SetOutput(2, c.names.Value(x.Name+"_zero_point"))
		insertEarly(reader.Graph(), q)
		c.quantizers[key] = q
	}
	return c.quantizers[key]
}

// transposed swaps the axes of a matrix of bytes.
func transposed(t *tensor.Tensor) *tensor.Tensor {
	out := tensor.New(t.Type, t.Shape[1], t.Shape[0])
	matrix := quant.NewMatrix(t.Shape, 1, 1)
	for row := range matrix.Rows {
		for k := range matrix.Columns() {
			out.Bytes[row*matrix.Columns()+k] = t.Bytes[matrix.Index(row, k)]
		}
	}
	return out
}
