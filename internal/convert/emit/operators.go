package emit

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
)

// lowerToOperators merges each layer's root with the DQ nodes before it and the Q after it into one integer operator.
// A layer that is not in that shape stays as QDQ, which is still right.
func (w *writer) lowerToOperators() {
	for _, l := range w.LayersIn(plan.Static) {
		switch l.Lower {
		case "", plan.IntegerGather:
		case plan.Same:
			w.lowerToSame(l.RootNode)
		default:
			w.lowerToOperator(l)
		}
	}
}

// integerOperands returns the integers, scale and zero point behind each of values, or nil if one has none.
func integerOperands(values ...*ir.Value) []*ir.Value {
	var operands []*ir.Value
	for _, v := range values {
		dq := qdq.Dequantizer(v)
		if dq == nil || dq.Input(2) == nil {
			return nil
		}
		operands = append(operands, dq.Inputs()...)
	}
	return operands
}

func (w *writer) lowerToOperator(l *Layer) {
	n, op := l.RootNode, string(l.Lower)
	if op != "QLinear"+n.Op && op != "Q"+n.Op {
		return
	}
	data, q := n.Inputs(), qdq.SoleQuantizer(n.Output(0))
	var bias, output []*ir.Value
	if opinfo.Of(n).Bias > 0 {
		data, bias = data[:2], []*ir.Value{nil}
		if dq := qdq.Dequantizer(n.Input(2)); dq != nil {
			bias[0] = dq.Input(0)
		} else if n.Input(2) != nil {
			return
		}
	}
	in := integerOperands(data...)
	if in == nil {
		return
	}
	if q != nil && q.Input(2) != nil && q.Input(2).Type.Elem == in[2].Type.Elem {
		output = q.Inputs()[1:]
	}
	switch {
	case n.Is("Gemm"):
		n.DeleteAttrs("beta")
		w.become(n, ir.MicrosoftDomain, op, slices.Concat(in, bias, output), n.Attrs...)
	case n.Is("MatMul") && output == nil:
		w.become(n, ir.MicrosoftDomain, "MatMulIntegerToFloat", []*ir.Value{in[0], in[3], in[1], in[4], in[2], in[5]})
	case output == nil:
	case n.Is("Conv", "MatMul"):
		w.become(n, "", op, slices.Concat(in, output, slices.DeleteFunc(bias, func(v *ir.Value) bool { return v == nil })), n.Attrs...)
	case n.Is("Concat"):
		w.become(n, ir.MicrosoftDomain, op, slices.Concat(output, in), n.Attrs...)
	default:
		w.become(n, ir.MicrosoftDomain, op, slices.Concat(in, output), n.Attrs...)
	}
	if output != nil {
		takeOver(n, 0, q)
	}
}

// lowerToSame runs an operator that only moves values on the integers themselves.
func (w *writer) lowerToSame(n *ir.Node) {
	in := integerOperands(n.Input(0))
	if in == nil || slices.ContainsFunc(n.Outputs(), func(v *ir.Value) bool {
		return v == nil || qdq.SoleQuantizer(v) == nil || !slices.EqualFunc(qdq.SoleQuantizer(v).Inputs()[1:], in[1:], sameScalar)
	}) {
		return
	}
	n.SetInput(0, in[0])
	for i, v := range slices.Clone(n.Outputs()) {
		takeOver(n, i, qdq.SoleQuantizer(v))
	}
}

func sameScalar(a, b *ir.Value) bool {
	return a.IsConst() && b.IsConst() && a.Const.Type == b.Const.Type &&
		slices.Equal(a.Const.Floats(), b.Const.Floats())
}

// takeOver removes q, and makes its result output i of n.
func takeOver(n *ir.Node, i int, q *ir.Node) {
	result := q.Output(0)
	// The float value goes, so its codes must say how it was rescaled.
	result.Origin = q.Input(0).Origin
	q.Graph().Remove(q)
	n.SetOutput(i, result)
}
