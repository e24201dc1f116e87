package choose

import (
	"slices"

	"qtool/internal/convert/emit"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/prepare/place"
	"qtool/internal/qdq"
	"qtool/internal/recipe"
)

// lift is a rule's settings that take a layer to a more accurate way of running.
type lift struct {
	name     string
	settings recipe.Settings
}

var eightBits = recipe.WeightChoice{IntegerChoice: recipe.IntegerChoice{Bits: 8}}

// lifts are in the order in which they win a tie. What the backend cannot run of them drops out for each layer.
var lifts = []lift{
	{"16 bits", recipe.Settings{Activations: recipe.IntegerChoice{Bits: 16}}},
	{"8-bit weights", recipe.Settings{Weights: eightBits}},
	{"dynamic", recipe.Settings{Mode: plan.Dynamic}},
	{"storage", recipe.Settings{Mode: plan.Storage, Weights: eightBits}},
	{"weight-only", recipe.Settings{Mode: plan.WeightOnly, Weights: eightBits}},
	{"float", recipe.Settings{Float: new(true)}},
}

// leanBlocks take 8.5 bits a weight where a backend's own take 9.25. A decoder may want them in every layer, and its
// file is then still near a quarter of its size.
var leanBlocks = recipe.WeightChoice{IntegerChoice: recipe.IntegerChoice{Bits: 8, Symmetric: new(true)}, BlockSize: 64}

// option is one way of running a node.
type option struct {
	lift lift
	// layers holds the plan of each of the node's layers.
	layers     []*plan.Layer
	time, size float64
	errors     []weighted
}

// weighted is a source of error whose noise counts by a factor.
type weighted struct {
	*source
	factor float64
}

func (o *option) isIn(mode plan.Mode) bool {
	return slices.ContainsFunc(o.layers, func(l *plan.Layer) bool { return l.Mode == mode })
}

func (o *option) noise() (sum float64) {
	for _, e := range o.errors {
		sum += e.factor * e.noise
	}
	return sum
}

// listOptions learns what each lift makes of each layer by planning the whole model with it.
func (s *Space) listOptions() {
	selector := s.Recipe.Selector()
	var free []*node
	for _, n := range s.nodes {
		planned := &option{}
		for _, l := range n.layers {
			planned.layers = append(planned.layers, l.Layer)
		}
		n.options = []*option{planned}
		if !slices.ContainsFunc(n.layers, func(l *emit.Layer) bool { return s.isPinned(selector, l) }) {
			free = append(free, n)
		}
	}
	if s.Fixed || len(free) == 0 {
		return
	}
	for _, lift := range lifts {
		if s.Task != Alone && lift.settings.Mode == plan.WeightOnly {
			lift.settings.Weights = leanBlocks
		}
		byRoot := s.planWith(lift)
		for _, n := range free {
			if o := n.optionOf(lift, byRoot); o != nil {
				n.options = append(n.options, o)
			}
		}
	}
}

// isPinned reports whether the user's rules or the model's own quantization have settled how a layer runs.
func (s *Space) isPinned(selector *recipe.Selector, l *emit.Layer) bool {
	trained := func(o *emit.Operand) bool { return qdq.Dequantizer(o.Use.Value()) != nil }
	members := make([]*ir.Node, len(l.Nodes))
	for i, name := range l.Nodes {
		members[i] = s.nodesByName[name]
	}
	return selector.Choose(l.RootNode, members...).Pinned || slices.ContainsFunc(slices.Concat(l.Inputs, l.Weights), trained)
}

// planWith returns the layers by their roots, or nothing if the backend cannot run the lift anywhere.
func (s *Space) planWith(l lift) map[string]*plan.Layer {
	if l.settings.Activations.Bits > 8 && !s.Backend.ComputesWide() {
		return nil
	}
	everywhere := *s.Recipe
	everywhere.Rules = append(slices.Clip(s.Recipe.Rules), recipe.Rule{Pattern: "*", Settings: l.settings})
	p, err := place.Plan(s.Model, s.Backend, &everywhere)
	if err != nil {
		return nil
	}
	byRoot := map[string]*plan.Layer{}
	for i := range p.Layers {
		byRoot[p.Layers[i].Root] = &p.Layers[i]
	}
	return byRoot
}

// optionOf returns nil if the lift does not do for the node what its name says.
func (n *node) optionOf(lift lift, byRoot map[string]*plan.Layer) *option {
	o, takes := &option{lift: lift}, lift.settings.Float != nil
	for _, l := range n.layers {
		lifted := byRoot[l.Root]
		if lifted == nil || lifted.Mode == plan.Static && lifted.Activation.Format == l.Activation.Format {
			return nil
		}
		if lifted.Mode == plan.Float && len(l.Weights) > 0 && lift.settings.Float == nil {
			return nil
		}
		// A layer that the lift's mode cannot take falls back to storage, which is a lift of its own.
		if lifted.Mode == plan.Storage && l.Mode != plan.Storage && lift.settings.Mode != plan.Storage {
			return nil
		}
		takes = takes || isLifted(l.Layer, lifted)
		o.layers = append(o.layers, lifted)
	}
	if !takes {
		return nil
	}
	return o
}

// isLifted reports whether a quantized layer has more bits after than before, or another mode for its activations.
func isLifted(before, after *plan.Layer) bool {
	if after.Mode == plan.Float {
		return false
	}
	otherMode := before.Mode.QuantizesActivations() && after.Mode != before.Mode
	return otherMode || weightBits(after) > weightBits(before) || after.Activation.Format.Type.Bits() > before.Activation.Format.Type.Bits()
}

func weightBits(l *plan.Layer) int {
	if w := l.Weight(); w != nil {
		return w.Scheme.Format.Type.Bits()
	}
	return 0
}
