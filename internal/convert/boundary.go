package convert

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
)

// writeBoundary moves the model's inputs and outputs to the integer side of their Q/DQ pairs. They keep their names.
func (c *converter) writeBoundary() error {
	g := c.model.Graph
	inputs, outputs := slices.Clone(g.Inputs()), slices.Clone(g.Outputs())
	for _, end := range c.plan.Boundary {
		s := c.sites.all[slices.IndexFunc(c.sites.all, func(s *site) bool {
			return s.name == end.Name && s.Format.Type == end.Activation.Format.Type
		})]
		named := func(v *ir.Value) bool { return v.Name == end.Name }
		list, i := inputs, slices.IndexFunc(inputs, named)
		isInput := i >= 0
		if !isInput {
			list, i = outputs, slices.IndexFunc(outputs, named)
		}
		if i < 0 || isInput && list[i].IsOutput() {
			c.warnf("%q stays float, because it is both an input and an output", end.Name)
			continue
		}
		c.dequantized(s, g)
		float, integers := list[i], s.integers
		if isInput {
			g.Remove(integers.Producer())
		}
		float.Name, integers.Name = c.names.Fresh(end.Name+"_float"), end.Name
		integers.Type, integers.Extra = ir.Type{Elem: s.Format.Type, Shape: float.Type.Shape}, float.Extra
		list[i] = integers
		c.summary.Boundary = append(c.summary.Boundary, plan.Port{Name: end.Name, Input: isInput, Type: s.Format.Type, Params: s.params})
	}
	g.SetInputs(inputs...)
	g.SetOutputs(outputs...)
	return plan.StorePorts(c.model, c.summary.Boundary)
}
