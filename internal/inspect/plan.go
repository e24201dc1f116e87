package inspect

import (
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// Plan is what qtool will do to a float or prepared model.
type Plan struct {
	Backend  string         `json:"backend"`
	Layers   []PlannedLayer `json:"layers"`
	Warnings []string       `json:"warnings"`
}

// PlannedLayer is the decision on one group of nodes. The types are nil where they do not apply.
type PlannedLayer struct {
	Name        string        `json:"name"`
	Op          string        `json:"op"`
	Mode        plan.Mode     `json:"mode"`
	Activations *tensor.DType `json:"activations"`
	Weights     *tensor.DType `json:"weights"`
	Reason      string        `json:"reason"`
}

// PlanOf keeps the part of a plan that does not depend on how plans are stored.
func PlanOf(p *plan.Plan) *Plan {
	out := &Plan{Backend: p.Backend, Layers: make([]PlannedLayer, len(p.Layers)), Warnings: append([]string{}, p.Warnings...)}
	for i, l := range p.Layers {
		out.Layers[i] = PlannedLayer{Name: l.Name, Op: l.Op, Mode: l.Mode, Reason: l.Reason}
		if t := l.Activation.Format.Type; t != tensor.Undefined {
			out.Layers[i].Activations = &t
		}
		if w := l.Weight(); w != nil {
			out.Layers[i].Weights = &w.Scheme.Format.Type
		}
	}
	return out
}
