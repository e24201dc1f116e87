package ops

import (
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
		columns := make([]float32, w.k*w.n)
		w.dequantize(columns, 0, data.Bytes, scales.Floats(), w.zeroPoints(&Call{Memory: heap{}}, zeros))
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
		w.multiply(c, x, packed())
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
	zeros := Scratch[float32](c, w.n*w.blocks())
	for i := range zeros {
		if zeros[i] = float32(int(1) << (w.bits - 1)); t != nil {
			zeros[i] = float32(w.field(t.Bytes[i/w.blocks()*w.zeroBytes():], i%w.blocks()))
		}
	}
	return zeros
}

// dequantize fills dst with whole columns, from the given one on.
func (w blockWeights) dequantize(dst []float32, column int, data []byte, scales, zeros []float32) {
	for at := column * w.blocks(); len(dst) > 0; dst = dst[w.k:] {
		for k := 0; k < w.k; k, at = k+w.block, at+1 {
			packed, block := data[at*w.block*w.bits/8:], dst[k:min(k+w.block, w.k)]
			for i := range block {
				block[i] = (float32(w.field(packed, i)) - zeros[at]) * scales[at]
			}
		}
	}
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

func (w blockWeights) multiply(c *Call, values []float32, packed *kernels.Packed) {
	x, shape := c.In[0], c.dims(c.In[0].Shape, 0)
	shape[len(shape)-1] = w.n
	out := c.Output(0, x.Type, shape...)
	y, bias := resultAs[float32](c, out), spread[float32](c, c.Input(5), w.n)
	p := kernels.Product{A: kernels.Dense(values, x.Len()/w.k, w.k), B: kernels.Dense(nil, w.k, w.n),
		Packed: packed, C: y, Stride: w.n, Epilogue: kernels.Epilogue{Bias: bias}}
	if packed != nil || len(y) == 0 {
		p.Run(c.Threads)
	} else {
		strip, scales, zeros := Scratch[float32](c, min(nBitsStrip, w.n)*w.k), valuesAs[float32](c, c.In[2]), w.zeroPoints(c, c.Input(3))
		for column := 0; column < w.n; column += nBitsStrip {
			count := min(nBitsStrip, w.n-column)
			w.dequantize(strip[:count*w.k], column, c.In[1].Bytes, scales, zeros)
			p.B, p.C, p.Bias = kernels.Dense(strip, count, w.k).T(), y[column:], bias[min(column, len(bias)):]
			p.Run(c.Threads)
		}
	}
	storeResult(out, y)
}
