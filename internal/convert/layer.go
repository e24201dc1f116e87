package convert

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/text"
)

// layer is a layer of the plan, bound to the graph.
type layer struct {
	*plan.Layer
	root, last *ir.Node
	// inputs are the sites of Layer.Inputs, nil for a constant, and outputs those of the last node's outputs.
	inputs, outputs []*site
	rounded         *roundedWeight
}

func (l *layer) String() string { return l.root.String() }

func (c *converter) read(o plan.Operand) *ir.Value { return c.nodes[o.Node].Input(o.Index) }

// resolveLayers binds the plan to the graph, and leaves in float the layers that have no usable statistics.
func (c *converter) resolveLayers() error {
	c.summary.Layers = slices.Clone(c.plan.Layers)
	var unreached, unusable []string
	for i := range c.summary.Layers {
		l := &layer{Layer: &c.summary.Layers[i]}
		l.root, l.last = c.nodes[l.Root], c.nodes[l.Last()]
		switch {
		case l.Mode != plan.Static:
		case !c.reached(l):
			*l.Layer = l.Floated("calibration never reached it")
			unreached = append(unreached, l.Name)
		case !c.rangesUsable(l):
			*l.Layer = l.Floated("calibration saw no finite values there, or values as large as a mask's")
			unusable = append(unusable, l.Name)
		}
		c.layers = append(c.layers, l)
	}
	if len(unreached) > 0 {
		c.warnf("calibration never reached %s, left in float (%s); add samples that take that branch",
			text.Count(len(unreached), "layer"), text.Some(unreached, 3))
	}
	if len(unusable) > 0 {
		c.warnf("no range fits the values at %s, left in float (%s)", text.Count(len(unusable), "layer"), text.Some(unusable, 3))
	}
	return nil
}

func (c *converter) reached(l *layer) bool {
	return l.root.Graph() == c.model.Graph || c.stats.Tensor(l.last.Output(0).Name) != nil
}

// hugeValue is beyond any real activation, and short of the most negative float32 that masks are filled with.
const hugeValue = 1e30

func (c *converter) rangesUsable(l *layer) bool {
	var values []*ir.Value
	if l.Output.Required() {
		values = slices.Clone(l.last.Outputs())
	}
	for _, o := range l.Inputs {
		values = append(values, c.read(o))
	}
	return !slices.ContainsFunc(values, func(v *ir.Value) bool {
		if v == nil || c.stats == nil || c.stats.Tensor(v.Name) == nil {
			return false
		}
		seen := c.stats.Tensor(v.Name)
		lo, hi := seen.Extremes()
		return seen.Count == 0 && seen.NonFinite > 0 || max(-lo, hi) > hugeValue
	})
}

// layersIn returns the layers of one mode.
func (c *converter) layersIn(mode plan.Mode) []*layer {
	return slices.DeleteFunc(slices.Clone(c.layers), func(l *layer) bool { return l.Mode != mode })
}
