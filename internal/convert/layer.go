package convert

import (
	"slices"

	"qtool/internal/convert/emit"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/text"
)

// bindLayers binds the plan to the graph, and leaves in float the layers that have no usable statistics.
func (e *encoder) bindLayers() {
	nodes := e.model.NodesByName()
	var unreached, unusable []string
	for _, planned := range e.Plan.Layers {
		l := bind(planned, nodes)
		switch {
		case l.Mode != plan.Static:
		case !e.reached(l):
			l = bind(e.withoutActivations(l, "calibration never reached it"), nodes)
			unreached = append(unreached, l.Name)
		case !e.rangesUsable(l):
			l = bind(e.withoutActivations(l, "calibration saw no finite values there, or values as large as a mask's"), nodes)
			unusable = append(unusable, l.Name)
		}
		e.Layers = append(e.Layers, l)
	}
	if len(unreached) > 0 {
		e.warnf("calibration never reached %s, left in float (%s); add samples that take that branch",
			text.Count(len(unreached), "layer"), text.Some(unreached, 3))
	}
	if len(unusable) > 0 {
		e.warnf("no range fits the values at %s, left in float (%s)", text.Count(len(unusable), "layer"), text.Some(unusable, 3))
	}
}

// withoutActivations returns a layer that computes in float. It keeps 8-bit weights where the target can expand them.
func (e *encoder) withoutActivations(l *emit.Layer, reason string) plan.Layer {
	floated := l.Floated(reason)
	unfit := func(o *emit.Operand) bool {
		return o.AtLoad || o.Scheme.Format.Type.Bits() != 8 || o.Scheme.Format.IsFloat() || !o.Use.Value().IsConst()
	}
	if e.Plan.Storage && len(l.Weights) > 0 && !slices.ContainsFunc(l.Weights, unfit) {
		floated.Mode = plan.Storage
		for _, o := range l.Weights {
			floated.Operands = append(floated.Operands, *o.Operand)
		}
	}
	return floated
}

func bind(planned plan.Layer, nodes map[string]*ir.Node) *emit.Layer {
	l := &emit.Layer{Layer: &planned, RootNode: nodes[planned.Root], LastNode: nodes[planned.Last()]}
	for i := range planned.Operands {
		o := &emit.Operand{Operand: &planned.Operands[i], Use: planned.Operands[i].Use(nodes)}
		switch o.Role {
		case plan.WeightRole:
			l.Weights = append(l.Weights, o)
		case plan.BiasRole:
			l.Bias = o
		default:
			l.Inputs = append(l.Inputs, o)
		}
	}
	return l
}

func (e *encoder) reached(l *emit.Layer) bool {
	return l.RootNode.Graph() == e.model.Graph || e.stats.Tensor(l.LastNode.Output(0).Name) != nil
}

// hugeValue is beyond any real activation, and short of the most negative float32 that masks are filled with.
const hugeValue = 1e30

func (e *encoder) rangesUsable(l *emit.Layer) bool {
	var values []*ir.Value
	if l.Output.Required() {
		values = slices.Clone(l.LastNode.Outputs())
	}
	for _, o := range l.Inputs {
		values = append(values, o.Use.Value())
	}
	return !slices.ContainsFunc(values, func(v *ir.Value) bool {
		if v == nil || e.stats == nil || e.stats.Tensor(v.Name) == nil {
			return false
		}
		seen := e.stats.Tensor(v.Name)
		lo, hi := seen.Extremes()
		return seen.Count == 0 && seen.NonFinite > 0 || max(-lo, hi) > hugeValue
	})
}
