package ops

import (
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// NewestOpset is the last version of the default domain whose rules the operators follow.
const NewestOpset = 27

// part builds a standard operator to serve as one step of a fused one.
func (s *Spec) part(op string, attrs ...ir.Attr) Kernel { return s.partAt(NewestOpset, op, attrs...) }

func (s *Spec) partAt(opset int, op string, attrs ...ir.Attr) Kernel {
	kernel, err := Build(ir.NewNode("", op, nil, []*ir.Value{{}}, attrs...), opset)
	if err != nil {
		s.err = err
	}
	return kernel
}

// handOn returns those of the named attributes that the node carries, for a part to read.
func (s *Spec) handOn(names ...string) []ir.Attr {
	s.Ignore(names...)
	return slices.DeleteFunc(slices.Clone(s.Node.Attrs), func(a ir.Attr) bool { return !slices.Contains(names, a.Name) })
}

// refuseInputs fails the build if the node has any of these inputs, which start at position first.
func (s *Spec) refuseInputs(first int, names ...string) {
	for i, name := range names {
		if s.Node.Input(first+i) != nil {
			s.err = fmt.Errorf("unsupported input %s", name)
		}
	}
}

// refuseOutputs fails the build if anything reads these outputs, which start at position first.
func (s *Spec) refuseOutputs(first int, names ...string) {
	for i, name := range names {
		if v := s.Node.Output(first + i); v != nil && !v.Unused() {
			s.err = fmt.Errorf("unsupported output %s", name)
		}
	}
}

// steps runs the parts of a fused operator. After an error it does nothing more, and its results are nil.
type steps struct {
	call *Call
	err  error
}

// fused makes a kernel from a function that runs parts.
func fused(run func(c *Call, p *steps)) Kernel {
	return func(c *Call) error {
		p := steps{call: c}
		run(c, &p)
		return p.err
	}
}

// do returns the first output of a part, which lives until the fused kernel returns.
func (p *steps) do(part Kernel, inputs ...*tensor.Tensor) *tensor.Tensor {
	return p.into(-1, part, inputs...)
}

// into makes the first output of a part the fused operator's output i.
func (p *steps) into(i int, part Kernel, inputs ...*tensor.Tensor) *tensor.Tensor {
	if p.err != nil {
		return nil
	}
	c := Call{In: inputs, Out: make([]*tensor.Tensor, 1), Memory: partMemory{p.call, inputs, i}, Threads: p.call.Threads}
	if p.err = part(&c); p.err != nil {
		return nil
	}
	return c.Out[0]
}

// partMemory lends a part the memory of the call that it belongs to.
type partMemory struct {
	call   *Call
	inputs []*tensor.Tensor
	// target is the call's output that the part's first output becomes, or negative for scratch.
	target int
}

func (m partMemory) Output(i int, t tensor.DType, shape []int) *tensor.Tensor {
	if i == 0 && m.target >= 0 {
		return m.call.Output(m.target, t, shape...)
	}
	return m.call.scratchTensor(t, shape...)
}

func (m partMemory) View(i, src int, shape []int) *tensor.Tensor {
	out := m.Output(i, m.inputs[src].Type, shape)
	copy(out.Bytes, m.inputs[src].Bytes)
	return out
}

func (m partMemory) Scratch(bytes int) []byte { return m.call.Memory.Scratch(bytes) }

// scratchTensor returns a tensor of arbitrary content that lives until the kernel returns.
func (c *Call) scratchTensor(t tensor.DType, shape ...int) *tensor.Tensor {
	return &tensor.Tensor{Type: t, Shape: c.dims(shape, 0), Bytes: c.Memory.Scratch(CheckedBytes(t.Size(), shape...))}
}
