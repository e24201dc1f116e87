package ops

import (
	"errors"
	"fmt"

	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

func init() {
	for op, format := range qdq.BlockQuantizers {
		registerIn(qdq.TensorRTDomain, op, 1, func(s *Spec) (Kernel, error) { return buildBlockQuantize(s, format) })
	}
	registerIn(qdq.TensorRTDomain, qdq.MXFP8Dequantize, 1, buildMXDequantize)
}

// buildBlockQuantize gives the codes, and the scale of each block of the last axis.
func buildBlockQuantize(s *Spec, format quant.Format) (Kernel, error) {
	s.Require("block_size")
	axis, block := s.Int("axis", -1), s.positiveInt("block_size")
	if s.Int("scale_type", int(format.Scales)) != int(format.Scales) || s.Int("output_dtype", int(format.Type)) != int(format.Type) {
		return nil, fmt.Errorf("the codes must be %s and the scales %s", format.Type, format.Scales)
	}
	return func(c *Call) error {
		x, last := c.In[0], c.In[0].Rank()-1
		if last < 0 || axis != -1 && axis != last || x.Shape[last]%block != 0 {
			return fmt.Errorf("blocks of %d must divide the last axis of %s", block, x)
		}
		global, stored := float32(1), tensor.Uint8
		if format.Scales != tensor.Float8E8M0 {
			if c.Input(1) == nil || c.In[1].Len() != 1 {
				return errors.New("it needs one global scale")
			}
			global, stored = valuesAs[float32](c, c.In[1])[0], format.Scales
		}
		shape := c.dims(x.Shape, 0)
		shape[last] /= block
		format.QuantizeBlocks(c.Output(0, format.Type, x.Shape...).Bytes, c.Output(1, stored, shape...).Bytes, valuesAs[float32](c, x), global)
		return nil
	}, nil
}

func buildMXDequantize(s *Spec) (Kernel, error) {
	s.Require("output_dtype")
	dequantize, err := buildDequantize(s)
	return func(c *Call) error {
		if c.In[1].Type != tensor.Uint8 {
			return unsupportedType(c.In[1].Type)
		}
		powers := &tensor.Tensor{Type: tensor.Float8E8M0, Shape: c.In[1].Shape, Bytes: c.In[1].Bytes}
		return dequantize(&Call{In: []*tensor.Tensor{c.In[0], powers}, Out: c.Out, Memory: c.Memory, Threads: c.Threads})
	}, err
}
