package engine

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// isPlain reports whether n is op with no attributes, one output and just so many inputs.
func isPlain(n *ir.Node, op string, inputs int) bool {
	return n.Is(op) && len(n.Attrs) == 0 && len(n.Outputs()) == 1 && n.Output(0) != nil &&
		len(n.Inputs()) == inputs && !slices.Contains(n.Inputs(), nil)
}

func isConstOf(v *ir.Value, t tensor.DType) bool { return v.IsConst() && v.Const.Type == t }

// floatConstant returns the one element of a float32 constant.
func floatConstant(v *ir.Value) (float32, bool) {
	if !isConstOf(v, tensor.Float32) || v.Const.Len() != 1 {
		return 0, false
	}
	return v.Const.Floats()[0], true
}

// innerNode returns the producer of v if only one node reads v, and otherwise nil.
func innerNode(v *ir.Value) *ir.Node {
	if v == nil || v.SoleReader() == nil {
		return nil
	}
	return v.Producer()
}

// fuseFakeQuantize joins a QuantizeLinear and the DequantizeLinear that undoes it.
func fuseFakeQuantize(p *program, dequantize *ir.Node) {
	quantize := innerNode(dequantize.Input(0))
	if !isPerTensor(dequantize, "DequantizeLinear") || !isPerTensor(quantize, "QuantizeLinear") {
		return
	}
	if quantize.Input(2).Const.Type != dequantize.Input(2).Const.Type || !qdq.Read(quantize).SameAs(qdq.Read(dequantize)) {
		return
	}
	p.replace(dequantize, ops.FusedDomain, "FakeQuantize", quantize.Inputs())
}

// isPerTensor reports whether n is op with one constant float32 scale, and a zero point of at most 16 bits.
func isPerTensor(n *ir.Node, op string) bool {
	if n == nil || n.Op != op || n.Domain != "" && n.Domain != ir.MicrosoftDomain || n.Output(0) == nil {
		return false
	}
	_, oneScale := floatConstant(n.Input(1))
	zero := n.Input(2)
	return oneScale && zero.IsConst() && zero.Const.Len() == 1 && zero.Const.Type.IsInteger() && zero.Const.Type.Bits() <= 16 &&
		!slices.ContainsFunc(n.Attrs, func(a ir.Attr) bool { return a.Name != "axis" && a.Name != "saturate" })
}

// fuseSwish recognises x * Sigmoid(x).
func fuseSwish(p *program, n *ir.Node) {
	for i := 0; i < 2 && isPlain(n, "Mul", 2); i++ {
		if x, gate := n.Input(i), innerNode(n.Input(1-i)); isPlain(gate, "Sigmoid", 1) && gate.Input(0) == x {
			p.replace(n, "", "Swish", []*ir.Value{x})
		}
	}
}

// fuseAffine recognises x * scale + shift, with one number for each.
func fuseAffine(p *program, n *ir.Node) {
	product, shift := withNumber(n, "Add")
	if x, scale := withNumber(innerNode(product), "Mul"); x != nil {
		p.replace(n, ops.FusedDomain, "Affine", []*ir.Value{x}, ir.Float("scale", scale), ir.Float("shift", shift))
	}
}

// withNumber returns the operands of n if it is op of x and a float32 constant that cannot change x's shape.
func withNumber(n *ir.Node, op string) (x *ir.Value, number float32) {
	for i := 0; i < 2 && isPlain(n, op, 2); i++ {
		x, constant := n.Input(i), n.Input(1-i)
		if number, ok := floatConstant(constant); ok && constant.Const.Rank() <= max(x.Type.Rank(), 0) {
			return x, number
		}
	}
	return nil, 0
}
