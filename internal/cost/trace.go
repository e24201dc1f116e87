package cost

import (
	"context"
	"errors"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// tracedSamples is few because only ratios of times are used, and those change little with a sample's size.
const tracedSamples = 2

// Shapes holds what runs of a model showed of its values. It goes by their names, so it also serves a clone.
type Shapes struct {
	values  map[string]*sightings
	samples int
}

type sightings struct {
	count int
	// sums adds up the sizes of each axis.
	sums []int
}

// Trace runs m on a few of the samples, and notes each value's shape and how often it is computed.
func Trace(ctx context.Context, m *ir.Model, data *dataset.Set, jobs int) (*Shapes, error) {
	if data == nil {
		return nil, errors.New("run time cannot be estimated without samples")
	}
	taps := slices.DeleteFunc(slices.Collect(m.Values()), func(v *ir.Value) bool { return v.IsConst() })
	compiled, err := engine.Compile(m, engine.Options{Taps: taps, Stream: true, Threads: data.Spread(1).Threads(jobs)})
	if err != nil {
		return nil, err
	}
	s := &Shapes{values: map[string]*sightings{}}
	worker := compiled.NewWorker()
	run := func(_ int, feed []*tensor.Tensor) error {
		s.samples++
		_, err := worker.RunContext(ctx, feed, func(i int, t *tensor.Tensor) { s.note(taps[i].Name, t) })
		return err
	}
	err = data.Typical(tracedSamples).Each(ctx, 1, nil, func() func(int, []*tensor.Tensor) error { return run })
	if err != nil {
		return nil, err
	}
	return s, nil
}

// TraceBoth traces a float model and the one that was planned from it. One run serves both unless planning has taken
// values away.
func TraceBoth(ctx context.Context, float, planned *ir.Model, data *dataset.Set, jobs int) (ofFloat, ofPlanned *Shapes, err error) {
	if ofPlanned, err = Trace(ctx, planned, data, jobs); err != nil {
		return nil, nil, err
	}
	kept := planned.ValuesByName()
	for v := range float.Values() {
		if same := kept[v.Name]; !v.IsConst() && (same == nil || same.IsConst()) {
			ofFloat, err = Trace(ctx, float, data, jobs)
			return ofFloat, ofPlanned, err
		}
	}
	return ofPlanned, ofPlanned, nil
}

func (s *Shapes) note(name string, t *tensor.Tensor) {
	if t == nil {
		return
	}
	seen := s.values[name]
	if seen == nil {
		seen = &sightings{sums: make([]int, len(t.Shape))}
		s.values[name] = seen
	}
	seen.count++
	for axis := range min(len(seen.sums), len(t.Shape)) {
		seen.sums[axis] += t.Shape[axis]
	}
}

// Of returns v's mean shape, rounded. It is nil for a value that no run computed.
func (s *Shapes) Of(v *ir.Value) []int {
	if v.IsConst() {
		return v.Const.Shape
	}
	if s.Runs(v) == 0 {
		return nil
	}
	seen := s.values[v.Name]
	shape := make([]int, len(seen.sums))
	for axis, sum := range seen.sums {
		shape[axis] = (sum + seen.count/2) / seen.count
	}
	return shape
}

// Runs returns how often v is computed for one sample: more than once in a loop, and perhaps never in a branch.
func (s *Shapes) Runs(v *ir.Value) float64 {
	if v == nil || s.values[v.Name] == nil {
		return 0
	}
	return float64(s.values[v.Name].count) / float64(s.samples)
}

func (s *Shapes) elements(v *ir.Value) int {
	if !v.IsConst() && s.Runs(v) == 0 {
		return 0
	}
	return tensor.Count(s.Of(v))
}
