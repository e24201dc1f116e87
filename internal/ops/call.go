package ops

import (
	"slices"

	"qtool/internal/tensor"
)

// Memory supplies a call's buffers. The contents of what it returns are arbitrary.
type Memory interface {
	// Output returns storage for output i, which lives until its last reader has run.
	Output(i int, t tensor.DType, shape []int) *tensor.Tensor
	// View returns output i as input src under another shape, without a copy.
	View(i, src int, shape []int) *tensor.Tensor
	// Scratch returns storage that lives until the kernel returns.
	Scratch(bytes int) []byte
}

// Call is one run of a kernel. Inputs are read-only, and nil where left out. A kernel makes each output
// with Output or View, or sets it to a tensor that nothing will overwrite, and may make outputs that the
// node does not ask for.
type Call struct {
	In, Out []*tensor.Tensor
	Memory  Memory
	// Threads is how many cores the kernel may use; it is above 1 only when samples are fewer than cores.
	Threads int
	// Spent is the set of inputs, one bit each, whose storage nothing reads after this call. A kernel may
	// write to a View of one.
	Spent uint64

	// shape carries a shape to Memory, so that the kernel's own stays on its stack.
	shape []int
}

// Input returns input i, or nil when it is left out.
func (c *Call) Input(i int) *tensor.Tensor {
	if i >= len(c.In) {
		return nil
	}
	return c.In[i]
}

// Output makes output i. Its contents are arbitrary, so the kernel writes every element.
func (c *Call) Output(i int, t tensor.DType, shape ...int) *tensor.Tensor {
	if t.Size() == 0 {
		panic(unsupportedType(t))
	}
	CheckedBytes(t.Size(), shape...)
	c.shape = append(c.shape[:0], shape...)
	return c.set(i, c.Memory.Output(i, t, c.shape))
}

// View makes output i an alias of input src with another shape.
func (c *Call) View(i, src int, shape ...int) *tensor.Tensor {
	CheckedBytes(0, shape...)
	c.shape = append(c.shape[:0], shape...)
	return c.set(i, c.Memory.View(i, src, c.shape))
}

// outputInPlace makes output 0 for a kernel that reads each element of its first few inputs before it writes
// the same element of the output. Where it can, it takes over the storage of one of those.
func (c *Call) outputInPlace(inputs int, t tensor.DType, shape []int) *tensor.Tensor {
	for i, in := range c.In[:inputs] {
		if c.Spent>>i&1 != 0 && in.Type == t && slices.Equal(in.Shape, shape) {
			return c.View(0, i, shape...)
		}
	}
	return c.Output(0, t, shape...)
}

func (c *Call) set(i int, t *tensor.Tensor) *tensor.Tensor {
	if i < len(c.Out) {
		c.Out[i] = t
	}
	return t
}

// Scratch returns n elements of arbitrary content that live until the kernel returns.
func Scratch[T tensor.Element](c *Call, n int) []T {
	return tensor.Reinterpret[T](c.Memory.Scratch(CheckedBytes(tensor.TypeOf[T]().Size(), n)))
}

// Apply runs a kernel on ordinary garbage-collected memory, and returns its first n outputs.
func Apply(k Kernel, n int, inputs ...*tensor.Tensor) ([]*tensor.Tensor, error) {
	c := &Call{In: inputs, Out: make([]*tensor.Tensor, n), Memory: heap{inputs}, Threads: 1}
	return c.Out, k(c)
}

type heap struct{ inputs []*tensor.Tensor }

func (heap) Output(_ int, t tensor.DType, shape []int) *tensor.Tensor { return tensor.New(t, shape...) }

func (h heap) View(_, src int, shape []int) *tensor.Tensor {
	view := *h.inputs[src]
	view.Shape = slices.Clone(shape)
	return &view
}

func (heap) Scratch(bytes int) []byte { return make([]byte, bytes) }
