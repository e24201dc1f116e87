package ops

import (
	"math"

	"qtool/internal/tensor"
)

// resizeFilter makes each output along an axis a weighted sum of a fixed number of inputs.
type resizeFilter struct {
	taps int
	// index and weight hold taps entries an output. The first index is outside where the output is extrapolated.
	index  []int
	weight []float32
}

// interpolate applies the linear or cubic filter, one axis at a time. The last axis goes first: it is the one
// that reads single elements, and when enlarging the data is then smallest.
func (r *resizer) interpolate(c *Call, plan []resizeAxis) error {
	x := c.In[0]
	if !x.Type.IsFloat() && !x.Type.IsInteger() {
		return unsupportedType(x.Type)
	}
	shape, first := c.dims(x.Shape, 0), len(plan)
	for axis := len(plan) - 1; axis >= 0; axis-- {
		if shape[axis] = plan[axis].out; !plan[axis].unchanged() {
			first = axis
		}
	}
	if first == len(plan) {
		c.View(0, 0, shape...)
		return nil
	}
	y := c.Output(0, x.Type, shape...)
	if y.Len() == 0 {
		return nil
	}
	data := valuesAs[float32](c, x)
	for axis := len(plan) - 1; axis >= first; axis-- {
		a := plan[axis]
		if a.unchanged() {
			continue
		}
		var next []float32
		if axis == first && y.Type == tensor.Float32 {
			next = tensor.Data[float32](y)
		} else {
			next = Scratch[float32](c, len(data)/a.in*a.out)
		}
		r.filter(c, a).apply(next, data, a, tensor.Count(shape[axis+1:]), r.extrapolation)
		data = next
	}
	if y.Type != tensor.Float32 {
		storeRounded(y, data)
	}
	return nil
}

// storeRounded writes values into dst. For an integer type it first rounds and saturates them, in place.
func storeRounded(dst *tensor.Tensor, values []float32) {
	if dst.Type.IsInteger() {
		lo, hi := float64(0), math.Inf(1)
		if dst.Type != tensor.Uint64 {
			least, most := dst.Type.Limits()
			lo, hi = float64(least), float64(most)
		}
		for i, v := range values {
			values[i] = float32(min(max(math.RoundToEven(float64(v)), lo), hi))
		}
	}
	tensor.CastInto(dst, tensor.Vector(values...))
}

func (r *resizer) filter(c *Call, a resizeAxis) resizeFilter {
	radius, squeeze := 1.0, 1.0
	if r.mode == "cubic" {
		radius = 2
	}
	if r.antialias {
		squeeze = min(float64(a.scale), 1)
	}
	reach := int(math.Ceil(radius / squeeze))
	f := resizeFilter{2 * reach, c.ints(2 * reach * a.out), Scratch[float32](c, 2*reach*a.out)}
	for i := range a.out {
		index, weight := f.index[i*f.taps:][:f.taps], f.weight[i*f.taps:][:f.taps]
		x, inside := r.source(a, i)
		if !inside {
			index[0] = outside
			continue
		}
		var sum float32
		for k := range index {
			at := int(math.Floor(x)) - reach + 1 + k
			index[k], weight[k] = edgeRepeat(at, a.in), r.weight((float64(at)-x)*squeeze)
			if r.excludeOutside && index[k] != at {
				weight[k] = 0
			}
			sum += weight[k]
		}
		for k := range weight {
			weight[k] /= sum
		}
	}
	return f
}

func (r *resizer) weight(distance float64) float32 {
	if r.mode == "cubic" {
		return cubicWeight(distance, float64(r.cubicA))
	}
	return float32(max(1-math.Abs(distance), 0))
}

// cubicWeight is Keys' convolution kernel with parameter a.
func cubicWeight(distance, a float64) float32 {
	switch d := math.Abs(distance); {
	case d <= 1:
		return float32(((a+2)*d-(a+3))*d*d + 1)
	case d < 2:
		return float32(a * (((d-5)*d+8)*d - 4))
	}
	return 0
}

func (f resizeFilter) apply(dst, src []float32, a resizeAxis, inner int, extrapolation float32) {
	for ; len(dst) > 0; dst, src = dst[a.out*inner:], src[a.in*inner:] {
		for i := range a.out {
			index, weight := f.index[i*f.taps:][:f.taps], f.weight[i*f.taps:][:f.taps]
			switch {
			case index[0] == outside:
				repeatInto(dst[i*inner:][:inner], []float32{extrapolation})
			case inner == 1:
				dst[i] = weightedSum(src, index, weight)
			default:
				blendRows(dst[i*inner:][:inner], src, index, weight)
			}
		}
	}
}

func weightedSum(src []float32, index []int, weight []float32) (sum float32) {
	for k, at := range index {
		sum += weight[k] * src[at]
	}
	return sum
}

// blendRows sets dst to a weighted sum of an even number of rows of src.
func blendRows(dst, src []float32, index []int, weight []float32) {
	clear(dst)
	for k := 0; k < len(index); k += 2 {
		a, b := src[index[k]*len(dst):][:len(dst)], src[index[k+1]*len(dst):][:len(dst)]
		wa, wb := weight[k], weight[k+1]
		for j := range dst {
			dst[j] += wa*a[j] + wb*b[j]
		}
	}
}
