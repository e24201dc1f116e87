package tune

import (
	"context"
	"slices"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// costs returns the lift of each layer of the float model m, by name. A run shows how much arithmetic each does.
func (t *tuner) costs(ctx context.Context, m *ir.Model, layers []plan.Layer) (map[string]Lift, error) {
	nodes := m.NodesByName()
	layers = slices.DeleteFunc(slices.Clone(layers), func(l plan.Layer) bool { return !liftable(l) })
	taps := make([]*ir.Value, len(layers))
	for i, l := range layers {
		taps[i] = nodes[l.Root].Output(0)
	}
	results, err := t.countElements(ctx, m, taps)
	if err != nil {
		return nil, err
	}
	work, size := make([]float64, len(layers)), make([]float64, len(layers))
	allWork, allSize := 1.0, 1.0
	for i, l := range layers {
		if work[i] = results[i]; l.Weight() != nil {
			use := l.Weight().Use(nodes)
			layout := plan.LayoutOf(use)
			size[i] = float64(layout.Elements)
			work[i] = max(work[i], opinfo.MultiplyAdds(use.Node, layout, work[i], work[i]))
		}
		allWork, allSize = allWork+work[i], allSize+size[i]
	}
	lifts := map[string]Lift{}
	for i, l := range layers {
		// A rewrite may have made several layers of one of the user's nodes.
		lift := lifts[l.Name]
		lifts[l.Name] = Lift{
			Name: l.Name, Op: l.Op, Cost: lift.Cost + (work[i]/allWork+size[i]/allSize)/2,
			weighted: lift.weighted || l.Weight() != nil, narrow: lift.narrow || isStatic(l) && l.Activation.Format.Type.Bits() < 16,
		}
	}
	return lifts, nil
}

func (t *tuner) countElements(ctx context.Context, m *ir.Model, taps []*ir.Value) ([]float64, error) {
	compiled, err := engine.Compile(m, engine.Options{Taps: taps})
	if err != nil {
		return nil, err
	}
	counts := make([]float64, len(taps))
	return counts, t.fit.Spread(2).Each(ctx, 1, nil, func() func(int, []*tensor.Tensor) error {
		worker := compiled.NewWorker()
		return func(_ int, feed []*tensor.Tensor) error {
			_, err := worker.RunContext(ctx, feed, func(i int, value *tensor.Tensor) { counts[i] += float64(value.Len()) })
			return err
		}
	})
}
