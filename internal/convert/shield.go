package convert

import (
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/qdq"
)

// shieldFloatLayers keeps a target from quantizing, when it loads the model, a layer that was left in float.
// It does that to a layer that it finds between a DQ and a Q, so a one-input Sum, which copies, goes in between.
func (c *converter) shieldFloatLayers() error {
	if !c.plan.ShieldFloat {
		return nil
	}
	for _, l := range c.layersIn(plan.Float) {
		weighted := l.root.Is("Conv", "ConvTranspose", "Gemm", "MatMul") && l.root.Input(1).IsConst()
		if (weighted || l.Excluded) && followsDequantizer(l.root.Input(0)) && precedesQuantizer(l.last.Output(0)) {
			l.root.SetInput(0, c.before(l.root, "Sum", l.root.Input(0)).Output(0))
		}
	}
	return nil
}

// isTransparent reports whether a target may move a Q or DQ across n, or drop n in favour of one.
func isTransparent(n *ir.Node) bool {
	return n.Is("MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Relu", "Clip")
}

func followsDequantizer(v *ir.Value) bool {
	for isTransparent(v.Producer()) {
		v = v.Producer().Input(0)
	}
	return qdq.Dequantizer(v) != nil
}

func precedesQuantizer(v *ir.Value) bool {
	for v != nil && isTransparent(v.SoleReader()) {
		v = v.SoleReader().Output(0)
	}
	return v != nil && soleQuantizer(v) != nil
}
