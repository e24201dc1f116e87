package prepare

import (
	"qtool/internal/calibrate"
	"qtool/internal/observe"
	"qtool/internal/tensor"
)

// tracedSamples is how many samples prepare runs. It wants types and rough magnitudes, not ranges.
const tracedSamples = 16

func (p *preparer) trace(targets []observe.Target) (*observe.Stats, error) {
	if len(targets) == 0 {
		return &observe.Stats{}, nil
	}
	return calibrate.Run(p.ctx, p.Model, targets, p.Data.Spread(tracedSamples), calibrate.Options{Jobs: p.Jobs})
}

// traceTypes takes from a run the element types that inference could not find.
func (p *preparer) traceTypes() error {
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
