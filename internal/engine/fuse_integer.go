package engine

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// fuseIntegerProduct lets a Conv, Gemm or MatMul read the integers behind its dequantized operands, where that
// is faster than floats with weights dequantized once. The sums are exact, so only rounding differs.
func fuseIntegerProduct(p *program, n *ir.Node) {
	op, channelAxis, ok := integerForm(n)
	if !ok {
		return
	}
	x, w := plainDequantize(n.Input(0)), plainDequantize(n.Input(1))
	if x == nil || w == nil || !dequantizesBytesAlike(x) || !dequantizesChannels(w, channelAxis) {
		return
	}
	var zeros *tensor.Tensor
	if zero := w.Input(2); zero != nil {
		zeros = zero.Const
	}
	if !ops.IntegersAreFaster(n, w.Input(0).Const, zeros) {
		return
	}
	inputs := []*ir.Value{x.Input(0), x.Input(1), x.Input(2), w.Input(0), w.Input(1), w.Input(2), nil}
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
		return ops.IntegerConv, 0, true
	case n.Is("Gemm") && n.Int("transB", 0) != 0:
		return ops.IntegerMatMul, 0, n.Float("beta", 1) == 1
	case n.Is("Gemm") || isPlain(n, "MatMul", 2):
		return ops.IntegerMatMul, 1, n.Float("beta", 1) == 1
	}
	return "", 0, false
}

// plainDequantize returns the DequantizeLinear that makes v, if it has constant float32 parameters and no blocks.
func plainDequantize(v *ir.Value) *ir.Node {
	n := v.Producer()
	if n == nil || !n.Is("DequantizeLinear") || !isConstOf(n.Input(1), tensor.Float32) || n.Input(0) == nil ||
		slices.ContainsFunc(n.Attrs, func(a ir.Attr) bool { return a.Name != "axis" }) {
		return nil
	}
	if zero := n.Input(2); zero != nil && (!zero.IsConst() || zero.Const.Len() != n.Input(1).Const.Len()) {
		return nil
	}
	return n
}

func dequantizesBytesAlike(n *ir.Node) bool {
	return n.Input(1).Const.Len() == 1 && (isConstOf(n.Input(2), tensor.Uint8) || isConstOf(n.Input(2), tensor.Int8))
}

// dequantizesChannels reports whether n's input is constant, with one scale or one for each index along axis.
func dequantizesChannels(n *ir.Node, axis int) bool {
	if !n.Input(0).IsConst() {
		return false
	}
	weights, scale, along := n.Input(0).Const, n.Input(1).Const, n.Int("axis", 1)
	if along < 0 {
		along += weights.Rank()
	}
	return scale.Len() == 1 || along == axis && axis < weights.Rank() && slices.Equal(scale.Shape, weights.Shape[axis:axis+1])
}
