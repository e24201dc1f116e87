package ops

import (
	"fmt"
	"math"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// CountSaturation counts the sums of two neighbouring products of a quantized convolution or matrix product that
// do not fit int16. On x86 without VNNI, ONNX Runtime clamps those. Only n's kind and attributes are read: x and
// weights are its 8-bit operands, and xZero is the value that pads x. Both counts are zero where another
// instruction is used, which is for unsigned weights and depthwise filters.
func CountSaturation(n *ir.Node, x, weights *tensor.Tensor, xZero int32) (saturated, pairs int64, err error) {
	if !isByteType(x.Type) || weights.Type != tensor.Int8 {
		return 0, 0, nil
	}
	// The instruction takes signed activations shifted up by 128.
	var counter saturationCounter
	if x.Type == tensor.Int8 {
		counter.flip = 0x80
	}
	switch {
	case strings.Contains(n.Op, "Conv") && n.Op != "ConvTranspose":
		err = counter.convolution(n, x, weights, byte(xZero))
	case strings.Contains(n.Op, "MatMul") || strings.Contains(n.Op, "Gemm"):
		err = counter.product(n, x, weights)
	default:
		err = fmt.Errorf("%s is neither a convolution nor a matrix product", n.FullOp())
	}
	return counter.saturated, counter.pairs, err
}

type saturationCounter struct {
	flip             byte
	saturated, pairs int64
}

// add counts for a matrix of activations and one of weights, each given by a function of line and depth.
func (s *saturationCounter) add(positions, channels, depth int, x func(position, k int) byte, weight func(channel, k int) int8) {
	s.pairs += int64(positions) * int64(channels) * int64(depth/2)
	overflows := func(sum int32) bool { return sum > math.MaxInt16 || sum < math.MinInt16 }
	var risky, values [][2]int32
	for k := 0; k+1 < depth; k += 2 {
		risky, values = risky[:0], values[:0]
		for channel := range channels {
			if w := [2]int32{int32(weight(channel, k)), int32(weight(channel, k+1))}; overflows(math.MaxUint8 * (w[0] + w[1])) {
				risky = append(risky, w)
			}
		}
		for position := 0; position < positions && len(risky) > 0; position++ {
			if v := [2]int32{int32(x(position, k) ^ s.flip), int32(x(position, k+1) ^ s.flip)}; overflows(math.MinInt8 * (v[0] + v[1])) {
				values = append(values, v)
			}
		}
		for _, w := range risky {
			for _, v := range values {
				if overflows(w[0]*v[0] + w[1]*v[1]) {
					s.saturated++
				}
			}
		}
	}
}

func (s *saturationCounter) product(n *ir.Node, x, weights *tensor.Tensor) error {
	p, err := (&Call{Memory: heap{}}).productShape(x.Shape, weights.Shape, n.Int("transA", 0) != 0, n.Int("transB", 0) != 0)
	if err != nil {
		return err
	}
	a, b := storedMatrix(nil, p.m, p.k, p.transA), storedMatrix(nil, p.k, p.n, p.transB)
	for i := range p.count() {
		ia, ib := p.operands(i)
		left, right := x.Bytes[ia*p.m*p.k:], tensor.Data[int8](weights)[ib*p.k*p.n:]
		s.add(p.m, p.n, p.k, func(row, k int) byte { return left[row*a.RowStride+k*a.ColStride] },
			func(col, k int) int8 { return right[k*b.RowStride+col*b.ColStride] })
	}
	return nil
}

// convolution follows ONNX Runtime's order, in which channels vary faster than taps.
func (s *saturationCounter) convolution(n *ir.Node, x, weights *tensor.Tensor, padding byte) error {
	attrs, err := readConv(&Spec{Node: n, read: map[string]bool{}})
	if err != nil {
		return err
	}
	w, err := attrs.placeOn(x, weights, nil)
	if err != nil {
		return err
	}
	channels, filters, taps, inputs := weights.Shape[1], weights.Shape[0]/attrs.groups, w.Taps(), w.Inputs()
	if channels == 1 && filters == 1 {
		return nil
	}
	// sources holds one more than the input position of each tap of each output, and 0 for padding.
	sources := make([]int, CheckedBytes(1, taps, w.Outputs()))
	for out := range w.Outputs() {
		w.Each(out, func(tap, in int) { sources[out*taps+tap] = in + 1 })
	}
	for i := range x.Shape[0] * attrs.groups {
		input, group := x.Bytes[i*channels*inputs:], tensor.Data[int8](weights)[i%attrs.groups*filters*channels*taps:]
		s.add(w.Outputs(), filters, channels*taps, func(out, k int) byte {
			if source := sources[out*taps+k/channels]; source > 0 {
				return input[k%channels*inputs+source-1]
			}
			return padding
		}, func(filter, k int) int8 { return group[(filter*channels+k%channels)*taps+k/channels] })
	}
	return nil
}
