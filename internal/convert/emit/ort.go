package emit

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
)

// shieldFloatLayers keeps ONNX Runtime from quantizing, when it loads the model, a layer that was left in float.
// It does that to a layer that it finds between a DQ and a Q, so a copy goes in between.
func (w *writer) shieldFloatLayers() {
	for _, l := range w.floatLayersBetweenQuantizers() {
		weighted := opinfo.IsProduct(l.RootNode) && (l.Mode == plan.Storage || l.RootNode.Input(1).IsConst())
		if weighted || l.Excluded || hasFaultyIntegerForm(l.RootNode) {
			w.copyInput(l.RootNode, 0)
		}
	}
}

// shieldFromHTP is shieldFloatLayers for the QNN provider, which refuses a Sum of one input. It covers products of two
// activations too, of which the provider would cut the second to 8 bits.
func (w *writer) shieldFromHTP() {
	for _, l := range w.floatLayersBetweenQuantizers() {
		if n := l.RootNode; opinfo.IsProduct(n) || l.Excluded {
			n.SetInput(0, w.before(n, "Max", n.Input(0), n.Input(0)).Output(0))
		}
	}
}

func (w *writer) floatLayersBetweenQuantizers() []*Layer {
	return slices.DeleteFunc(w.LayersIn(plan.Float, plan.Storage), func(l *Layer) bool {
		return !followsDequantizer(l.RootNode.Input(0)) || !precedesQuantizer(l.LastNode.Output(0))
	})
}

// hasFaultyIntegerForm reports whether n's integer kernel is wrong at some scales, fails on some attributes, or divides
// a pool's last window by another count than the float one.
func hasFaultyIntegerForm(n *ir.Node) bool {
	countsOverhang := n.Int("ceil_mode", 0) != 0 && n.Int("count_include_pad", 0) != 0
	return n.Is("Softmax", "Resize") || n.Is("AveragePool") && (countsOverhang || n.Attr("dilations") != nil)
}

// shieldWideProducts keeps ONNX Runtime 1.32 from cutting 16-bit activations to 8 bits. It makes a MatMulNBits, which
// does that, of a float product that reads an 8-bit weight straight from a DQ.
func (w *writer) shieldWideProducts() {
	for _, l := range w.LayersIn(plan.Static) {
		if !opinfo.Is(l.RootNode, opinfo.MatrixProduct) || l.Activation.Format.Type.Bits() <= 8 || len(l.Weights) != 1 {
			continue
		}
		if weight := l.Weights[0]; weight.Scheme.Format.Type.Bits() <= 8 && qdq.Dequantizer(weight.Use.Value()) != nil {
			w.copyInput(l.RootNode, weight.Use.Index)
		}
	}
}

// shieldCaptures keeps ONNX Runtime from crashing as it moves a DQ across an operator whose result a subgraph reads.
// The subgraph reads a copy instead: Max(x, x), which every provider takes.
func (w *writer) shieldCaptures() {
	for _, n := range slices.Collect(w.model.Nodes()) {
		v := n.Output(0)
		if v == nil || !opinfo.Of(n).Transparent || !followsDequantizer(v) {
			continue
		}
		var copied *ir.Value
		for _, use := range slices.Clone(v.Uses()) {
			if use.Node.Graph() == n.Graph() {
				continue
			}
			if copied == nil {
				copied = insertEarly(n.Graph(), w.newNode("Max", n.Name, "captured", v, v))
			}
			use.Node.SetInput(use.Index, copied)
		}
	}
}

// shieldPadding keeps ONNX Runtime from merging a Pad into the MaxPool after it, which would ignore the Pad's zeros.
func (w *writer) shieldPadding() {
	for _, n := range slices.Collect(w.model.Nodes()) {
		if qdq.PoolsPaddedZeros(n) {
			w.copyInput(n, 0)
		}
	}
}

// copyInput makes n read an input through a one-input Sum, which ONNX Runtime keeps where it would drop an Identity.
func (w *writer) copyInput(n *ir.Node, i int) {
	n.SetInput(i, w.before(n, "Sum", n.Input(i)).Output(0))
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
