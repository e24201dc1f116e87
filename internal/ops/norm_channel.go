package ops

import (
	"fmt"
	"math"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	register("InstanceNormalization", 6, inFloat32(buildInstanceNormalization))
	register("GroupNormalization", 18, inFloat32(buildGroupNormalization))
	register("LpNormalization", 1, inFloat32(buildLpNormalization))
	register("MeanVarianceNormalization", 9, inFloat32(buildMeanVarianceNormalization))
	register("LRN", 1, inFloat32(buildLRN))
}

func buildInstanceNormalization(s *Spec) (Kernel, error) {
	epsilon := s.Float("epsilon", 1e-5)
	return func(c *Call) error { return normalizeGroups(c, c.In[1].Len(), false, epsilon) }, nil
}

func buildGroupNormalization(s *Spec) (Kernel, error) {
	groups, epsilon, perGroup := s.positiveInt("num_groups"), s.Float("epsilon", 1e-5), s.Opset < 21
	// The statistics are gathered in float32, which is within rounding of any stash_type.
	s.Ignore("stash_type")
	return func(c *Call) error { return normalizeGroups(c, groups, perGroup, epsilon) }, nil
}

// normalizeGroups standardises each group of channels, then applies a scale and a bias by channel or by group.
func normalizeGroups(c *Call, groups int, perGroup bool, epsilon float32) error {
	x, scale, bias := c.In[0], tensor.Data[float32](c.In[1]), tensor.Data[float32](c.In[2])
	if x.Rank() < 2 || groups == 0 || x.Shape[1]%groups != 0 {
		return fmt.Errorf("the channels of %s do not make %d groups", x, groups)
	}
	params := x.Shape[1]
	if perGroup {
		params = groups
	}
	if len(scale) != params || len(bias) != params {
		return fmt.Errorf("the scale %s and the bias %s must each hold %d values", c.In[1], c.In[2], params)
	}
	src, dst := tensor.Data[float32](x), tensor.Data[float32](c.Output(0, tensor.Float32, x.Shape...))
	size := tensor.Count(x.Shape[1:]) / groups
	for start := 0; start < len(src); start += size {
		kernels.LayerNorm(dst[start:][:size], src[start:][:size], nil, nil, epsilon)
		span := size * groups / params
		for at := start; at < start+size; at += span {
			kernels.Affine(dst[at:][:span], dst[at:][:span], scale[at/span%params], bias[at/span%params])
		}
	}
	return nil
}

func buildLpNormalization(s *Spec) (Kernel, error) {
	order := s.Int("p", 2)
	if order != 1 && order != 2 {
		return nil, fmt.Errorf("unsupported p %d", order)
	}
	norm, div := s.partAt(13, fmt.Sprint("ReduceL", order), ir.Ints("axes", s.Int("axis", -1))), s.part("Div")
	return fused(func(c *Call, p *steps) {
		norms := p.do(norm, c.In[0])
		if p.err != nil {
			return
		}
		lengths := tensor.Data[float32](norms)
		for i, length := range lengths {
			if length == 0 {
				lengths[i] = 1
			}
		}
		p.into(0, div, c.In[0], norms)
	}), nil
}

func buildMeanVarianceNormalization(s *Spec) (Kernel, error) {
	axes := s.Ints("axes")
	if axes == nil {
		axes = []int{0, 2, 3}
	}
	mean, epsilon := s.partAt(13, "ReduceMean", ir.Ints("axes", axes...)), tensor.Scalar[float32](1e-9)
	add, sub, mul, div, sqrt := s.part("Add"), s.part("Sub"), s.part("Mul"), s.part("Div"), s.part("Sqrt")
	return fused(func(c *Call, p *steps) {
		centered := p.do(sub, c.In[0], p.do(mean, c.In[0]))
		deviation := p.do(sqrt, p.do(mean, p.do(mul, centered, centered)))
		p.into(0, div, centered, p.do(add, deviation, epsilon))
	}), nil
}

func buildLRN(s *Spec) (Kernel, error) {
	size, alpha, beta, bias := s.positiveInt("size"), s.Float("alpha", 1e-4), s.Float("beta", 0.75), s.Float("bias", 1)
	return func(c *Call) error {
		x := c.In[0]
		if x.Rank() < 2 {
			return fmt.Errorf("the input %s has no channels", x)
		}
		batch, channels, plane := x.Around(1)
		src, dst := tensor.Data[float32](x), tensor.Data[float32](c.Output(0, tensor.Float32, x.Shape...))
		clear(dst)
		for at := range batch * channels {
			out, ch := dst[at*plane:][:plane], at%channels
			for k := max(ch-(size-1)/2, 0); k <= min(ch+size/2, channels-1); k++ {
				for i, v := range src[(at-ch+k)*plane:][:plane] {
					out[i] += v * v
				}
			}
			for i, v := range src[at*plane:][:plane] {
				out[i] = v * float32(math.Exp(-float64(beta)*math.Log(float64(bias+alpha/float32(size)*out[i]))))
			}
		}
		return nil
	}, nil
}
