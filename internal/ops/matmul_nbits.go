package ops

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() { registerIn(ir.MicrosoftDomain, "MatMulNBits", 1, buildMatMulNBits) }

// blockWeights describes n columns of k weights, bit-packed in blocks that each have a scale and a zero point.
type blockWeights struct{ k, n, bits, block int }

// nBitsStrip is the number of columns that are dequantized at a time when there is no room to keep them all.
const nBitsStrip = 192

// int8Accuracy is the accuracy_level at which ONNX Runtime quantizes the input too. Lower levels are exact in float32.
const int8Accuracy = 4

func buildMatMulNBits(s *Spec) (Kernel, error) {
	s.Require("K", "N", "block_size")
	roundsInput := s.Int("accuracy_level", 0) == int8Accuracy
	w := blockWeights{s.Int("K", 1), s.Int("N", 1), s.Int("bits", 4), s.Int("block_size", 16)}
	switch {
	case w.bits != 2 && w.bits != 4 && w.bits != 8:
		return nil, fmt.Errorf("unsupported bits %d", w.bits)
	case w.block < 16 || w.block&(w.block-1) != 0 || min(w.k, w.n) < 1 || max(w.k, w.n, w.block) > 1<<28:
		return nil, fmt.Errorf("invalid K %d, N %d or block_size %d", w.k, w.n, w.block)
	case s.Node.Input(4) != nil:
		return nil, errors.New("unsupported input g_idx")
	}
	data, scales, zeros := s.Const(1), s.Const(2), s.Const(3)
	constant := data != nil && scales != nil && (zeros != nil || s.Node.Input(3) == nil)
	packed := sync.OnceValue(func() *kernels.Packed {
		if !constant || !kernels.CanPack(w.k*w.n) {
			return nil
		}
		columns, c := make([]float32, w.k*w.n), &Call{Memory: heap{}}
		w.dequantize(c, columns, 0, data.Bytes, scales.Floats(), w.zeroPoints(c, zeros))
		return kernels.Pack(kernels.Dense(columns, w.n, w.k).T())
	})
	return func(c *Call) error {
		if err := w.check(c); err != nil {
			return err
		}
		x := valuesAs[float32](c, c.In[0])
		if roundsInput && w.hasIntegerKernel(c.Input(3)) {
			x = w.roundedInput(c, x)
		}
		w.multiply(c, x, packed)
		return nil
	}, nil
}

func (w blockWeights) blocks() int { return (w.k + w.block - 1) / w.block }

// zeroBytes is the number of bytes that hold one column's packed zero points.
func (w blockWeights) zeroBytes() int { return (w.blocks()*w.bits + 7) / 8 }

func (w blockWeights) check(c *Call) error {
	x, data, scales, zeros, bias := c.In[0], c.In[1], c.In[2], c.Input(3), c.Input(5)
	wantZeros := w.n * w.blocks()
	if zeros != nil && zeros.Type == tensor.Uint8 {
		wantZeros = w.n * w.zeroBytes()
	}
	switch {
	case !x.Type.IsFloat() || x.Type.IsMinifloat():
		return unsupportedType(x.Type)
	case x.Rank() == 0 || x.Shape[x.Rank()-1] != w.k || data.Type != tensor.Uint8 || data.Len() != w.n*w.blocks()*w.block*w.bits/8 ||
		scales.Len() != w.n*w.blocks() || zeros != nil && zeros.Len() != wantZeros || bias != nil && bias.Len() != w.n:
		return fmt.Errorf("the inputs do not match K %d, N %d, bits %d and block_size %d", w.k, w.n, w.bits, w.block)
	}
	return sameTypes(x, scales, bias)
}

func (w blockWeights) field(packed []byte, i int) byte {
	return packed[i*w.bits/8] >> (i * w.bits % 8) & byte(1<<w.bits-1)
}

// zeroPoints returns one for each block of each column.
func (w blockWeights) zeroPoints(c *Call, t *tensor.Tensor) []float32 {
	if t != nil && t.Type != tensor.Uint8 {
		return valuesAs[float32](c, t)
	}
	blocks := w.blocks()
	zeros := Scratch[float32](c, w.n*blocks)
	if t == nil {
		repeatInto(zeros, []float32{float32(int(1) << (w.bits - 1))})
		return zeros
	}
	for column := range w.n {
		packed := t.Bytes[column*w.zeroBytes():]
		for i := range blocks {
			zeros[column*blocks+i] = float32(w.field(packed, i))
		}
	}
	return zeros
}

// dequantize fills dst with whole columns, from the given one on.
func (w blockWeights) dequantize(c *Call, dst []float32, column int, data []byte, scales, zeros []float32) {
	room := Scratch[byte](c, w.blocks()*w.block)
	for values := range slices.Chunk(dst, w.k) {
		w.dequantizeColumn(values, column, data, scales, zeros, room)
		column++
	}
}

