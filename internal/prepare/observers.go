package prepare

import (
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/plan"
	"qtool/internal/qdq"
)

// observed lists the values whose statistics convert will need, in graph order.
func observed(m *ir.Model, units []*unit, ends []plan.Boundary) []observe.Target {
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
	for _, u := range units {
		if u.layer.Mode != plan.Static {
			continue
		}
		for _, use := range u.inputs {
			if v := read(use); !v.IsConst() && !watch(v.Name, correctionAxis(u, use)) {
				u.layer.Bias.Correct = false
			}
		}
		// In a subgraph the output also shows whether the data reached the layer at all.
		sharesOneRange := u.layer.Output == plan.Shared && len(u.inputs) == 1
		if u.layer.Output.Required() && !sharesOneRange || u.root.Graph() != m.Graph {
			for _, v := range u.last().Outputs() {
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
func correctionAxis(u *unit, use ir.Use) *int {
	if u.layer.Bias == nil || !u.layer.Bias.Correct || use != (ir.Use{Node: u.root}) {
		return nil
	}
	return new(plan.LayoutOf(u.root, qdq.Stored(read(*u.weight)).Shape).InputAxis)
}
