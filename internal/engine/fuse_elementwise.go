package engine

import (
	"bytes"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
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
	for i := 1; i <= 2; i++ {
		a, b := quantize.Input(i).Const, dequantize.Input(i).Const
		if a.Type != b.Type || !bytes.Equal(a.Bytes, b.Bytes) {
			return
		}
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

// fuseSwish recognises x * Sigmoid(x) and x * HardSigmoid(x).
func fuseSwish(p *program, n *ir.Node) {
	if !isPlain(n, "Mul", 2) {
		return
	}
	for i, x := range n.Inputs() {
		switch gate := innerNode(n.Input(1 - i)); {
		case gate == nil || gate.Input(0) != x:
			continue
		case isPlain(gate, "Sigmoid", 1):
			p.replace(n, "", "Swish", []*ir.Value{x})
		case gate.Is("HardSigmoid") && gate.Float("alpha", 0) == 1./6 && gate.Float("beta", 0.5) == 0.5:
			p.replace(n, "", "HardSwish", []*ir.Value{x})
		}
		return
	}
}
