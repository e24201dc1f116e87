package qdq

import (
	"math"

	"qtool/internal/ir"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Unbounded is the extent of every number.
var Unbounded = quant.Extent{Lo: float32(math.Inf(-1)), Hi: float32(math.Inf(1))}

// IsClamp reports whether n is a Relu or a Clip.
func IsClamp(n *ir.Node) bool { return n.Is("Relu", "Clip") }

// Clamp returns the bounds of a Relu, or of a Clip whose bounds are constant. A bound that is absent is infinite.
// For any other node, or none, it returns Unbounded and false.
func Clamp(n *ir.Node) (quant.Extent, bool) { return Constants(Initializer).Clamp(n) }

// Clamp is the function Clamp for a graph that computes some of its constants.
func (c Constants) Clamp(n *ir.Node) (quant.Extent, bool) {
	if !IsClamp(n) {
		return Unbounded, false
	}
	if n.Is("Relu") {
		return quant.Extent{Lo: 0, Hi: Unbounded.Hi}, true
	}
	// Before opset 11 the bounds are attributes.
	bounds := [2]float32{n.Float("min", Unbounded.Lo), n.Float("max", Unbounded.Hi)}
	for i := range bounds {
		v := n.Input(i + 1)
		if v == nil {
			continue
		}
		t := c(v)
		if t == nil || t.Len() != 1 || !tensor.Castable(t.Type) {
			return Unbounded, false
		}
		bounds[i] = t.Floats()[0]
	}
	return quant.Extent{Lo: bounds[0], Hi: bounds[1]}, true
}

// PoolsPaddedZeros reports whether n is a MaxPool straight after a Pad whose constant may be the largest of a window,
// because no clamp keeps the other values from being negative.
func PoolsPaddedZeros(n *ir.Node) bool {
	pad := n.Input(0).Producer()
	if !n.Is("MaxPool") || !pad.Is("Pad") || pad.Text("mode", "constant") != "constant" || !n.Input(0).Type.Elem.IsFloat() {
		return false
	}
	bounds, _ := Clamp(pad.Input(0).Producer())
	return bounds.Lo < 0
}
