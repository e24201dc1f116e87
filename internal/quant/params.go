// Package quant owns the arithmetic of quantization: schemes, scales and zero points, and rounding.
package quant

import (
	"math"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// Scheme says which integers stand for a tensor's values.
type Scheme struct {
	Type tensor.DType `json:"type"`
	// Min and Max bound the integers used, which may be fewer than the type holds.
	Min int32 `json:"min"`
	Max int32 `json:"max"`
	// Symmetric puts the zero point in the middle of the type.
	Symmetric bool    `json:"symmetric,omitempty"`
	MinScale  float32 `json:"min_scale,omitempty"`
}

// NewScheme uses the whole of an integer type of at most 32 bits.
func NewScheme(t tensor.DType, symmetric bool) Scheme {
	lo, hi := t.Limits()
	return Scheme{Type: t, Min: int32(lo), Max: int32(hi), Symmetric: symmetric}
}

// Params map an integer q to the value (q - Zero) * Scale.
type Params struct {
	Scale float32 `json:"scale"`
	Zero  int32   `json:"zero_point"`
}

// smallestScale keeps the product of two scales, which is a bias's scale, a normal float32.
const smallestScale = 0x1p-60

// Fit returns the parameters that cover [lo, hi], widened to hold zero exactly. The scale is finite and positive.
func (s Scheme) Fit(lo, hi float32) Params {
	low, high := min(float64(lo), 0), max(float64(hi), 0)
	var zero, scale float64
	if s.Symmetric {
		zero = float64(s.middle())
		scale = max(-low, high) / (float64(s.Max) - zero)
	} else {
		scale = (high - low) / (float64(s.Max) - float64(s.Min))
	}
	scale = min(max(scale, float64(s.MinScale), smallestScale), math.MaxFloat32)
	if !s.Symmetric {
		zero = min(float64(s.Min)+math.RoundToEven(-low/scale), float64(s.Max))
	}
	return Params{Scale: float32(scale), Zero: int32(zero)}
}

func (s Scheme) middle() int32 { return int32((int64(s.Min) + int64(s.Max) + 1) >> 1) }

// Range returns the smallest and largest value that p can represent.
func (s Scheme) Range(p Params) (lo, hi float32) { return p.Value(s.Min), p.Value(s.Max) }

// Quantize divides by the scale, rounds ties to even and saturates, as ONNX's QuantizeLinear does.
// NaN gives the smallest integer.
func (s Scheme) Quantize(x float32, p Params) int32 {
	q := math.RoundToEven(float64(x/p.Scale)) + float64(p.Zero)
	switch {
	case q >= float64(s.Max):
		return s.Max
	case q > float64(s.Min):
		return int32(q)
	}
	return s.Min
}

// QuantizeRow quantizes row into a tensor of the scheme's type, and writes what the integers stand for to rounded.
func (s Scheme) QuantizeRow(integers *tensor.Tensor, rounded, row []float32, p Params) {
	if s.Type.Size() > 1 {
		s.FillRow(integers, rounded, p, func(k int) int32 { return s.Quantize(row[k], p) })
		return
	}
	kernels.Quantize(integers.Bytes, row, p.Scale, p.Zero, s.Min, s.Max)
	kernels.Dequantize(rounded, integers.Bytes, s.Type.IsSigned(), p.Scale, p.Zero)
}

// FillRow is QuantizeRow for integers that are chosen already.
func (s Scheme) FillRow(integers *tensor.Tensor, rounded []float32, p Params, integer func(k int) int32) {
	values := make([]int32, len(rounded))
	for k := range values {
		values[k] = integer(k)
		rounded[k] = p.Value(values[k])
	}
	tensor.CastInto(integers, tensor.Vector(values...))
}

// Value returns the number that q stands for.
func (p Params) Value(q int32) float32 { return float32(int64(q)-int64(p.Zero)) * p.Scale }
