package learn

import (
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// saved is the state of one parameter at some time, ready to be put in the prepared model.
type saved func(*store)

// store is the prepared model as it takes what was learned.
type store struct {
	graph  *ir.Graph
	plan   *plan.Plan
	names  *ir.Names
	values map[string]*ir.Value
}

func newStore(m *ir.Model, p *plan.Plan) *store {
	return &store{graph: m.Graph, plan: p, names: ir.NewNames(m), values: m.ValuesByName()}
}

// addLayer stores a layer's weight, and its bias unless that is nil. GPTQ's codes for the weight give way.
func (s *store) addLayer(l *plan.Layer, weight *rounding.Blocks, bias *tensor.Tensor) {
	o := l.Weight()
	var old plan.Rounded
	if o.Rounded != nil {
		old = *o.Rounded
	}
	put := func(old, role string, t *tensor.Tensor) string {
		if old == "" {
			return s.graph.AddInitializer(s.names.Value(o.Node+"_learned_"+role), t).Name
		}
		s.values[old].Const = t
		return old
	}
	o.Rounding, o.Rounded = plan.Learned, &plan.Rounded{
		Codes: put(old.Codes, "codes", weight.Codes), Scales: put(old.Scales, "scales", weight.Scales), Zeros: put(old.Zeros, "zero_points", weight.Zeros),
	}
	if bias != nil {
		l.Bias().Learned = put("", "bias", bias)
	}
}