// dequantizeColumn needs room for a byte for each weight of the column's blocks.
func (w blockWeights) dequantizeColumn(dst []float32, column int, data []byte, scales, zeros []float32, room []byte) {
	at, size := column*w.blocks(), len(room)*w.bits/8
	codes := unpackCodes(room, data[column*size:][:size], w.bits)
	for k := 0; k < w.k; k, at = k+w.block, at+1 {
		end := min(k+w.block, w.k)
		if zero := int32(zeros[at]); float32(zero) == zeros[at] {
			kernels.Dequantize(dst[k:end], codes[k:end], false, scales[at], zero)
			continue
		}
		for i := k; i < end; i++ {
			dst[i] = (float32(codes[i]) - zeros[at]) * scales[at]
		}
	}
}

// unpackCodes returns a byte for each code, eight at a time, in room unless they are bytes already.
func unpackCodes(room, packed []byte, bits int) []byte {
	if bits == 8 {
		return packed
	}
	for i := 0; i < len(room); i, packed = i+8, packed[bits:] {
		var x uint64
		if bits == 4 {
			x = uint64(binary.LittleEndian.Uint32(packed))
			x = (x | x<<16) & 0x0000ffff0000ffff
			x = (x | x<<8) & 0x00ff00ff00ff00ff
			x = (x | x<<4) & 0x0f0f0f0f0f0f0f0f
		} else {
			x = uint64(binary.LittleEndian.Uint16(packed))
			x = (x | x<<24) & 0x000000ff000000ff
			x = (x | x<<12) & 0x000f000f000f000f
			x = (x | x<<6) & 0x0303030303030303
		}
		binary.LittleEndian.PutUint64(room[i:], x)
	}
	return room
}

// hasIntegerKernel reports whether ONNX Runtime can multiply by these weights in integers.
func (w blockWeights) hasIntegerKernel(zeros *tensor.Tensor) bool {
	return w.bits != 2 && w.block <= 256 && (zeros == nil || zeros.Type == tensor.Uint8)
}

// roundedInput rounds each block of each row to 8 bits, symmetrically, with a scale of its own.
func (w blockWeights) roundedInput(c *Call, x []float32) []float32 {
	const most = 127
	rounded := Scratch[float32](c, len(x))
	copy(rounded, x)
	for row := range slices.Chunk(rounded, w.k) {
		for block := range slices.Chunk(row, w.block) {
			if scale := max(kernels.Greatest(block), -kernels.Least(block)) / most; scale > 0 {
				kernels.FakeQuantize(block, block, scale, 0, -most, most)
			}
		}
	}
	return rounded
}

func (w blockWeights) multiply(c *Call, values []float32, pack func() *kernels.Packed) {
	x, shape := c.In[0], c.dims(c.In[0].Shape, 0)
	shape[len(shape)-1] = w.n
	out := c.Output(0, x.Type, shape...)
	y, bias := resultAs[float32](c, out), spread[float32](c, c.Input(5), w.n)
	if len(values) == w.k {
		w.multiplyRow(c, y, values, bias)
		storeResult(out, y)
		return
	}
	packed := pack()
	p := kernels.Product{A: kernels.Dense(values, x.Len()/w.k, w.k), B: kernels.Dense(nil, w.k, w.n),
		Packed: packed, C: y, Stride: w.n, Epilogue: kernels.Epilogue{Bias: bias}}
	if packed != nil || len(y) == 0 {
		p.Run(c.Threads)
	} else {
		strip, scales, zeros := Scratch[float32](c, min(nBitsStrip, w.n)*w.k), valuesAs[float32](c, c.In[2]), w.zeroPoints(c, c.Input(3))
		for column := 0; column < w.n; column += nBitsStrip {
			count := min(nBitsStrip, w.n-column)
			w.dequantize(c, strip[:count*w.k], column, c.In[1].Bytes, scales, zeros)
			p.B, p.C, p.Bias = kernels.Dense(strip, count, w.k).T(), y[column:], bias[min(column, len(bias)):]
			p.Run(c.Threads)
		}
	}
	storeResult(out, y)
}

// multiplyRow serves a step of generation, whose time goes to reading the weights: their codes are the least to read.
func (w blockWeights) multiplyRow(c *Call, y, x, bias []float32) {
	scales, zeros, padded := valuesAs[float32](c, c.In[2]), w.zeroPoints(c, c.Input(3)), w.blocks()*w.block
	columns, room := Scratch[float32](c, c.Threads*w.k), Scratch[byte](c, c.Threads*padded)
	kernels.Parallel(c.Threads, w.n, func(part, lo, hi int) {
		column := columns[part*w.k:][:w.k]
		for i := lo; i < hi; i++ {
			w.dequantizeColumn(column, i, c.In[1].Bytes, scales, zeros, room[part*padded:][:padded])
			y[i] = kernels.Dot(x, column)
		}
	})
	if len(bias) > 0 {
		kernels.Add(y, y, bias)
	}
}
