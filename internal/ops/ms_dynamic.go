package ops

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// These are what ONNX Runtime's dynamic quantizer makes of Attention, EmbedLayerNormalization and LSTM.
// Each runs as its float operator, on dequantized operands.
func init() {
	registerIn(ir.MicrosoftDomain, "QAttention", 1, buildQAttention)
	registerIn(ir.MicrosoftDomain, "QEmbedLayerNormalization", 1, buildQEmbedLayerNormalization)
	registerIn(ir.MicrosoftDomain, "DynamicQuantizeLSTM", 1, buildDynamicLSTM)
}

// withInputs runs a kernel on the inputs that derive works out from the call's own.
func withInputs(kernel Kernel, derive func(c *Call, p *steps) []*tensor.Tensor) Kernel {
	return fused(func(c *Call, p *steps) {
		if inputs := derive(c, p); p.err == nil {
			p.err = kernel(&Call{In: inputs, Out: c.Out, Memory: c.Memory, Threads: c.Threads})
		}
	})
}

func buildQAttention(s *Spec) (Kernel, error) {
	dequantize := s.part("DequantizeLinear")
	attend, err := inFloat32(buildProjectedAttention)(s)
	return withInputs(attend, func(c *Call, p *steps) []*tensor.Tensor {
		x, w := p.do(dequantize, c.In[0], c.In[3], c.Input(6)), p.do(dequantize, c.In[1], c.In[4], c.Input(7))
		return []*tensor.Tensor{x, w, c.In[2], c.Input(5), c.Input(8)}
	}), err
}

func buildQEmbedLayerNormalization(s *Spec) (Kernel, error) {
	const firstTable, mask, firstScale, firstZero = 2, 7, 8, 13
	dequantize := s.part("DequantizeLinear")
	embed, err := buildEmbedLayerNormalization(s)
	return withInputs(embed, func(c *Call, p *steps) []*tensor.Tensor {
		inputs := slices.Clone(c.In[:mask+1])
		for i, table := range inputs[firstTable:mask] {
			if table != nil {
				inputs[firstTable+i] = p.do(dequantize, table, c.In[firstScale+i], c.Input(firstZero+i))
			}
		}
		return inputs
	}), err
}

func buildDynamicLSTM(s *Spec) (Kernel, error) {
	const firstScale = recurrentPeepholes + 1
	r := newLSTM(s)
	r.operand = dynamicallyRounded
	return withInputs(r.run, func(c *Call, p *steps) []*tensor.Tensor {
		inputs := slices.Clone(c.In[:firstScale])
		for i, at := range []int{recurrentW, recurrentR} {
			var err error
			inputs[at], err = gateWeights(c, c.In[at], c.In[firstScale+2*i], c.In[firstScale+2*i+1])
			p.err = cmp.Or(p.err, err)
		}
		return inputs
	}), nil
}

// gateWeights dequantizes weights that have a column for each gate, and returns them with a row for each.
func gateWeights(c *Call, w, scale, zero *tensor.Tensor) (*tensor.Tensor, error) {
	if w.Rank() != 3 || zero.Len() != scale.Len() || scale.Len() != w.Shape[0] && scale.Len() != w.Shape[0]*w.Shape[2] {
		return nil, fmt.Errorf("the weights %s do not suit the scale %s and the zero point %s", w, scale, zero)
	}
	directions, depth, gates := w.Shape[0], w.Shape[1], w.Shape[2]
	out := c.scratchTensor(tensor.Float32, directions, gates, depth)
	codes, scales, zeros, rows := valuesAs[float32](c, w), valuesAs[float32](c, scale), valuesAs[float32](c, zero), out.Floats()
	for row := range directions * gates {
		grid, column := row*len(scales)/(directions*gates), codes[row/gates*depth*gates+row%gates:]
		for k := range depth {
			rows[row*depth+k] = (column[k*gates] - zeros[grid]) * scales[grid]
		}
	}
	return out, nil
}

// dynamicallyRounded returns values as DynamicQuantizeLinear and its inverse leave them.
func dynamicallyRounded(values []float32) []float32 {
	codes, rounded := make([]byte, len(values)), make([]float32, len(values))
	p := quantizeDynamically(codes, values)
	for i, code := range codes {
		rounded[i] = float32(int32(code)-p.Zero) * p.Scale
	}
	return rounded
}
