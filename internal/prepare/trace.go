package prepare

import (
	"slices"

	"qtool/internal/algo/balance"
	"qtool/internal/algo/equalize"
	"qtool/internal/algo/smooth"
	"qtool/internal/collect"
	"qtool/internal/dataset"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/prepare/place"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

// TracedSamples is how many samples prepare runs. It wants types and rough magnitudes, not ranges.
const TracedSamples = 16

func (p *preparer) trace(targets []observe.Target, data *dataset.Set) (*observe.Stats, error) {
	if len(targets) == 0 {
		return &observe.Stats{}, nil
	}
	return collect.Statistics(p.ctx, p.Model, targets, data, collect.Options{Jobs: p.Jobs, Runner: p.Runner})
}

// traceHalves observes every other sample apart from the rest, so that what is fitted to one half can be judged on the other.
func (p *preparer) traceHalves(targets []observe.Target) (halves balance.Parts, err error) {
	all := p.Data.Spread(TracedSamples)
	first := all.Spread(max(all.Len()/2, 1))
	for _, half := range []*dataset.Set{first, all.Without(first)} {
		if half.Len() == 0 {
			continue
		}
		stats, err := p.trace(targets, half)
		if err != nil {
			return nil, err
		}
		halves = append(halves, stats)
	}
	return halves, nil
}

// balance evens out channel ranges, by their extremes on a few samples or else by the weights alone.
func (p *preparer) balance() error {
	equalizes, smooths := recipe.On(p.Recipe.Steps.Equalize), recipe.On(p.Recipe.Steps.Smooth)
	schemes := p.schemes()
	if p.Data == nil {
		if equalizes {
			equalize.Apply(p.Context, schemes, nil)
		}
		return nil
	}
	var targets []observe.Target
	if equalizes {
		targets = equalize.Targets(p.Context)
	}
	if smooths {
		targets = append(targets, smooth.Targets(p.Context, schemes)...)
	}
	stats, err := p.traceHalves(firstOfEach(targets))
	if err != nil {
		return err
	}
	if equalizes {
		equalize.Apply(p.Context, schemes, stats)
	}
	if smooths {
		smooth.Apply(p.Context, schemes, stats, func(n *ir.Node) *float64 { return p.selector.Choose(n).Smoothing })
	}
	return nil
}

// firstOfEach drops the targets whose value is listed already.
func firstOfEach(targets []observe.Target) []observe.Target {
	listed := map[string]bool{}
	return slices.DeleteFunc(targets, func(t observe.Target) bool {
		again := listed[t.Name]
		listed[t.Name] = true
		return again
	})
}

// schemes makes a first plan, to learn how the layers will be quantized. What is wrong with it, Plan will say.
func (p *preparer) schemes() balance.Schemes {
	infer.Types(p.Model)
	first, err := place.Plan(p.Model, p.Backend, p.Recipe)
	if err != nil {
		return nil
	}
	nodes, schemes := p.Model.NodesByName(), balance.Schemes{}
	for _, l := range first.Layers {
		if w := l.Weight(); w != nil {
			schemes[nodes[l.Root]] = balance.Scheme{Activation: l.Activation.Format, Weight: w.Scheme}
		}
	}
	return schemes
}

// findTypes infers element types, and takes from a run those that inference could not find.
func (p *preparer) findTypes() error {
	infer.Types(p.Model)
	if typeByWeights(p.Model) {
		infer.Types(p.Model)
	}
	if p.Data == nil {
		return nil
	}
	var targets []observe.Target
	for v := range p.Model.Values() {
		if v.Type.Elem == tensor.Undefined && v.Type.Opaque == nil && !v.Unused() {
			targets = append(targets, observe.Target{Name: v.Name})
		}
	}
	stats, err := p.trace(targets, p.Data.Spread(TracedSamples))
	if err != nil {
		return err
	}
	for v := range p.Model.Values() {
		if seen := stats.Tensor(v.Name); seen != nil && seen.Type > tensor.Undefined {
			// It counts as declared, or the next inference would forget it.
			v.Type.Elem, v.Type.Inferred = seen.Type, false
		}
	}
	return nil
}

// typeByWeights gives an operand of unknown type, such as a foreign operator's result, that of the constant which the
// standard says it must match. It reports whether there was any.
func typeByWeights(m *ir.Model) (found bool) {
	for n := range m.Nodes() {
		if !n.Is("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN", "Add", "Sub", "Mul", "Div") {
			continue
		}
		for i := range 2 {
			v, other := n.Input(i), n.Input(1-i)
			if v != nil && v.Type.Elem == tensor.Undefined && v.Type.Opaque == nil && other.IsConst() {
				v.Type, found = ir.Type{Elem: other.Const.Type}, true
			}
		}
	}
	return found
}
