package engine

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Supply returns what stands for one of Options.Supplied, each time that the run comes to it. The tensor must stay
// as it is until the same value is asked for again, or the run ends.
type Supply func(index int) (*tensor.Tensor, error)

// SupplyStorage returns a float32 tensor for the running Supply to fill and return. It is freed after its last reader.
func (w *Worker) SupplyStorage(shape []int) *tensor.Tensor {
	return w.allocate(w.current.out[0], tensor.Float32, shape)
}

// supply returns the value that the readers of v get in its place.
func (l *lowering) supply(dst *ir.Graph, v *ir.Value, index int) *ir.Value {
	n := dst.Append(ir.NewNode(v.Name, "the supplier of", nil, []*ir.Value{{Name: v.Name, Type: v.Type}}))
	l.supplies[n] = index
	l.actions[n] = func(w *Worker, s *step) error {
		w.release(s.out[0])
		t, err := w.Supply(index)
		if out := &w.slots[s.out[0]]; err == nil && t != &out.Tensor {
			out.borrow(t)
		}
		return err
	}
	return n.Output(0)
}

// Supplied lists the indices in Options.Supplied that a run can ask for. Nothing depends on the others.
func (p *Plan) Supplied() []int { return p.supplied }

func (p *program) supplied() (indices []int) {
	for n, index := range p.supplies {
		if n.Graph() != nil {
			indices = append(indices, index)
		}
	}
	slices.Sort(indices)
	return indices
}
