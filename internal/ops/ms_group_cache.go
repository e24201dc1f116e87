package ops

import (
	"errors"
	"fmt"

	"qtool/internal/kernels"
	"qtool/internal/opinfo"
	"qtool/internal/tensor"
)

// quantizesCache reads GroupQueryAttention's attributes for a cache of integers. The sizes of the scales say the rest.
func quantizesCache(s *Spec) (bool, error) {
	keys := s.Choice("k_quant_type", "NONE", "PER_TENSOR", "PER_CHANNEL") != "NONE"
	values := s.Choice("v_quant_type", "NONE", "PER_TENSOR", "PER_CHANNEL") != "NONE"
	if bits := s.Int("kv_cache_bit_width", 8); keys != values || keys && bits != 8 {
		return false, errors.New("a quantized cache must have 8 bits for both keys and values")
	}
	return keys, nil
}

// cacheScales has one scale, or one for each channel of each head.
type cacheScales []float32

func cacheScalesOf(c *Call, i int, h *heads) (cacheScales, error) {
	t, past := c.Input(opinfo.GroupScales+i), c.Input(opinfo.GroupPast+i)
	if t == nil || t.Type != tensor.Float32 || t.Len() != 1 && t.Len() != h.count*h.size {
		return nil, fmt.Errorf("a quantized cache needs 1 or %d float32 scales", h.count*h.size)
	}
	if past == nil || past.Type != tensor.Int8 || past.Rank() != 4 || past.Shape[1] != h.count || past.Shape[3] != h.size {
		return nil, fmt.Errorf("a quantized cache must be int8 with %d heads of %d", h.count, h.size)
	}
	return t.Floats(), nil
}

// apply combines each row of a tensor [batch, heads, length, size] with its scales.
func (s cacheScales) apply(op func(dst, a, b []float32), values []float32, shape []int) {
	size := shape[3]
	if len(s) == 1 {
		op(values, values, s)
		return
	}
	for row := 0; row*size < len(values); row++ {
		op(values[row*size:][:size], values[row*size:][:size], s[row/shape[2]%shape[1]*size:][:size])
	}
}

func (s cacheScales) dequantize(dst []float32, codes *tensor.Tensor) *tensor.Tensor {
	kernels.Dequantize(dst, codes.Bytes, true, 1, 0)
	s.apply(kernels.Mul, dst, codes.Shape)
	return tensor.Of(dst, codes.Shape...)
}

// round writes the codes of values, and leaves in values what those stand for.
func (s cacheScales) round(codes *tensor.Tensor, values []float32) {
	s.apply(kernels.Div, values, codes.Shape)
	kernels.Quantize(codes.Bytes, values, 1, 0, -128, 127)
	s.dequantize(values, codes)
}
