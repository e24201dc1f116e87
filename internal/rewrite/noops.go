package rewrite

import (
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// RemoveNoOps removes nodes whose output is their input. The names of graph inputs and outputs never change,
// so a node that leads straight from one to another stays.
func RemoveNoOps(c *Context) error {
	facts := infer.Run(c.Model)
	for n := range c.Model.Nodes() {
		if !wellFormed(n, 1) {
			continue
		}
		if n.Is("CastLike") && wellFormed(n, 2) && n.Input(1).Type.Elem > tensor.Undefined {
			become(n, "Cast", n.Inputs()[:1], append(n.Attrs, ir.Int("to", int(n.Input(1).Type.Elem)))...)
		}
		if x := passedOn(n, facts); x != nil {
			bypass(n, x)
		}
	}
	return nil
}

// passedOn returns the input that n hands on unchanged, or nil.
func passedOn(n *ir.Node, facts *infer.Facts) *ir.Value {
	x, unchanged := n.Input(0), false
	switch {
	case n.Is("Identity"):
		unchanged = true
	case n.Is("Dropout"):
		training := n.Input(2)
		unchanged = (n.Output(1) == nil || n.Output(1).Unused()) &&
			(training == nil || training.IsConst() && allEqual(training.Const.Bytes, 0))
	case n.Is("Cast"):
		unchanged = x.Type.Elem != tensor.Undefined && int(x.Type.Elem) == n.Int("to", 0)
	case n.Is("Concat", "Sum", "Mean", "Max", "Min", "Split"):
		unchanged = len(n.Inputs()) == 1 && len(n.Outputs()) == 1
	case n.Is("Transpose"):
		unchanged = n.Ints("perm") != nil && slices.IsSorted(n.Ints("perm"))
	case n.Is("Pad"):
		pads, known := integers(n, "pads", 1)
		unchanged = known && len(pads) > 0 && allEqual(pads, 0)
	case n.Is("Reshape", "Flatten", "Expand"):
		unchanged = facts.SameShape(x, n.Output(0))
	default:
		if a := affineOf(n); a != nil && !n.Is("BatchNormalization") {
			x, unchanged = a.in, !a.scales() && !a.shifts() && (len(a.scale) == 1 || facts.SameShape(a.in, n.Output(0)))
		}
	}
	if !unchanged {
		return nil
	}
	return x
}

// bypass removes n, whose output equals x, where the names of graph outputs allow it.
func bypass(n *ir.Node, x *ir.Value) {
	switch out := n.Output(0); {
	case !out.IsOutput():
		out.ReplaceUses(x)
		n.Graph().Remove(n)
	case x.Producer() != nil && x.Graph() == n.Graph() && !x.IsOutput():
		dissolve(n, x)
	}
}

// DropUnitDilations removes an AveragePool's dilations when all are 1. ONNX Runtime cannot load
// the integer form of a node that has the attribute.
func DropUnitDilations(c *Context) error {
	for n := range c.Model.Nodes() {
		if n.Is("AveragePool") && allEqual(n.Ints("dilations"), 1) {
			n.DeleteAttrs("dilations")
		}
	}
	return nil
}
