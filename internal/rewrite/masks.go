package rewrite

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// MaskMagnitude is beyond any real activation, and short of the most negative float32 that masks are filled with.
const MaskMagnitude = 1e30

// Moves reports whether every element of n's float outputs is an element of one of its inputs.
func Moves(n *ir.Node) bool {
	return n.Is("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Concat", "Split",
		"Slice", "Pad", "Trilu", "Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "Where", "Min", "Max")
}

// CarriesMasks reports whether a masked element of the input gives one of the node's output.
func CarriesMasks(use ir.Use) bool {
	n := use.Node
	return Moves(n) || n.Is("Add", "Sub", "Sum", "Mul", "Neg") || n.Is("Clip") && use.Index == 0
}

// Masks returns the float32 values that may hold a finite stand-in for infinity: constants that do, and what carries those on.
func Masks(m *ir.Model) map[*ir.Value]bool {
	masks := map[*ir.Value]bool{}
	for v := range m.Values() {
		if v.IsConst() && holdsMask(v.Const) {
			masks[v] = true
		}
	}
	for n := range m.Nodes() {
		masked := n.Is("ConstantOfShape") && holdsMask(ir.AttrOr(n, "value", &tensor.Tensor{}))
		for i, v := range n.Inputs() {
			masked = masked || masks[v] && CarriesMasks(ir.Use{Node: n, Index: i})
		}
		for _, v := range n.Outputs() {
			if masked && isSingle(v) {
				masks[v] = true
			}
		}
	}
	return masks
}

func holdsMask(t *tensor.Tensor) bool {
	if t.Type != tensor.Float32 {
		return false
	}
	defer onnxio.Release(t)
	if e := quant.ExtentOf(t.Floats()); e.Lo > -MaskMagnitude && e.Hi < MaskMagnitude {
		return false
	}
	return slices.ContainsFunc(t.Floats(), func(x float32) bool {
		size := math.Abs(float64(x))
		return size >= MaskMagnitude && size <= math.MaxFloat32
	})
}
