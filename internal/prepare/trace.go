package prepare

import (
	"qtool/internal/collect"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/recipe"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// tracedSamples is how many samples prepare runs. It wants types and rough magnitudes, not ranges.
const tracedSamples = 16

func (p *preparer) trace(targets []observe.Target) (*observe.Stats, error) {
	if len(targets) == 0 || p.Data == nil {
		return &observe.Stats{}, nil
	}
	return collect.Statistics(p.ctx, p.Model, targets, p.Data.Spread(tracedSamples), collect.Options{Jobs: p.Jobs})
}

// balance evens out channel ranges, by their extremes on a few samples or else by the weights alone.
func (p *preparer) balance() error {
	equalize, smooth := recipe.On(p.Recipe.Steps.Equalize), recipe.On(p.Recipe.Steps.Smooth)
	p.findGrains()
	if p.Data == nil && equalize {
		return rewrite.Equalize(p.Context, nil)
	}
	var probes []rewrite.Probe
	if equalize {
		probes = rewrite.EqualizeProbes(p.Context)
	}
	if smooth {
		probes = append(probes, rewrite.SmoothProbes(p.Context)...)
	}
	extremes, err := p.measure(probes)
	if err == nil && equalize {
		err = rewrite.Equalize(p.Context, extremes)
	}
	if err == nil && smooth {
		err = rewrite.Smooth(p.Context, extremes, rewrite.SmoothOptions{Override: p.smoothing})
	}
	return err
}

// findGrains makes a first plan, to learn the types that the layers will get. What is wrong with it, Plan will say.
func (p *preparer) findGrains() {
	infer.Types(p.Model)
	first, err := Place(p.Model, p.Backend, p.Recipe.ForRewrites())
	if err != nil {
		return
	}
	nodes := p.Model.NodesByName()
	p.Grains = map[*ir.Node]rewrite.Grain{}
	for _, l := range first.Layers {
		switch {
		case l.Weight == nil:
		case !l.Weight.PerChannel && l.Weight.Format.Type.Bits() <= 8:
			p.Grains[nodes[l.Root]] = rewrite.ByTensor
		case l.Activation.Format.Type.Bits() > 8:
			p.Grains[nodes[l.Root]] = rewrite.Wide
		}
	}
}

func (p *preparer) measure(probes []rewrite.Probe) (rewrite.Extremes, error) {
	var targets []observe.Target
	listed := map[*ir.Value]bool{}
	for _, probe := range probes {
		if !listed[probe.Value] {
			listed[probe.Value] = true
			targets = append(targets, observe.Target{Name: probe.Value.Name, ChannelAxis: &probe.Axis})
		}
	}
	stats, err := p.trace(targets)
	return func(name string) (lo, hi []float32) {
		if seen := stats.Tensor(name); seen != nil {
			return seen.ChannelExtremes()
		}
		return nil, nil
	}, err
}

// smoothing returns the strength that the recipe sets for a layer, where 0 means to leave it alone.
func (p *preparer) smoothing(layer *ir.Node) (strength float64, ok bool) {
	switch chosen := p.selector.Choose(layer).Smoothing; {
	case chosen == nil:
		return 0, false
	case *chosen == 0:
		return -1, true
	default:
		return *chosen, true
	}
}

// findTypes infers element types, and takes from a run those that inference could not find.
func (p *preparer) findTypes() error {
	infer.Types(p.Model)
	var targets []observe.Target
	for v := range p.Model.Values() {
		if v.Type.Elem == tensor.Undefined && v.Type.Opaque == nil && !v.Unused() {
			targets = append(targets, observe.Target{Name: v.Name})
		}
	}
	stats, err := p.trace(targets)
	if err != nil {
		return err
	}
	for v := range p.Model.Values() {
		if seen := stats.Tensor(v.Name); seen != nil && seen.Type > tensor.Undefined {
			v.Type.Elem, v.Type.Inferred = seen.Type, true
		}
	}
	return nil
}
