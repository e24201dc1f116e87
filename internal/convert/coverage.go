package convert

import (
	"cmp"
	"slices"

	"qtool/internal/convert/emit"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/rewrite"
)

// Coverage says how much of a model was quantized. A weight is any float constant with two axes or more, counted once
// however many read it, and at the size that it has in the prepared model.
type Coverage struct {
	Bytes          int `json:"bytes"`
	QuantizedBytes int `json:"quantized_bytes"`
	// MultiplyAdds are those with weights, with each size that the model leaves open taken as 1.
	MultiplyAdds          float64 `json:"multiply_adds"`
	QuantizedMultiplyAdds float64 `json:"quantized_multiply_adds"`
	// Float lists the weights that stayed float, the largest first.
	Float []FloatWeight `json:"float"`
}

// FloatWeight is a weight that stayed float, with the user's node that reads it so.
type FloatWeight struct {
	Name   string `json:"name"`
	Reader string `json:"reader"`
	Reason string `json:"reason"`
	Bytes  int    `json:"bytes"`
}

// measureCoverage must see the model before it is written.
func measureCoverage(m *ir.Model, layers []*emit.Layer) (c Coverage) {
	infer.Types(m)
	twins, nodes := rewrite.FindTwins(m), m.NodesByName()
	counted, float := map[*ir.Value]bool{}, map[*ir.Value]bool{}
	for _, l := range layers {
		stored := map[ir.Use]bool{}
		for _, o := range slices.Concat(l.Inputs, l.Weights) {
			stored[o.Use] = !o.AtLoad
		}
		for _, name := range l.Nodes {
			n := nodes[name]
			c.addArithmetic(n, l.Mode)
			for i, v := range n.Inputs() {
				if !v.IsConst() || !v.Const.Type.IsFloat() || v.Const.Rank() < 2 {
					continue
				}
				first, size := twins.First(v), len(v.Const.Bytes)
				if !counted[first] {
					counted[first] = true
					c.Bytes += size
					c.QuantizedBytes += size
				}
				if _, operand := stored[ir.Use{Node: n, Index: i}]; !operand && !float[first] {
					float[first] = true
					c.QuantizedBytes -= size
					c.Float = append(c.Float, FloatWeight{v.Name, n.Root().Name, floatReason(l), size})
				}
			}
		}
	}
	slices.SortStableFunc(c.Float, func(a, b FloatWeight) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return c
}

func floatReason(l *emit.Layer) string {
	if l.Mode == plan.Float {
		return l.Reason
	}
	return "its layer takes it in float"
}

func (c *Coverage) addArithmetic(n *ir.Node, mode plan.Mode) {
	for _, use := range opinfo.ConstantWeights(n) {
		shape := use.Value().Const.Shape
		if opinfo.Is(n, opinfo.MatrixProduct) {
			shape = shape[len(shape)-2:]
		}
		layout := opinfo.LayoutOf(use, shape)
		count := opinfo.MultiplyAdds(n, layout, elements(n.Input(0)), elements(n.Output(0)))
		if !opinfo.Is(n, opinfo.Lookup) {
			// Where shapes are unknown, each weight is still used once.
			count = max(count, float64(layout.Elements))
		}
		c.MultiplyAdds += count
		if mode != plan.Float && mode != plan.Storage {
			c.QuantizedMultiplyAdds += count
		}
	}
}

func elements(v *ir.Value) float64 {
	count := 1.0
	for i := 0; v != nil && i < v.Type.Rank(); i++ {
		count *= float64(max(v.Type.Shape[i].Size, 1))
	}
	return count
}
