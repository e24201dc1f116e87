package quant

import (
	"math"

	"qtool/internal/tensor"
)

// IsFloat reports whether the codes are 8-bit or 4-bit floats, whose steps grow with their size.
func (f Format) IsFloat() bool { return f.Type.IsMinifloat() }

// HasCoarseScales reports whether the scales have 8 bits: powers of two in the MX formats, and E4M3 in NVFP4.
func (f Format) HasCoarseScales() bool { return f.Scales.IsMinifloat() }

// Step returns the distance between the values that lie around a magnitude.
func (f Format) Step(size float64, p Params) float64 {
	scale := float64(p.Scale)
	if !f.IsFloat() {
		return scale
	}
	r := f.Type.Range()
	return math.Ldexp(scale, max(math.Ilogb(size/scale), r.LeastExponent)-r.Mantissa)
}

// NearestScale rounds a positive scale to the type of the scales.
func (f Format) NearestScale(scale float32) float32 {
	return float32(f.roundScale(float64(scale), math.RoundToEven))
}

// roundScale leaves a scale that a 16-bit type cannot reach as it is, and its node then stays float32. E4M3 scales
// are only cut to their precision, since SplitScales brings them into range.
func (f Format) roundScale(scale float64, round func(float64) float64) float64 {
	if f.Scales == tensor.Undefined {
		return scale
	}
	r, exponent := f.Scales.Range(), math.Ilogb(scale)
	if f.Scales.IsHalf() {
		if scale < float64(r.Least()) || scale > float64(r.Largest) {
			return scale
		}
		exponent = max(exponent, r.LeastExponent)
	}
	step := math.Ldexp(1, exponent-r.Mantissa)
	return round(scale/step) * step
}

// ScaleBelow returns the next smaller value of a coarse scale.
func (f Format) ScaleBelow(scale float32) float32 {
	return float32(f.roundScale(float64(math.Nextafter32(scale, 0)), math.Floor))
}

// SplitScales stores the scales of blocks in their coarse type. NVFP4's need a scale of their own, which is a power of
// two so that they stay exact. For the MX formats it is 1.
func (f Format) SplitScales(scales *tensor.Tensor) (coarse *tensor.Tensor, global float32) {
	if f.Scales == tensor.Float8E8M0 {
		return tensor.Cast(scales, f.Scales), 1
	}
	values := scales.Floats()
	global = f.GlobalScale(ExtentOf(values).Hi)
	coarse = tensor.New(f.Scales, scales.Shape...)
	for i, scale := range values {
		// The code 1 is the least that is positive, as a scale must be.
		coarse.Bytes[i] = max(f.Scales.Encode(scale/global), 1)
	}
	return coarse, global
}

// GlobalScale returns the least power of two that brings block scales up to the given one into their type's range.
func (f Format) GlobalScale(largest float32) float32 {
	return Format{Type: f.Scales, Symmetric: true, Scales: tensor.Float8E8M0}.Fit(0, largest).Scale
}

// QuantizeBlocks divides x into a block for each of scales, as TensorRT does to activations. A block's scale brings its
// largest magnitude to the largest code, and is rounded up if it is a power of two and otherwise to the nearest.
func (f Format) QuantizeBlocks(codes, scales []byte, x []float32, global float32) {
	if len(scales) == 0 {
		return
	}
	size, largest, exact := len(x)/len(scales), f.Type.Range().Largest, make([]float32, len(scales))
	for i := range exact {
		var peak uint32
		for _, value := range x[i*size:][:size] {
			peak = max(peak, math.Float32bits(value)&^(1<<31))
		}
		exact[i] = math.Float32frombits(peak) / largest / global
	}
	tensor.EncodeMinifloats(&tensor.Tensor{Type: f.Scales, Bytes: scales}, exact, tensor.Rounding{Mode: tensor.RoundUp})
	clear(codes)
	for i, code := range scales {
		scale := f.Scales.Decode(code) * global
		for k := i * size; scale != 0 && k < (i+1)*size; k++ {
			codes[k] = f.Type.Encode(x[k] / scale)
		}
	}
}

// Rounder rounds to the values of an 8-bit or 4-bit float without making their codes.
type Rounder struct {
	largest, leastNormal float32
	// shift is added to the exponent of a value, to give a number whose float32 step is that value's step in the type.
	shift uint32
}

// Rounder serves a format for which IsFloat holds.
func (f Format) Rounder() Rounder {
	r := f.Type.Range()
	return Rounder{r.Largest, float32(math.Ldexp(1, r.LeastExponent)), uint32(23-r.Mantissa) << 23}
}

// Nearest rounds ties to even, and saturates.
func (r Rounder) Nearest(x float32) float32 {
	const sign, exponent = 1 << 31, 0xff << 23
	bits := math.Float32bits(x)
	size := min(bits&^sign, math.Float32bits(r.largest))
	carrier := math.Float32frombits(max(size&exponent, math.Float32bits(r.leastNormal)) + r.shift)
	rounded := float32(math.Float32frombits(size)+carrier) - carrier
	return math.Float32frombits(math.Float32bits(rounded) | bits&sign)
}

// Narrow returns a float32 tensor in a 16-bit type. What is finite stays so, and no larger than limit.
func Narrow(t *tensor.Tensor, to tensor.DType, limit float32) *tensor.Tensor {
	if e := ExtentOf(t.Floats()); !(e.Lo >= -limit && e.Hi <= limit) {
		t = t.Clone()
		for i, values := 0, t.Floats(); i < len(values); i++ {
			if !math.IsInf(float64(values[i]), 0) {
				values[i] = min(max(values[i], -limit), limit)
			}
		}
	}
	return tensor.Cast(t, to)
}

// NarrowingError writes what rounding to a 16-bit type adds to each value that the type can hold, and 0 for the others.
func NarrowingError(dst []float32, x *tensor.Tensor, to tensor.DType) {
	tensor.CastInto(tensor.Of(dst, x.Shape...), tensor.Cast(x, to))
	largest := to.Range().Largest
	for i, value := range x.Floats() {
		if dst[i] -= value; !(value >= -largest && value <= largest) {
			dst[i] = 0
		}
	}
}
