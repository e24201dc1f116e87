package engine

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/ops"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// fuseIntegerProduct lets a Conv, Gemm or MatMul read the integers behind its dequantized operands, where that
// is faster than floats with weights dequantized once. The sums are exact, so only rounding differs.
func fuseIntegerProduct(p *program, n *ir.Node) {
	op, channelAxis, ok := integerForm(n)
	if !ok {
		return
	}
	x, w := plainCodes(n.Input(0)), plainCodes(n.Input(1))
	if x == nil || w == nil || !isBytesPerTensor(x) || !w.IsWeight() || w.Granularity == quant.PerChannel && w.Axis != channelAxis {
		return
	}
	if !ops.IntegersAreFaster(n, w.Codes.Const, qdq.Initializer(w.Zero)) {
		return
	}
	inputs := []*ir.Value{x.Codes, x.Scale, x.Zero, w.Codes, w.Scale, w.Zero, nil}
	attrs := slices.DeleteFunc(slices.Clone(n.Attrs), func(a ir.Attr) bool { return a.Name == "beta" })
	if bias := n.Input(2); n.Op == "Conv" {
		inputs[len(inputs)-1] = bias
	} else if bias != nil {
		inputs, attrs = append(inputs, bias), append(attrs, ir.Int("addends", 1))
	}
	p.replace(n, ops.FusedDomain, op, inputs, attrs...)
}

// integerForm returns the operator that does n's work on integers, and the axis of its weights' output channels.
func integerForm(n *ir.Node) (op string, channelAxis int, ok bool) {
	switch {
	case n.Output(0) == nil:
	case n.Is("Conv"):
		return ops.IntegerConv, opinfo.ChannelAxis(n), true
	case n.Is("Gemm") || isPlain(n, "MatMul", 2):
		return ops.IntegerMatMul, opinfo.ChannelAxis(n) + 2, n.Float("beta", 1) == 1
	}
	return "", 0, false
}

// plainCodes describes what a DequantizeLinear makes v from, if it has constant float32 parameters and no blocks.
func plainCodes(v *ir.Value) *qdq.Quantized {
	n := v.Producer()
	if !n.Is("DequantizeLinear") || slices.ContainsFunc(n.Attrs, func(a ir.Attr) bool { return a.Name != "axis" }) {
		return nil
	}
	q := qdq.Read(n)
	if q.Codes == nil || !q.Known() || !isConstOf(q.Scale, tensor.Float32) || q.Zero != nil && q.Zero.Const.Len() != q.Scale.Const.Len() {
		return nil
	}
	return &q
}

func isBytesPerTensor(q *qdq.Quantized) bool {
	return q.Fixed() && (isConstOf(q.Zero, tensor.Uint8) || isConstOf(q.Zero, tensor.Int8))
}
