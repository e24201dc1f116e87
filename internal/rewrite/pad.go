package rewrite

import (
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
)

// SpellOutPadAxes gives a Pad with axes a pair of pads for every axis instead. ONNX Runtime moves changes of layout
// across a Pad as though it had no axes, and FoldPad reads only the whole list.
func SpellOutPadAxes(c *Context) error {
	pads := slices.DeleteFunc(slices.Collect(c.Model.Nodes()), func(n *ir.Node) bool {
		return !n.Is("Pad") || !wellFormed(n, 2) || !n.Input(3).IsConst()
	})
	if len(pads) == 0 {
		return nil
	}
	infer.Types(c.Model)
	for _, n := range pads {
		rank := n.Input(0).Type.Rank()
		axes, _ := integers(n, "", 3)
		if len(axes) == 0 || slices.Min(axes) < -rank || slices.Max(axes) >= rank {
			continue
		}
		// An axis that is not listed picks the zero that is put after the pads.
		picks := slices.Repeat([]int{2 * len(axes)}, 2*rank)
		for i, axis := range axes {
			axis = (axis + rank) % rank
			picks[axis], picks[rank+axis] = i, len(axes)+i
		}
		listed := c.before(n, "Concat", values(n.Input(1), c.integers(n, "zero", 0)), ir.Int("axis", 0))
		inputs := values(n.Input(0), c.before(n, "Gather", values(listed, c.constant(n, "picks", sizes(picks)))))
		if value := n.Input(2); value != nil {
			inputs = append(inputs, value)
		}
		n.SetInputs(inputs...)
	}
	return FoldConstants(c)
}
