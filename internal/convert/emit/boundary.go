package emit

import (
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
)

// writeBoundary moves the model's inputs and outputs to the integer side of their Q/DQ pairs. They keep their names.
func (w *writer) writeBoundary() error {
	g := w.model.Graph
	inputs, outputs := slices.Clone(g.Inputs()), slices.Clone(g.Outputs())
	for port, end := range w.Plan.Boundary {
		q := w.Ports[port]
		named := func(v *ir.Value) bool { return v.Name == end.Name }
		list, i := inputs, slices.IndexFunc(inputs, named)
		isInput := i >= 0
		if !isInput {
			list, i = outputs, slices.IndexFunc(outputs, named)
		}
		if i < 0 || isInput && list[i].IsOutput() {
			w.written.Warnings = append(w.written.Warnings, fmt.Sprintf("%q stays float, because it is both an input and an output", end.Name))
			continue
		}
		w.dequantized(q, g)
		float, integers := list[i], q.integers
		if isInput {
			g.Remove(integers.Producer())
		}
		float.Name, integers.Name = w.names.Fresh(end.Name+"_float"), end.Name
		integers.Type, integers.Extra = ir.Type{Elem: q.Format.Type, Shape: float.Type.Shape}, float.Extra
		list[i] = integers
		w.written.Boundary = append(w.written.Boundary, plan.Port{Name: end.Name, Input: isInput, Type: q.Format.Type, Params: q.Params})
	}
	g.SetInputs(inputs...)
	g.SetOutputs(outputs...)
	return plan.StorePorts(w.model, slices.Concat(w.written.Boundary, w.writeCaches()))
}
