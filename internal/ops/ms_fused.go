package ops

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func init() {
	registerIn(ir.MicrosoftDomain, "Gelu", 1, biasedGelu("none"))
	registerIn(ir.MicrosoftDomain, "BiasGelu", 1, biasedGelu("none"))
	registerIn(ir.MicrosoftDomain, "FastGelu", 1, biasedGelu("tanh"))
	registerIn(ir.MicrosoftDomain, "QuickGelu", 1, buildQuickGelu)
	registerIn(ir.MicrosoftDomain, "SkipLayerNormalization", 1, skipNormalization("LayerNormalization", 4))
	registerIn(ir.MicrosoftDomain, "SkipSimplifiedLayerNormalization", 1, skipNormalization("RMSNormalization", 3))
	registerIn(ir.MicrosoftDomain, "EmbedLayerNormalization", 1, buildEmbedLayerNormalization)
	// ONNX Runtime puts this operator of its own in the default domain.
	register("SimplifiedLayerNormalization", 1, buildSimplifiedLayerNormalization)
}

func biasedGelu(approximation string) Builder {
	return inFloat32(func(s *Spec) (Kernel, error) {
		add, gelu := s.part("Add"), s.part("Gelu", ir.String("approximate", approximation))
		return fused(func(c *Call, p *steps) {
			x := c.In[0]
			if bias := c.Input(1); bias != nil {
				x = p.do(add, x, bias)
			}
			p.into(0, gelu, x)
		}), nil
	})
}

const quickGeluAlpha = 1.702

func buildQuickGelu(s *Spec) (Kernel, error) {
	return s.part("Swish", ir.Float("alpha", s.Float("alpha", quickGeluAlpha))), nil
}

func buildSimplifiedLayerNormalization(s *Spec) (Kernel, error) {
	s.refuseOutputs(1, "inv_std_var")
	return s.part("RMSNormalization", s.handOn("axis", "epsilon", "stash_type")...), nil
}

// skipNormalization builds a residual sum and its normalisation, whose parameters come just before input bias.
func skipNormalization(op string, bias int) Builder {
	return inFloat32(func(s *Spec) (Kernel, error) {
		s.refuseOutputs(1, "mean", "inv_std_var")
		add, norm := s.part("Add"), s.part(op, ir.Float("epsilon", s.Float("epsilon", 1e-12)))
		return fused(func(c *Call, p *steps) {
			x, last := c.In[0], c.In[1]
			if b := c.Input(bias); b != nil {
				x, last = p.do(add, x, last), b
			}
			sum := p.into(3, add, x, last)
			p.into(0, norm, append([]*tensor.Tensor{sum}, c.In[2:min(bias, len(c.In))]...)...)
		}), nil
	})
}

func buildEmbedLayerNormalization(s *Spec) (Kernel, error) {
	s.Ignore("mask_index_type")
	gather, add := s.part("Gather"), s.part("Add")
	norm := s.part("LayerNormalization", ir.Float("epsilon", s.Float("epsilon", 1e-12)))
	return fused(func(c *Call, p *steps) {
		ids, mask := c.In[0], c.Input(7)
		if ids.Rank() != 2 || mask != nil && !slices.Equal(mask.Shape, ids.Shape) {
			p.err = fmt.Errorf("the ids %s are not a batch of sequences with the shape of the mask", ids)
			return
		}
		positions := c.scratchTensor(tensor.Int64, ids.Shape[1])
		for i := range ids.Shape[1] {
			tensor.Data[int64](positions)[i] = int64(i)
		}
		sum, last := p.do(gather, c.In[2], ids), p.do(gather, c.In[3], cmp.Or(c.Input(8), positions))
		if segments := c.In[1]; segments != nil {
			sum, last = p.do(add, sum, last), p.do(gather, c.In[4], segments)
		}
		p.into(0, norm, p.into(2, add, sum, last), c.In[5], c.In[6])

		lengths := tensor.Data[int32](c.Output(1, tensor.Int32, ids.Shape[0]))
		clear(lengths)
		for i, v := range c.intsOf(mask) {
			if v == 1 {
				lengths[i/ids.Shape[1]]++
			}
		}
	}), nil
}
