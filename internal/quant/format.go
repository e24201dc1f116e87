// Package quant owns the arithmetic of quantization. A Format is a number format, a Scheme adds how many scales a
// tensor has, and an Encoding adds the scales and zero points themselves.
package quant

import (
	"math"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// Format is a number format: the element type, and which of its codes stand for values.
type Format struct {
	Type tensor.DType `json:"type"`
	// Min and Max bound the integers used, which may be fewer than the type holds. A float uses all its finite codes.
	Min int32 `json:"min"`
	Max int32 `json:"max"`
	// Symmetric puts the zero point in the middle of the type.
	Symmetric bool    `json:"symmetric,omitempty"`
	MinScale  float32 `json:"min_scale,omitempty"`
	// Scales is the float type that must hold the scales, where that is narrower than float32.
	Scales tensor.DType `json:"scales,omitempty"`
}

// NewFormat uses the whole of an integer type of at most 32 bits, or of an 8-bit or 4-bit float, which is always symmetric.
func NewFormat(t tensor.DType, symmetric bool) Format {
	if t.IsMinifloat() {
		return Format{Type: t, Symmetric: true}
	}
	lo, hi := t.Limits()
	return Format{Type: t, Min: int32(lo), Max: int32(hi), Symmetric: symmetric}
}

// Params map an integer q to the value (q - Zero) * Scale.
type Params struct {
	Scale float32 `json:"scale"`
	Zero  int32   `json:"zero_point"`
}

// smallestScale keeps the product of two scales, which is a bias's scale, a normal float32.
const smallestScale = 0x1p-60

// Fit returns the parameters that cover [lo, hi], widened to hold zero exactly. The scale is finite and positive.
func (f Format) Fit(lo, hi float32) Params {
	low, high := min(float64(lo), 0), max(float64(hi), 0)
	var zero, scale float64
	switch {
	case f.IsFloat():
		scale = max(-low, high) / float64(f.Type.Range().Largest)
	case f.Symmetric:
		zero = float64(f.middle())
		scale = max(-low, high) / (float64(f.Max) - zero)
	default:
		scale = (high - low) / (float64(f.Max) - float64(f.Min))
	}
	scale = min(max(scale, float64(f.MinScale), smallestScale), math.MaxFloat32)
	scale = f.roundScale(scale, math.Ceil)
	if !f.Symmetric {
		zero = min(float64(f.Min)+math.RoundToEven(-low/scale), float64(f.Max))
	}
	return Params{Scale: float32(scale), Zero: int32(zero)}
}

func (f Format) middle() int32 { return int32((int64(f.Min) + int64(f.Max) + 1) >> 1) }

// Range returns the smallest and largest value that p can represent.
func (f Format) Range(p Params) (lo, hi float32) {
	if f.IsFloat() {
		hi = f.Type.Range().Largest * p.Scale
		return -hi, hi
	}
	return p.Value(f.Min), p.Value(f.Max)
}

// Value returns the number that a code stands for.
func (f Format) Value(q int32, p Params) float32 {
	if f.IsFloat() {
		return f.Type.Decode(uint8(q)) * p.Scale
	}
	return p.Value(q)
}

// Enforces reports whether saturation does all that a clamp to the bounds would.
func (f Format) Enforces(p Params, bounds Extent) bool {
	return !f.IsFloat() && f.Quantize(bounds.Lo, p) == f.Min && f.Quantize(bounds.Hi, p) == f.Max
}

// Quantize divides by the scale, rounds ties to even and saturates, as ONNX's QuantizeLinear does.
// NaN gives the smallest integer. The code of a float is its bits.
func (f Format) Quantize(x float32, p Params) int32 {
	if f.IsFloat() {
		return int32(f.Type.Encode(x / p.Scale))
	}
	q := math.RoundToEven(float64(x/p.Scale)) + float64(p.Zero)
	switch {
	case q >= float64(f.Max):
		return f.Max
	case q > float64(f.Min):
		return int32(q)
	}
	return f.Min
}

// QuantizeRow quantizes row into a tensor of the format's type, and writes what the integers stand for to rounded.
func (f Format) QuantizeRow(integers *tensor.Tensor, rounded, row []float32, p Params) {
	if f.Type.Size() > 1 || f.IsFloat() {
		f.FillRow(integers, rounded, p, func(k int) int32 { return f.Quantize(row[k], p) })
		return
	}
	kernels.Quantize(integers.Bytes, row, p.Scale, p.Zero, f.Min, f.Max)
	kernels.Dequantize(rounded, integers.Bytes, f.Type.IsSigned(), p.Scale, p.Zero)
}

// FillRow is QuantizeRow for integers that are chosen already.
func (f Format) FillRow(integers *tensor.Tensor, rounded []float32, p Params, integer func(k int) int32) {
	values := make([]int32, len(rounded))
	for k := range values {
		values[k] = integer(k)
		rounded[k] = f.Value(values[k], p)
	}
	copy(integers.Bytes, f.Tensor(values, len(values)).Bytes)
}

// Value returns the number that the integer q stands for.
func (p Params) Value(q int32) float32 { return float32(int64(q)-int64(p.Zero)) * p.Scale }

// FullRange narrows the symmetric parameters p of the range [lo, hi] by giving the end of larger magnitude the
// format's least integer, which lies one step further from the zero point than its greatest. The scale is
// negative when that end is hi.
func (f Format) FullRange(p Params, lo, hi float32) Params {
	p.Scale *= float32(f.Max-p.Zero) / float32(p.Zero-f.Min)
	if hi > -lo {
		p.Scale = -p.Scale
	}
	return p
}
