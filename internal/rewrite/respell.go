package rewrite

import (
	"maps"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/ops"
	"qtool/internal/tensor"
)

// The passes in this file spell an operator another way, for targets that get it wrong. They need inferred shapes.

// fixedShape returns nil unless every size of v is known.
func fixedShape(v *ir.Value) (shape []int) {
	for _, d := range v.Type.Shape {
		if d.Size <= 0 {
			return nil
		}
		shape = append(shape, d.Size)
	}
	return shape
}

// MatMulAsGemm writes the product of a matrix and a weight as a Gemm.
func MatMulAsGemm(c *Context) error {
	for n := range c.Model.Nodes() {
		if !n.Is("MatMul") || !wellFormed(n, 2) || c.kept(n) || n.Input(0).Type.Rank() != 2 {
			continue
		}
		if w := n.Input(1); floats(w) != nil && w.Const.Rank() == 2 {
			become(n, "Gemm", n.Inputs())
		}
	}
	return nil
}

// ResizeAsGather writes a nearest Resize as a Gather along each axis, unless it simply rounds down.
func ResizeAsGather(c *Context) error {
	for n := range c.Model.Nodes() {
		transform := n.Text("coordinate_transformation_mode", "")
		roundsDown := transform == "asymmetric" && n.Text("nearest_mode", "") == "floor"
		if n.Is("Resize") && n.Text("mode", "nearest") == "nearest" && !roundsDown && transform != "tf_crop_and_resize" {
			c.gatherInstead(n)
		}
	}
	return nil
}

// PadAsGather does the same for a Pad that repeats the edge or wraps around.
func PadAsGather(c *Context) error {
	for n := range c.Model.Nodes() {
		if mode := n.Text("mode", ""); n.Is("Pad") && (mode == "edge" || mode == "wrap") {
			c.gatherInstead(n)
		}
	}
	return nil
}

// gatherInstead replaces a node that picks elements axis by axis, if it can tell which.
func (c *Context) gatherInstead(n *ir.Node) {
	if !wellFormed(n, 1) {
		return
	}
	sources := c.sourcesByAxis(n)
	axes := slices.Sorted(maps.Keys(sources))
	x := n.Input(0)
	for i, axis := range axes {
		inputs := values(x, c.constant(n, "indices", tensor.Vector(sources[axis]...)))
		if i == len(axes)-1 {
			become(n, "Gather", inputs, ir.Int("axis", axis))
		} else {
			x = c.before(n, "Gather", inputs, ir.Int("axis", axis))
		}
	}
}

// sourcesByAxis returns, for each axis that n changes, the index from which each element comes.
// It finds them by running n on the indices themselves, and returns nil if it cannot.
func (c *Context) sourcesByAxis(n *ir.Node) map[int][]int64 {
	shape := fixedShape(n.Input(0))
	if shape == nil {
		return nil
	}
	inputs := make([]*tensor.Tensor, len(n.Inputs()))
	for i, v := range n.Inputs()[1:] {
		if v == nil {
			continue
		}
		if !v.IsConst() {
			return nil
		}
		inputs[i+1] = v.Const
	}
	sources := map[int][]int64{}
	inputs[0] = tensor.New(tensor.Float32, shape...)
	for axis, size := range shape {
		_, _, step := inputs[0].Around(axis)
		positions := inputs[0].Floats()
		for i := range positions {
			positions[i] = float32(i / step % size)
		}
		results, err := ops.Evaluate(n, c.opset(), inputs)
		if err != nil || results[0].Len() == 0 {
			return nil
		}
		_, count, stride := results[0].Around(axis)
		indices, moved := make([]int64, count), count != size
		for i := range indices {
			indices[i] = int64(results[0].Floats()[i*stride])
			moved = moved || indices[i] != int64(i)
		}
		if moved {
			sources[axis] = indices
		}
	}
	return sources
}
