package emit

import (
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
)

// shieldFloatLayers keeps ONNX Runtime from quantizing, when it loads the model, a layer that was left in float.
// It does that to a layer that it finds between a DQ and a Q, so a one-input Sum, which copies, goes in between.
func (w *writer) shieldFloatLayers() {
	for _, l := range w.LayersIn(plan.Float, plan.Storage) {
		weighted := opinfo.IsProduct(l.RootNode) && (l.Mode == plan.Storage || l.RootNode.Input(1).IsConst())
		if (weighted || l.Excluded || countsOverhang(l.RootNode)) && followsDequantizer(l.RootNode.Input(0)) && precedesQuantizer(l.LastNode.Output(0)) {
			l.RootNode.SetInput(0, w.before(l.RootNode, "Sum", l.RootNode.Input(0)).Output(0))
		}
	}
}

// countsOverhang reports whether n is a pool on whose last window the integer kernel and the float one disagree.
func countsOverhang(n *ir.Node) bool {
	return n.Is("AveragePool") && n.Int("ceil_mode", 0) != 0 && n.Int("count_include_pad", 0) != 0
}

func followsDequantizer(v *ir.Value) bool {
	for opinfo.Of(v.Producer()).Transparent {
		v = v.Producer().Input(0)
	}
	return qdq.Dequantizer(v) != nil
}

func precedesQuantizer(v *ir.Value) bool {
	for v != nil && opinfo.Of(v.SoleReader()).Transparent {
		v = v.SoleReader().Output(0)
	}
	return v != nil && qdq.SoleQuantizer(v) != nil
}
