package rewrite

import (
	"math"

	"qtool/internal/qdq"
)

// MergeClamps makes one Clip of a Relu or Clip that follows another, so that a layer can take in both.
// ONNX Runtime fails to load a Clip and a Relu that stand before a QuantizeLinear.
func MergeClamps(c *Context) error {
	for n := range c.Model.Nodes() {
		outer, known := qdq.Clamp(n)
		if !known || !wellFormed(n, 1) {
			continue
		}
		first, elem := n.Input(0).Producer(), n.Input(0).Type.Elem
		inner, known := qdq.Clamp(first)
		if !known || n.Input(0).SoleReader() != n || c.kept(first, n) || !isFloat(elem) {
			continue
		}
		lo, hi := min(max(inner.Lo, outer.Lo), outer.Hi), min(max(inner.Hi, outer.Lo), outer.Hi)
		if lo == 0 && math.IsInf(float64(hi), 1) {
			become(n, "Relu", values(first.Input(0)))
		} else {
			become(n, "Clip", values(first.Input(0), c.scalar(n, "min", lo, elem), c.scalar(n, "max", hi, elem)))
		}
		n.Absorb(first)
	}
	return nil
}

// ShiftClips moves a Clip whose bounds exclude 0 to 0, between two Adds. Every encoding covers 0, so a target that
// leaves a Clip to its output's encoding gets such a Clip wrong.
func ShiftClips(c *Context) error {
	for n := range c.Model.Nodes() {
		bounds, known := qdq.Clamp(n)
		if !known || !wellFormed(n, 1) || bounds.Lo <= 0 && bounds.Hi >= 0 || !isFloat(n.Input(0).Type.Elem) {
			continue
		}
		elem, shift := n.Input(0).Type.Elem, min(max(0, bounds.Lo), bounds.Hi)
		moved := c.before(n, "Add", values(n.Input(0), c.scalar(n, "down", -shift, elem)))
		clipped := c.before(n, "Clip", values(moved, c.scalar(n, "min", bounds.Lo-shift, elem), c.scalar(n, "max", bounds.Hi-shift, elem)))
		become(n, "Add", values(clipped, c.scalar(n, "up", shift, elem)))
	}
	return nil
}
