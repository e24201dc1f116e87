package place

import (
	"qtool/internal/algo/biascorr"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/plan"
)

// observed lists the values whose statistics convert will need, in graph order.
func observed(m *ir.Model, layers []*layer, ends []plan.Boundary) []observe.Target {
	targets := []observe.Target{}
	index := map[string]int{}
	// watch reports whether the value's channels are recorded along the axis asked for; the first reader sets it.
	watch := func(name string, channelAxis *int) bool {
		i, ok := index[name]
		if !ok {
			i, index[name] = len(targets), len(targets)
			targets = append(targets, observe.Target{Name: name})
		}
		if targets[i].ChannelAxis == nil {
			targets[i].ChannelAxis = channelAxis
		}
		return channelAxis == nil || *channelAxis == *targets[i].ChannelAxis
	}
	for _, l := range layers {
		if bias := l.planned.Bias(); bias != nil && l.planned.Mode == plan.Storage {
			input := ir.Use{Node: l.Root}
			bias.Correct = watch(input.Value().Name, correctionAxis(l, input))
		}
		if l.planned.Mode != plan.Static {
			continue
		}
		for _, use := range l.Inputs {
			if v := use.Value(); !v.IsConst() && !watch(v.Name, correctionAxis(l, use)) {
				l.planned.Bias().Correct = false
			}
		}
		// In a subgraph the output also shows whether the data reached the layer at all.
		sharesOneRange := l.planned.Output == plan.Shared && len(l.Inputs) == 1
		if l.planned.Output.Required() && !sharesOneRange || l.Root.Graph() != m.Graph {
			for _, v := range l.Last().Outputs() {
				if v != nil {
					watch(v.Name, nil)
				}
			}
		}
	}
	for _, end := range ends {
		watch(end.Name, nil)
	}
	return targets
}

// correctionAxis returns the axis of an input's channels when bias correction needs their means.
func correctionAxis(l *layer, use ir.Use) *int {
	if bias := l.planned.Bias(); bias == nil || !bias.Correct || use != (ir.Use{Node: l.Root}) {
		return nil
	}
	return new(biascorr.ChannelAxis(plan.LayoutOf(l.Weights[0])))
}
