package ops

import (
	"slices"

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

// scratchMemory keeps the outputs of an inner call in the scratch of the call around it.
type scratchMemory struct {
	heap
	outer *Call
}

func (m scratchMemory) Output(_ int, t tensor.DType, shape []int) *tensor.Tensor {
	return &tensor.Tensor{Type: t, Shape: m.outer.dims(shape, 0), Bytes: m.Scratch(tensor.Count(shape) * t.Size())}
}

func (m scratchMemory) Scratch(bytes int) []byte { return m.outer.Memory.Scratch(bytes) }

func runWidened(c *Call, kernel Kernel) error {
	inputs, outputs := slices.Clone(c.In), make([]*tensor.Tensor, len(c.Out))
	memory := scratchMemory{heap{inputs}, c}
	for i, in := range c.In {
		if needsWidening(in) {
			inputs[i] = memory.Output(i, tensor.Float32, in.Shape)
			tensor.CastInto(inputs[i], in)
		}
	}
	if err := kernel(&Call{In: inputs, Out: outputs, Memory: memory, Threads: c.Threads}); err != nil {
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
