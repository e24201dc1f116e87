package cost

import (
	"context"
	"errors"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/infer"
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

// Trace notes each value's shape on a few of the samples, and how often it is computed. It runs m only if those
// depend on more than the shapes of the feeds.
func Trace(ctx context.Context, m *ir.Model, data *dataset.Set, jobs int) (*Shapes, error) {
	if data == nil {
		return nil, errors.New("run time cannot be estimated without samples")
	}
	s := &Shapes{values: map[string]*sightings{}}
	taps := slices.DeleteFunc(slices.Collect(m.Values()), func(v *ir.Value) bool { return v.IsConst() })
	var worker *engine.Worker
	run := func(_ int, feed []*tensor.Tensor) error {
		if s.samples++; worker == nil {
			if s.infer(m, feed) {
				return nil
			}
			compiled, err := engine.Compile(m, engine.Options{Taps: taps, Stream: true, Threads: data.Spread(1).Threads(jobs)})
			if err != nil {
				return err
			}
			worker = compiled.NewWorker()
		}
		_, err := worker.RunContext(ctx, feed, func(i int, t *tensor.Tensor) {
			if t != nil {
				s.note(taps[i].Name, t.Shape)
			}
		})
		return err
	}
	if err := data.Typical(tracedSamples).Each(ctx, 1, nil, func() func(int, []*tensor.Tensor) error { return run }); err != nil {
		return nil, err
	}
	return s, nil
}

// infer notes one feed's shapes, unless one of them is unknown or a subgraph may run any number of times.
func (s *Shapes) infer(m *ir.Model, feed []*tensor.Tensor) bool {
	if slices.Contains(feed, nil) {
		return false
	}
	shapes := map[string][]int{}
	for v := range infer.OnFeed(m, feed).Values() {
		if v.IsConst() {
			continue
		}
		sizes, known := v.Type.Sizes()
		if n := v.Producer(); !known || n != nil && len(n.Subgraphs()) > 0 {
			return false
		}
		shapes[v.Name] = sizes
	}
	for name, sizes := range shapes {
		s.note(name, sizes)
	}
	return true
}

// TraceBoth traces a float model and the one that was planned from it. One trace serves both unless planning has taken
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

func (s *Shapes) note(name string, shape []int) {
	seen := s.values[name]
	if seen == nil {
		seen = &sightings{sums: make([]int, len(shape))}
		s.values[name] = seen
	}
	seen.count++
	for axis := range min(len(seen.sums), len(shape)) {
		seen.sums[axis] += shape[axis]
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
