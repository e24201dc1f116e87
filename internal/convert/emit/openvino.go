package emit

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// shieldFusions keeps OpenVINO from fusing a QuantizeLinear, and the arithmetic before it, with a node that then goes
// wrong: a reduction to the largest or smallest value gives wrong results, and a Cast of doubles does not load.
// It would drop a copy, but not Max(x, x).
func (w *writer) shieldFusions() {
	if len(w.LayersIn(plan.Static)) == 0 {
		return
	}
	for _, n := range slices.Collect(w.model.Nodes()) {
		fusible := n.Is("ReduceMax", "ReduceMin", "GlobalMaxPool") || n.Is("Cast") && n.Input(0).Type.Elem == tensor.Float64
		if result := n.Output(0); fusible && result != nil && result.Type.Elem.IsFloat() {
			bare := w.names.Value(result.Name + "_unshielded")
			n.SetOutput(0, bare)
			n.Graph().InsertAfter(n, w.newNode("Max", n.Name, "shielded", bare, bare)).SetOutput(0, result)
		}
	}
}

// keepWeightsPlain works around OpenVINO's not folding what is computed from 8-bit constants. A product whose codes
// come through a Transpose would run in float, so it keeps its own copy. A recurrent layer would not load, so its codes
// become int32 on their way to float, which is folded. Nor would blocks whose scales have several readers.
func (w *writer) keepWeightsPlain() {
	twins := rewrite.FindTwins(w.model)
	for _, l := range w.LayersIn(plan.Static) {
		for _, o := range l.Weights {
			if dq := qdq.Dequantizer(o.Use.Value()); dq != nil && twins[dq.Input(0)].Perm != nil {
				w.pinned[dq.Input(0)] = true
			}
		}
	}
	for _, n := range slices.Collect(w.model.Nodes()) {
		for i := 1; qdq.IsDequantize(n) && n.Int("block_size", 0) > 0 && i < len(n.Inputs()); i++ {
			w.unshare(n, i)
		}
	}
	for _, l := range w.LayersIn(plan.Storage) {
		if opinfo.Is(l.RootNode, opinfo.Recurrent) {
			for _, o := range l.Weights {
				w.castThroughInt32(o.Use.Value().Producer())
			}
		}
	}
}

// castThroughInt32 follows a stored weight back from n to the Cast of its codes.
func (w *writer) castThroughInt32(n *ir.Node) {
	for n.Is("Cast", "Mul", "Sub") && !n.Input(0).IsConst() {
		n = n.Input(0).Producer()
	}
	if n.Is("Cast") {
		n.SetInput(0, w.cast(n, n.Input(0), tensor.Int32))
	}
}
