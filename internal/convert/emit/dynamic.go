package emit

import (
	"slices"

	"qtool/internal/ir"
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
	weight := w.storeColumns(o, root.Int("transB", 0) != 0)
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

// storeColumns stores a weight with a column for each output channel. hasRows says that it has a row for each.
func (w *writer) storeColumns(o *Operand, hasRows bool) *storedConstant {
	if o.AtLoad {
		s := w.storeWeight(o)
		if hasRows {
			turn := w.before(o.Use.Node, "Transpose", s.codes)
			turn.SetAttr(ir.Ints("perm", map[int][]int{2: {1, 0}, 3: {0, 2, 1}}[o.Codes.Rank()]...))
			s.codes = turn.Output(0)
		}
		return s
	}
	codes := o.Codes
	if hasRows {
		codes = transposed(codes)
	}
	return w.store(o.Use.Value(), codes, o.Encoding.Format.PerChannel(1).With(o.Encoding.Params...))
}

// lstmInputs is the number of inputs of an LSTM. Its dynamic form then takes a scale and a zero point for each weight.
const lstmInputs = 8

// writeDynamicLSTM writes one weight of ONNX Runtime's DynamicQuantizeLSTM, and with the last the operator itself.
func (w *writer) writeDynamicLSTM(l *Layer, o *Operand) {
	n, directions, weight := l.RootNode, o.Codes.Shape[0], w.storeColumns(o, true)
	n.SetInput(o.Use.Index, weight.codes)
	for i, v := range []*ir.Value{weight.scale, weight.zero} {
		each := &tensor.Tensor{Type: v.Const.Type, Shape: []int{directions}, Bytes: slices.Repeat(v.Const.Bytes, directions)}
		if v.Const.Len() > 1 {
			each.Shape = append(each.Shape, v.Const.Len())
		}
		n.SetInput(lstmInputs+2*(o.Use.Index-1)+i, w.constant(n.Graph(), v.Name+"s", each))
	}
	if o == l.Weights[len(l.Weights)-1] {
		n.DeleteAttrs("layout")
		w.become(n, ir.MicrosoftDomain, "DynamicQuantizeLSTM", slices.Clone(n.Inputs()), n.Attrs...)
	}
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

// transposed swaps the last two axes of a tensor of bytes.
func transposed(t *tensor.Tensor) *tensor.Tensor {
	shape := slices.Clone(t.Shape)
	slices.Reverse(shape[len(shape)-2:])
	out := tensor.New(t.Type, shape...)
	matrices, rows, columns := t.Around(t.Rank() - 2)
	for m := range matrices {
		from, to := t.Bytes[m*rows*columns:], out.Bytes[m*rows*columns:]
		for row := range rows {
			for column := range columns {
				to[column*rows+row] = from[row*columns+column]
			}
		}
	}
	return out
}
