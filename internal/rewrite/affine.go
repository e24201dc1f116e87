package rewrite

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// channelMap is x*scale + shift. Both lists have one element, or one for each index along an axis.
type channelMap struct {
	axis         int // counted from the end, so negative
	scale, shift []float32
}

func scaling(axis int, scale ...float32) channelMap {
	return channelMap{axis, scale, make([]float32, len(scale))}
}

func shifting(axis int, shift ...float32) channelMap {
	return channelMap{axis, slices.Repeat([]float32{1}, len(shift)), shift}
}

func (m channelMap) scales() bool { return !allEqual(m.scale, 1) }

func (m channelMap) shifts() bool { return !allEqual(m.shift, 0) }

func (m channelMap) uniform() bool { return len(m.scale) == 1 }

// at returns the scale and shift of a channel.
func (m channelMap) at(channel int) (scale, shift float32) {
	if m.uniform() {
		channel = 0
	}
	return m.scale[channel], m.shift[channel]
}

// suits reports whether m can apply to the given number of channels along an axis.
func (m channelMap) suits(axis, channels int) bool {
	return m.uniform() || m.axis == axis && len(m.scale) == channels
}

// then returns the map that applies m and then next, if their axes agree.
func (m channelMap) then(next channelMap) (channelMap, bool) {
	wide := m
	if m.uniform() {
		wide = next
	}
	if !next.suits(wide.axis, len(wide.scale)) {
		return channelMap{}, false
	}
	both := scaling(wide.axis, slices.Clone(wide.scale)...)
	for i := range both.scale {
		s1, b1 := m.at(i)
		s2, b2 := next.at(i)
		both.scale[i], both.shift[i] = s1*s2, b1*s2+b2
	}
	return both, true
}

func (m channelMap) inverse() channelMap {
	inverse := scaling(m.axis, slices.Clone(m.scale)...)
	for i, s := range m.scale {
		inverse.scale[i], inverse.shift[i] = 1/s, -m.shift[i]/s
	}
	return inverse
}

// operand shapes one of m's lists so that it broadcasts along m's axis.
func (m channelMap) operand(list []float32, elem tensor.DType) *tensor.Tensor {
	if m.uniform() {
		return tensor.Cast(tensor.Scalar(list[0]), elem)
	}
	shape := slices.Repeat([]int{1}, -m.axis)
	shape[0] = len(list)
	return tensor.Cast(tensor.Of(list, shape...), elem)
}

// representable reports whether all values are finite once stored as elem.
func representable(list []float32, elem tensor.DType) bool {
	const maxFloat16, maxBFloat16 = 65504, 3.38e38
	limit := float32(math.MaxFloat32)
	switch elem {
	case tensor.Float16:
		limit = maxFloat16
	case tensor.BFloat16:
		limit = maxBFloat16
	}
	return kernels.NextOutside(list, -limit, limit) == len(list)
}

// affine is a node that applies a channelMap to its one input that is not constant.
type affine struct {
	channelMap
	node *ir.Node
	in   *ir.Value
	elem tensor.DType
}

// affineOf recognises Add, Sub, Mul and Div with a constant, and BatchNormalization. It returns nil for other nodes.
func affineOf(n *ir.Node) *affine {
	if n.Is("BatchNormalization") {
		return batchNormOf(n)
	}
	if !n.Is("Add", "Sub", "Mul", "Div") || !wellFormed(n, 2) {
		return nil
	}
	x, constant, swapped := n.Input(0), n.Input(1), n.Input(0).IsConst()
	if swapped {
		x, constant = constant, x
	}
	axis, ok := channelAxis(constant, x)
	if !ok || x.IsConst() || swapped && n.Is("Div") {
		return nil
	}
	list := floats(constant)
	a := &affine{shifting(axis, list...), n, x, constant.Const.Type}
	switch {
	case n.Is("Mul"):
		a.channelMap = scaling(axis, list...)
	case n.Is("Div"):
		a.channelMap = scaling(axis, list...).inverse()
	case n.Is("Sub") && swapped:
		a.scale = slices.Repeat([]float32{-1}, len(list))
	case n.Is("Sub"):
		a.channelMap = a.inverse()
	}
	return a.ifFinite()
}

