package remainder

import (
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/opinfo"
	"qtool/internal/quant"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// keepByStructure keeps what samples cannot vouch for, and goes by the operators where there are no peaks.
func (c *chooser) keepByStructure(peaks map[*ir.Value]float32) {
	unmeasured := func(v *ir.Value) bool { _, seen := peaks[v]; return !seen }
	for _, v := range c.singles() {
		switch {
		case c.masks[v]:
			if v.IsOutput() || slices.ContainsFunc(v.Uses(), needsTrueSize) {
				c.keepValue(v, "it needs the true size of a mask's values")
			}
		case v.IsConst():
			c.keepConstant(v, unmeasured)
		case c.elem == tensor.Float16 && unmeasured(v) && mayOverflow(v.Producer()):
			c.spread(v, "no sample shows that its sums or powers fit", func(n *ir.Node) bool { return keepsSize(n) || n.Is("ReduceMean") })
		}
	}
	c.keepCounts()
}

func needsTrueSize(use ir.Use) bool {
	onlyCompares := []string{"Softmax", "Attention", "MultiHeadAttention", "Clip", "Equal", "Less", "Greater", "Shape", "Size", "ArgMax"}
	return !rewrite.CarriesMasks(use) && !slices.Contains(onlyCompares, use.Node.Op)
}

func mayOverflow(n *ir.Node) bool {
	return n.Is("Pow", "Exp", "Sinh", "Cosh", "CumSum", "ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceProd") ||
		n.Is("Mul") && n.Input(0) == n.Input(1)
}

// keepsSize reports whether n's result may be as far out of range as an operand.
func keepsSize(n *ir.Node) bool {
	return rewrite.Moves(n) || n.Is("Add", "Sub", "Sum", "Clip", "Neg", "Abs", "Sqrt", "Reciprocal")
}

// keepConstant keeps the readers of a constant that is too large, or so small as a whole that it would vanish. The
// latter is often an epsilon, which matters only on inputs that few sets of samples have.
func (c *chooser) keepConstant(v *ir.Value, unmeasured func(*ir.Value) bool) {
	extent := quant.ExtentOf(v.Const.Floats())
	onnxio.Release(v.Const)
	// At 64 steps a value is still right to a percent.
	const fewestSteps = 64
	switch peak := max(-extent.Lo, extent.Hi); {
	case !extent.Finite() || peak == 0:
	case peak > c.elem.Range().Largest:
		c.spread(v, fmt.Sprintf("a constant is too large for %s", c.elem), func(n *ir.Node) bool {
			return unmeasured(n.Output(0)) && (keepsSize(n) || n.Is("Mul"))
		})
	case peak < fewestSteps*c.elem.Range().Least():
		c.spread(v, fmt.Sprintf("a constant is too small for %s", c.elem), func(n *ir.Node) bool { return v.Const.Len() == 1 && keepsSize(n) })
	}
}

// spread keeps v, and whatever is computed from it by the nodes that through picks.
func (c *chooser) spread(v *ir.Value, reason string, through func(*ir.Node) bool) {
	seen := map[*ir.Value]bool{v: true}
	for left := []*ir.Value{v}; len(left) > 0; left = left[1:] {
		c.keepValue(left[0], reason)
		for _, use := range left[0].Uses() {
			for _, out := range use.Node.Outputs() {
				if out != nil && !seen[out] && out.Type.Elem == tensor.Float32 && through(use.Node) {
					seen[out], left = true, append(left, out)
				}
			}
		}
	}
}

// keepCounts keeps arithmetic on sizes and positions, until it meets a weight or an activation. float16 counts exactly
// only to 2048, and a later input may be longer than any sample.
func (c *chooser) keepCounts() {
	const reason = "it computes with sizes or positions"
	counts := map[*ir.Value]bool{}
	for n := range c.model.Nodes() {
		fromCounts, fromOthers := n.Is("Range") || n.Is("Cast", "CastLike") && isCount(n.Input(0)), false
		for i, v := range n.Inputs() {
			fromCounts = fromCounts || counts[v]
			fromOthers = fromOthers || v != nil && v.Type.Elem.IsFloat() && !counts[v] && !v.IsConst() && (i == 0 || !n.Is("CastLike"))
		}
		if fromCounts && !fromOthers && !slices.ContainsFunc(opinfo.ConstantWeights(n), isMatrix) {
			c.keep(n, reason)
			for _, v := range n.Outputs() {
				counts[v] = v != nil && v.Type.Elem.IsFloat()
			}
		}
	}
}

func isCount(v *ir.Value) bool { return v != nil && v.Type.Elem.IsInteger() && v.Type.Elem.Bits() > 8 }

// isMatrix tells a layer's weight from the list of frequencies that positions are multiplied by.
func isMatrix(use ir.Use) bool {
	t := use.Value().Const
	return t.Len() > slices.Max(t.Shape)
}
