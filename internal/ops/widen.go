package ops

import (
	"qtool/internal/tensor"
)

// inFloat32 lets a kernel written for float32 serve the other float types: it casts float inputs to
// float32, and float32 outputs to the type of input 0.
func inFloat32(build Builder) Builder {
	return func(s *Spec) (Kernel, error) {
		kernel, err := build(s)
		if err != nil {
			return nil, err
		}
		return func(c *Call) error {
			if t := c.In[0].Type; !t.IsFloat() || !tensor.Castable(t) {
				return unsupportedType(t)
			}
			for _, in := range c.In {
				if needsWidening(in) {
					return runWidened(c, kernel)
				}
			}
			return kernel(c)
		}, nil
	}
}

func needsWidening(t *tensor.Tensor) bool {
	return t != nil && t.Type.IsFloat() && t.Type != tensor.Float32 && tensor.Castable(t.Type)
}

func runWidened(c *Call, kernel Kernel) error {
	inputs := make([]*tensor.Tensor, len(c.In))
	for i, in := range c.In {
		if inputs[i] = in; needsWidening(in) {
			inputs[i] = tensor.Cast(in, tensor.Float32)
		}
	}
	outputs, err := Apply(kernel, len(c.Out), inputs...)
	if err != nil {
		return err
	}
	for i, out := range outputs {
		if out == nil {
			continue
		}
		t := out.Type
		if t == tensor.Float32 {
			t = c.In[0].Type
		}
		tensor.CastInto(c.Output(i, t, out.Shape...), out)
	}
	return nil
}
