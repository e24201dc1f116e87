package quant

import (
	"cmp"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// Granularity says which elements of a tensor share a scale and a zero point.
type Granularity string

// The granularities.
const (
	PerTensor  Granularity = "tensor"
	PerChannel Granularity = "channel"
	PerBlock   Granularity = "block"
)

// Scheme is all of an encoding that is known before the values are: the number format and the granularity.
type Scheme struct {
	Format      Format      `json:"format"`
	Granularity Granularity `json:"granularity"`
	// Axis is the one along which the parameters change, as in DequantizeLinear. It is 0 for PerTensor.
	Axis int `json:"axis,omitempty"`
	// Block is how many successive indices along Axis share parameters. It is 0 unless PerBlock.
	Block int `json:"block,omitempty"`
}

// PerTensor returns the scheme that gives a whole tensor one scale.
func (f Format) PerTensor() Scheme { return Scheme{Format: f, Granularity: PerTensor} }

// PerChannel returns the scheme that gives each index along axis a scale.
func (f Format) PerChannel(axis int) Scheme {
	return Scheme{Format: f, Granularity: PerChannel, Axis: axis}
}

// PerBlock returns the scheme that gives a scale to each run of size indices along axis.
func (f Format) PerBlock(axis, size int) Scheme {
	return Scheme{Format: f, Granularity: PerBlock, Axis: axis, Block: size}
}

// BitsPerElement returns the room that each element takes. In blocks, that includes its share of a zero point
// and of a scale, which has the given type unless the format says otherwise.
func (s Scheme) BitsPerElement(scales tensor.DType) float64 {
	if s.Granularity != PerBlock {
		return float64(s.Format.Type.Bits())
	}
	shared := cmp.Or(s.Format.Scales, scales).Bits()
	if !s.Format.Symmetric {
		shared += s.Format.Type.Bits()
	}
	return float64(s.Format.Type.Bits()) + float64(shared)/float64(s.Block)
}

// Encoding maps a tensor's values to codes and back.
type Encoding struct {
	Scheme
	// Params has one entry for the tensor, or one for each channel. Those of blocks are laid out like the tensor.
	Params []Params `json:"params"`
}

// With returns the encoding of the scheme with the given parameters. A lone entry serves the whole tensor.
func (s Scheme) With(params ...Params) Encoding {
	if len(params) == 1 && s.Granularity != PerBlock {
		s = s.Format.PerTensor()
	}
	return Encoding{s, params}
}

// Channel returns the parameters of a channel. It is not for an encoding in blocks.
func (e Encoding) Channel(i int) Params { return e.Params[i%len(e.Params)] }

// Rows returns the encoding of the indices from first to end along axis 0. It is not for an encoding in blocks.
func (e Encoding) Rows(first, end int) Encoding {
	if e.Granularity == PerChannel && e.Axis == 0 {
		e.Params = e.Params[first:end]
	}
	return e
}

// Equal reports whether two encodings are the same.
func (e Encoding) Equal(other Encoding) bool {
	return e.Scheme == other.Scheme && slices.Equal(e.Params, other.Params)
}

// Tensors returns the scale and the zero point as QuantizeLinear takes them. It is not for an encoding in blocks.
func (e Encoding) Tensors() (scale, zero *tensor.Tensor) {
	scales, zeros := make([]float32, len(e.Params)), make([]int32, len(e.Params))
	for i, p := range e.Params {
		scales[i], zeros[i] = p.Scale, p.Zero
	}
	var shape []int
	if e.Granularity != PerTensor {
		shape = []int{len(e.Params)}
	}
	return tensor.Of(scales, shape...), e.Format.Tensor(zeros, shape...)
}

// eachRun visits the runs of successive elements that share parameters, in a tensor of the given shape.
func (e Encoding) eachRun(shape []int, visit func(first, end int, p Params)) {
	count := tensor.Count(shape)
	if e.Granularity == PerTensor || count == 0 {
		visit(0, count, e.Params[0])
		return
	}
	_, length, inner := (&tensor.Tensor{Shape: shape}).Around(e.Axis)
	if e.Granularity == PerChannel {
		for first := 0; first < count; first += inner {
			visit(first, first+inner, e.Params[first/inner%length])
		}
		return
	}
	blocks := (length + e.Block - 1) / e.Block
	for i := range count {
		outer, block := i/(inner*length), i/inner%length/e.Block
		visit(i, i+1, e.Params[(outer*blocks+block)*inner+i%inner])
	}
}

// Quantize returns the codes of a float tensor, each the nearest.
func (e Encoding) Quantize(t *tensor.Tensor) *tensor.Tensor {
	values, codes := t.Floats(), make([]int32, t.Len())
	e.eachRun(t.Shape, func(first, end int, p Params) {
		for i := first; i < end; i++ {
			codes[i] = e.Format.Quantize(values[i], p)
		}
	})
	return e.Format.Tensor(codes, t.Shape...)
}

// Dequantize writes the values that a tensor of codes stands for.
func (e Encoding) Dequantize(dst []float32, codes *tensor.Tensor) {
	inBytes := codes.Type.IsInteger() && codes.Type.Bits() == 8
	if inBytes && e.Granularity == PerTensor {
		kernels.Dequantize(dst, codes.Bytes, codes.Type.IsSigned(), e.Params[0].Scale, e.Params[0].Zero)
		return
	}
	if inBytes {
		kernels.Dequantize(dst, codes.Bytes, codes.Type.IsSigned(), 1, 0)
	} else {
		tensor.CastInto(tensor.Of(dst, codes.Shape...), codes)
	}
	if e.Granularity == PerChannel && e.Axis == codes.Rank()-1 {
		e.dequantizeColumns(dst)
		return
	}
	e.eachRun(codes.Shape, func(first, end int, p Params) {
		if p.Zero != 0 {
			kernels.Affine(dst[first:end], dst[first:end], 1, -float32(p.Zero))
		}
		kernels.Affine(dst[first:end], dst[first:end], p.Scale, 0)
	})
}

// dequantizeColumns serves channels that lie along the last axis, whose runs are too short for a vector.
func (e Encoding) dequantizeColumns(codes []float32) {
	scale, zero := e.Tensors()
	scales, zeros := scale.Floats(), zero.Floats()
	for row := range slices.Chunk(codes, len(scales)) {
		kernels.Sub(row, row, zeros)
		kernels.Mul(row, row, scales)
	}
}

// RoundTrip writes the values that x has after being quantized with p and dequantized.
func (f Format) RoundTrip(dst, x []float32, p Params) {
	if f.Type.Bits() != 8 || f.IsFloat() {
		for i, value := range x {
			dst[i] = f.Value(f.Quantize(value, p), p)
		}
		return
	}
	var codes [4096]byte
	for first := 0; first < len(x); first += len(codes) {
		end := min(first+len(codes), len(x))
		kernels.Quantize(codes[:end-first], x[first:end], p.Scale, p.Zero, f.Min, f.Max)
		kernels.Dequantize(dst[first:end], codes[:end-first], f.Type.IsSigned(), p.Scale, p.Zero)
	}
}