func (a *affine) ifFinite() *affine {
	if !representable(a.scale, tensor.Float32) || !representable(a.shift, tensor.Float32) {
		return nil
	}
	return a
}

// channelAxis returns the only axis along which a float constant varies, if broadcasting it adds no axis to x.
func channelAxis(constant, x *ir.Value) (axis int, ok bool) {
	if !constant.IsConst() || !isFloat(constant.Const.Type) || constant.Const.Len() == 0 {
		return 0, false
	}
	t := constant.Const
	at := slices.Index(t.Shape, t.Len())
	return min(at-t.Rank(), -1), (at >= 0 || t.Rank() == 0) && t.Rank() <= leastRank(x)
}

// leastRank returns a rank that x is sure to reach.
func leastRank(x *ir.Value) int {
	const lookBack = 4
	for i := 0; x.Type.Rank() < 0 && i < lookBack; i++ {
		switch p := x.Producer(); {
		case p.Is("MatMul") && p.Input(1).IsConst() && p.Input(1).Const.Rank() > 1, p.Is("LayerNormalization"):
			return 1
		case p.Is("Add", "Sub", "Mul", "Div") && wellFormed(p, 2):
			if p.Input(1).Type.Rank() > 0 {
				return p.Input(1).Type.Rank()
			}
			x = p.Input(0)
		}
	}
	return max(x.Type.Rank(), 0)
}

func batchNormOf(n *ir.Node) *affine {
	if !wellFormed(n, 5) || n.Input(0).Type.Rank() < 2 || n.Int("training_mode", 0) != 0 || n.Int("spatial", 1) == 0 ||
		!allEqual(n.Outputs()[1:], nil) {
		return nil
	}
	gain, bias, mean, variance := floats(n.Input(1)), floats(n.Input(2)), floats(n.Input(3)), floats(n.Input(4))
	channels := len(gain)
	if channels == 0 || !allEqual([]int{len(bias), len(mean), len(variance)}, channels) {
		return nil
	}
	x, epsilon := n.Input(0), float64(n.Float("epsilon", 1e-5))
	a := &affine{scaling(1-x.Type.Rank(), make([]float32, channels)...), n, x, x.Type.Elem}
	for i := range channels {
		scale := float64(gain[i]) / math.Sqrt(float64(variance[i])+epsilon)
		a.scale[i], a.shift[i] = float32(scale), float32(float64(bias[i])-float64(mean[i])*scale)
	}
	return a.ifFinite()
}

// rescaled renames v, which now holds m of what it held, and records how it relates to the user's value.
func (c *Context) rescaled(v *ir.Value, m channelMap) {
	if !m.scales() && !m.shifts() {
		return
	}
	name, related := v.Name, true
	if o := v.Origin; o != nil {
		name = o.Name
		m, related = originMap(o).then(m)
	}
	v.Name, v.Origin = c.Names.Fresh(name+"_scaled"), nil
	if !related {
		return
	}
	v.Origin = &ir.Origin{Name: name, Axis: m.axis}
	if m.scales() {
		v.Origin.Scale = m.scale
	}
	if m.shifts() {
		v.Origin.Shift = m.shift
	}
}

func originMap(o *ir.Origin) channelMap {
	count := max(len(o.Scale), len(o.Shift), 1)
	m := shifting(o.Axis, make([]float32, count)...)
	for i := range count {
		if len(o.Scale) > 0 {
			m.scale[i] = o.Scale[i%len(o.Scale)]
		}
		if len(o.Shift) > 0 {
			m.shift[i] = o.Shift[i%len(o.Shift)]
		}
	}
	return m
}
