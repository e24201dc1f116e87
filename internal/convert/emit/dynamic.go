package emit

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
func (w *writer) writeDynamic(l *Layer, o *Operand) {
	root, x, bias := l.RootNode, l.RootNode.Input(0), l.RootNode.Input(2)
	if root.Int("transA", 0) != 0 {
		x = w.before(root, "Transpose", x).Output(0)
	}
	codes := o.Codes
	if root.Int("transB", 0) != 0 {
		codes = transposed(codes)
	}
	weight := w.store(root.Input(1), codes, o.Encoding.Format.PerChannel(1).With(o.Encoding.Params...))
	q := w.dynamicQuantizer(root, x)
	sums := w.before(root, "MatMulInteger", q.Output(0), weight.codes, q.Output(2), weight.zero)
	sums.Absorb(root)
	operands := []*ir.Value{w.castToFloat(root, sums.Output(0)), w.before(root, "Mul", q.Output(1), weight.scale).Output(0)}
	if bias == nil {
		w.become(root, "", "Mul", operands)
		return
	}
	w.become(root, "", "Add", []*ir.Value{w.before(root, "Mul", operands...).Output(0), bias})
}

func (w *writer) dynamicQuantizer(reader *ir.Node, x *ir.Value) *ir.Node {
	key := valueInGraph{x, reader.Graph()}
	if w.dynamic[key] == nil {
		q := w.newNode("DynamicQuantizeLinear", x.Name, "quantized", x)
		q.SetOutput(1, w.names.Value(x.Name+"_scale"))
		q.SetOutput(2, w.names.Value(x.Name+"_zero_point"))
		insertEarly(reader.Graph(), q)
		w.dynamic[key] = q
	}
	return w.dynamic[key]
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
