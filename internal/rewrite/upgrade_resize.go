package rewrite

import (
	"errors"
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

const (
	coordinateMode = "coordinate_transformation_mode"
	nearestMode    = "nearest_mode"
)

func upsampleToResize(u *upgrader, n *ir.Node) error {
	if n.Op = "Resize"; u.target >= 11 {
		n.SetAttr(ir.String(nearestMode, "floor")) // it never shrinks, which explicitResize could not tell
	}
	return renameModes(u, n)
}

// renameModes turns bilinear into linear and bicubic into cubic.
func renameModes(_ *upgrader, n *ir.Node) error {
	if mode, ok := strings.CutPrefix(n.Text("mode", ""), "bi"); ok {
		n.SetAttr(ir.String("mode", mode))
	}
	return literal(n, "mode")
}

// explicitResize states what opset 10 left to runtimes. They take the nearest element below on an axis
// that grows and the one above on an axis that shrinks, so a node that may do both becomes two.
func explicitResize(u *upgrader, n *ir.Node) error {
	if !wellFormed(n, 2) {
		return errors.New("it has no scales")
	}
	x, scales := n.Input(0), n.Input(1)
	roi := u.constant(n, "roi", tensor.Vector[float32]())
	n.SetAttr(ir.String(coordinateMode, "asymmetric"))
	switch factors := floats(scales); {
	case n.Attr(nearestMode) != nil || n.Text("mode", "nearest") != "nearest":
	case len(factors) > 0 && slices.Min(factors) >= 1:
		n.SetAttr(ir.String(nearestMode, "floor"))
	case len(factors) > 0 && slices.Max(factors) <= 1:
		n.SetAttr(ir.String(nearestMode, "ceil"))
	default:
		one := u.scalar(n, "one", 1, tensor.Float32)
		x = u.before(n, "Resize", values(x, roi, u.before(n, "Min", values(scales, one))),
			ir.String(coordinateMode, "asymmetric"), ir.String(nearestMode, "ceil"))
		scales = u.before(n, "Max", values(scales, one))
		n.SetAttr(ir.String(nearestMode, "floor"))
	}
	n.SetInputs(x, roi, scales)
	return literal(n, "mode")
}

// optionalResizeInputs leaves out the empty inputs that were once required, and replaces a mode that was withdrawn.
func optionalResizeInputs(_ *upgrader, n *ir.Node) error {
	for i, v := range n.Inputs() {
		if i > 0 && v != nil && v.Type.Rank() == 1 && v.Type.Shape[0].Size == 0 {
			n.SetInput(i, nil)
		}
	}
	if n.Text(coordinateMode, "") != "tf_half_pixel_for_nn" {
		return nil
	}
	if n.Text("mode", "nearest") != "nearest" || n.Text(nearestMode, "") != "floor" {
		return errors.New("tf_half_pixel_for_nn has a later form only for nearest with floor")
	}
	n.SetAttr(ir.String(coordinateMode, "half_pixel"))
	n.SetAttr(ir.String(nearestMode, "round_prefer_ceil"))
	return nil
}
