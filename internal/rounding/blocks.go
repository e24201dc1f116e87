package rounding

import (
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/onnxio"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Blocks is a quantized weight, with a row for each output channel. Integers and zero points are stored as
// their distance from the least value of their type, which for unsigned types is how MatMulNBits wants them.
// Floats are stored as their bits.
type Blocks struct {
	// Codes is uint8 [outputs, blocks, bytes of a block], with the first of two 4-bit integers in the low bits.
	// Scales is float32 [outputs, blocks], and Zeros is uint8 of that shape.
	Codes, Scales, Zeros *tensor.Tensor
	Type                 tensor.DType
}

// NewBlocks returns room for w on the grid.
func NewBlocks(w Weight, g Grid) *Blocks {
	blocks := roundUp(w.Inputs(), g.Block) / g.Block
	return &Blocks{
		Codes:  tensor.New(tensor.Uint8, w.Outputs(), blocks, g.Block*g.Format.Type.Bits()/8),
		Scales: tensor.New(tensor.Float32, w.Outputs(), blocks),
		Zeros:  tensor.New(tensor.Uint8, w.Outputs(), blocks),
		Type:   g.Format.Type,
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

// SetRow fills in an output that is one block, and has not been filled in before.
func (b *Blocks) SetRow(output int, p quant.Params, integers []int32) {
	bits, row, offset := b.Type.Bits(), b.Codes.Bytes[output*b.Codes.Shape[2]:], least(b.Type)
	for input, integer := range integers {
		row[input*bits/8] |= byte(integer-offset) << (input * bits % 8)
	}
	b.Scales.Floats()[output], b.Zeros.Bytes[output] = p.Scale, byte(p.Zero-offset)
}

// Dequantize returns the values that b stands for, laid out like w.
func (b *Blocks) Dequantize(w Weight) *tensor.Tensor {
	values, row := make([]float32, w.Len()), make([]float32, w.Inputs())
	for output := range w.Outputs() {
		b.Row(row, output)
		for input, v := range row {
			values[w.matrix.Index(output, input)] = v
		}
	}
	return tensor.Cast(tensor.Of(values, w.Shape...), w.Type)
}

// Row writes the values that one output's codes stand for.
func (b *Blocks) Row(dst []float32, output int) {
	format := quant.Format{Type: b.Type}
	for input := range dst {
		dst[input] = format.Value(b.Integer(output, input), b.Params(output, input/b.Size()))
	}
}

// Put quantizes one block of a strip into b.
func (f *Fitter) Put(b *Blocks, s Strip, block int, x []float32, grids *kernels.Grids) {
	perBlock, count := b.Codes.Shape[2]/4, b.Count()
	if f.Format.IsFloat() {
		f.putFloats(b, s, block, x, grids)
	} else {
		grids.Pack(f.words, x, b.Type.Bits())
		codes := tensor.Reinterpret[float32](b.Codes.Bytes)
		kernels.Transpose(codes[(s.First*count+block)*perBlock:], count*perBlock, f.words, s.Width(), perBlock, s.Count)
	}
	scales := tensor.Data[float32](b.Scales)
	for c := range s.Count {
		at := (s.First+c)*count + block
		scales[at], b.Zeros.Bytes[at] = grids.Scale[c], byte(grids.Zero[c])
	}
}

// Fits reports whether b, which may come from a file, is a whole form of w in blocks of the given size, or with 0 of any.
func (b *Blocks) Fits(w Weight, block int) bool {
	if b.Codes == nil || b.Scales == nil || b.Zeros == nil || b.Codes.Rank() != 3 || b.Codes.Len() == 0 {
		return false
	}
	perBlock := []int{w.Outputs(), roundUp(w.Inputs(), b.Size()) / b.Size()}
	return (block == 0 || block == b.Size()) && slices.Equal(b.Codes.Shape[:2], perBlock) && b.Codes.Type == tensor.Uint8 &&
		slices.Equal(b.Scales.Shape, perBlock) && b.Scales.Type == tensor.Float32 &&
		slices.Equal(b.Zeros.Shape, perBlock) && b.Zeros.Type == tensor.Uint8
}

// Kept returns b with its tensors in spill.
func (b *Blocks) Kept(spill *onnxio.Spill) (_ *Blocks, err error) {
	kept := *b
	for _, t := range []**tensor.Tensor{&kept.Codes, &kept.Scales, &kept.Zeros} {
		if *t, err = spill.Keep(*t); err != nil {
			return nil, err
		}
	}
	return &kept, nil
}

// Release drops the pages of those of b's tensors that are mapped.
func (b *Blocks) Release() {
	for _, t := range []*tensor.Tensor{b.Codes, b.Scales, b.Zeros} {
		onnxio.Release(t)
	}
}

// ScaleOutputs multiplies each output channel by a factor, which leaves its integers as they are.
func (b *Blocks) ScaleOutputs(factors []float32) {
	b.Scales = b.Scales.Clone()
	for output, f := range factors {
		row := b.Scales.Floats()[output*b.Count():][:b.Count()]
		kernels.Affine(row, row, f, 0)
	}
}

// PackedZeros returns the zero points packed like the integers, with each output starting on a new byte.
func (b *Blocks) PackedZeros() *tensor.Tensor {
	bits, count := b.Type.Bits(), b.Count()
	packed := tensor.New(tensor.Uint8, b.Zeros.Shape[0], roundUp(count*bits, 8)/8)
	for output := range packed.Shape[0] {
		row := packed.Bytes[output*packed.Shape[1]:]
		for block, zero := range b.Zeros.Bytes[output*count:][:count] {
			row[block*bits/8] |= zero << (block * bits % 8)
		}
	}
	return packed
}

// Unpack returns matrices as DequantizeLinear takes them, with the outputs along axis.
func (b *Blocks) Unpack(inputs, axis int) (integers, scales, zeros *tensor.Tensor) {
	outputs := b.Codes.Shape[0]
	matrix := func(t tensor.DType, columns int) (*tensor.Tensor, quant.Matrix) {
		shape := []int{columns, columns}
		shape[axis] = outputs
		return tensor.New(t, shape...), quant.NewMatrix(shape, axis, 1)
	}
	integers, wide := matrix(b.Type, inputs)
	scales, narrow := matrix(tensor.Float32, b.Count())
	zeros, _ = matrix(b.Type, b.Count())
	values := scales.Floats()
	for output := range outputs {
		for input := range inputs {
			integers.Bytes[wide.Index(output, input)] = byte(b.Integer(output, input))
		}
		for block := range b.Count() {
			p, at := b.Params(output, block), narrow.Index(output, block)
			values[at], zeros.Bytes[at] = p.Scale, byte(p.Zero)
		}
	}
	return integers, scales, zeros
}
