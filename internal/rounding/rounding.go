// Package rounding chooses the integers of a weight with more care than rounding each to the nearest: it searches
// for each block's scale and zero point, and, given the second moments of a layer's input, lets later weights
// make up for the errors of earlier ones (GPTQ) and finds the channel scaling that suits the blocks (AWQ).
//
// Output channels are independent, so the work goes by strips of them, laid side by side for the vector kernels.
// No result depends on the number of threads.
package rounding

import (
	"errors"

	"qtool/internal/kernels"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// ErrNotFinite is returned for a weight that no scale can cover.
var ErrNotFinite = errors.New("holds NaN or infinity")

// Grid says which values a weight may take.
type Grid struct {
	// Scheme has a type of 4 or 8 bits.
	Scheme quant.Scheme
	// Block is how many successive inputs share a scale and a zero point: a multiple of 8.
	Block int
	// NegativeScales lets a symmetric block turn its longer side towards its largest weight.
	NegativeScales bool
}

// Blocks is a quantized weight, with a row for each output channel. Integers and zero points are stored as
// their distance from the least value of their type, which for unsigned types is how MatMulNBits wants them.
type Blocks struct {
	// Codes is uint8 [outputs, blocks, bytes of a block], with the first of two 4-bit integers in the low bits.
	// Scales is float32 [outputs, blocks], and Zeros is uint8 of that shape.
	Codes, Scales, Zeros *tensor.Tensor
	Type                 tensor.DType
}

func newBlocks(w Weight, g Grid) *Blocks {
	blocks := roundUp(w.Inputs(), g.Block) / g.Block
	return &Blocks{
		Codes:  tensor.New(tensor.Uint8, w.Outputs(), blocks, g.Block*g.Scheme.Type.Bits()/8),
		Scales: tensor.New(tensor.Float32, w.Outputs(), blocks),
		Zeros:  tensor.New(tensor.Uint8, w.Outputs(), blocks),
		Type:   g.Scheme.Type,
	}
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

func least(t tensor.DType) int32 {
	lo, _ := t.Limits()
	return int32(lo)
}

// Count returns the number of blocks in a row.
func (b *Blocks) Count() int { return b.Codes.Shape[1] }

// Size returns the number of inputs in a block.
func (b *Blocks) Size() int { return b.Codes.Shape[2] * 8 / b.Type.Bits() }

// Integer returns the integer that joins an input to an output.
func (b *Blocks) Integer(output, input int) int32 {
	bits := b.Type.Bits()
	code := b.Codes.Bytes[output*b.Count()*b.Codes.Shape[2]+input*bits/8] >> (input * bits % 8)
	return int32(code)&(1<<bits-1) + least(b.Type)
}

// Params returns the scale and zero point of one block of an output.
func (b *Blocks) Params(output, block int) quant.Params {
	at := output*b.Count() + block
	return quant.Params{Scale: tensor.Data[float32](b.Scales)[at], Zero: int32(b.Zeros.Bytes[at]) + least(b.Type)}
}

// Dequantize returns the values that b stands for, laid out like w.
func (b *Blocks) Dequantize(w Weight) *tensor.Tensor {
	values, size := make([]float32, w.Len()), b.Size()
	for output := range w.Outputs() {
		var p quant.Params
		for input := range w.Inputs() {
			if input%size == 0 {
				p = b.Params(output, input/size)
			}
			values[w.matrix.Index(output, input)] = p.Value(b.Integer(output, input))
		}
	}
	return tensor.Cast(tensor.Of(values, w.Shape...), w.Type)
}

// put quantizes one block of a strip. words is scratch.
func (b *Blocks) put(s strip, block int, x []float32, grids *kernels.Grids, words []float32) {
	grids.Pack(words, x, b.Type.Bits())
	perBlock, count := b.Codes.Shape[2]/4, b.Count()
	codes := tensor.Reinterpret[float32](b.Codes.Bytes)
	kernels.Transpose(codes[(s.first*count+block)*perBlock:], count*perBlock, words, s.width(), perBlock, s.count)
	scales := tensor.Data[float32](b.Scales)
	for c := range s.count {
		at := (s.first+c)*count + block
		scales[at], b.Zeros.Bytes[at] = grids.Scale[c], byte(grids.Zero[c])
	}
}
