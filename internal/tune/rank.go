package tune

import (
	"cmp"
	"context"
	"slices"
	"time"

	"qtool/internal/backend"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/numsuite"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// rankedSamples is the number of samples on which each layer's harm is measured.
const rankedSamples = 8

// rank orders the quantized layers by the error that each alone puts on the outputs, per unit of its cost.
// The layers with the largest errors of their own are measured first, for at most half the time that is left;
// the rest are estimated from those errors.
func (t *tuner) rank(ctx context.Context) ([]Lift, error) {
	samples := t.fit.Spread(rankedSamples)
	lifts, err := t.liftsByOwnError(ctx)
	if err != nil {
		return nil, err
	}
	recipe := t.best.Recipe
	// The builder remembers all rounded weights but those in blocks, which nearest rounding ranks nearly alike.
	if t.has(func(l plan.Layer) bool { return l.Weight != nil && l.Weight.Block > 0 }) {
		recipe = withDefault(recipe, backend.Settings{Rounding: plan.Nearest})
	}
	judge := numsuite.NewJudge(t.builder.model, samples, numsuite.Options{Jobs: t.Jobs})
	deadline, limited := ctx.Deadline()
	stop := time.Now().Add(time.Until(deadline) / 2)
	var reach []float64
	for i := range lifts {
		l := &lifts[i]
		if limited && time.Now().After(stop) && reach != nil {
			slices.Sort(reach)
			l.SQNR, t.result.TimedOut = l.SQNR+reach[len(reach)/2], true
			continue
		}
		alone, err := t.builder.build(ctx, recipe, func(other *plan.Layer) bool { return other.Name == l.Name })
		if err != nil {
			return nil, err
		}
		r, err := judge.Score(ctx, alone.Model)
		if err != nil {
			return nil, err
		}
		sqnr := numsuite.Worst(r.Outputs).Quality()
		reach, l.SQNR = append(reach, sqnr-l.SQNR), sqnr
	}
	// Each lift also costs conversions at its edges, however small the layer.
	overhead := 0.5 / float64(len(lifts))
	worth := func(l Lift) float64 { return numsuite.NoiseShare(l.SQNR) / (l.Cost + overhead) }
	slices.SortStableFunc(lifts, func(a, b Lift) int { return cmp.Compare(worth(b), worth(a)) })
	return lifts, nil
}

// liftsByOwnError lists the layers that could be lifted, each with its own SQNR, the worst first.
func (t *tuner) liftsByOwnError(ctx context.Context) ([]Lift, error) {
	swept, err := numsuite.Sweep(ctx, t.builder.model, []*ir.Model{t.best.Model}, t.fit.Spread(rankedSamples), t.Jobs, nil)
	if err != nil {
		return nil, err
	}
	own := map[string]*float64{}
	for _, l := range swept {
		own[l.Name] = l.LocalSQNR[0]
	}
	lifts, err := t.costs(ctx)
	for i := range lifts {
		lifts[i].SQNR = *cmp.Or(own[lifts[i].Name], new(numsuite.GoodSQNR))
	}
	slices.SortStableFunc(lifts, func(a, b Lift) int { return cmp.Compare(a.SQNR, b.SQNR) })
	return lifts, err
}

// costs runs one sample to see how much arithmetic each layer does.
func (t *tuner) costs(ctx context.Context) ([]Lift, error) {
	opts := t.builder.opts
	opts.Recipe = t.best.Recipe
	r, err := t.builder.rewritten(ctx, opts)
	if err != nil {
		return nil, err
	}
	nodes := r.model.NodesByName()
	layers := slices.DeleteFunc(slices.Clone(t.best.Summary.Layers), func(l plan.Layer) bool { return !liftable(l) || nodes[l.Root] == nil })
	taps := make([]*ir.Value, len(layers))
	for i, l := range layers {
		taps[i] = nodes[l.Root].Output(0)
	}
	results, err := t.countElements(ctx, r.model, taps)
	if err != nil {
		return nil, err
	}
	work, size := make([]float64, len(layers)), make([]float64, len(layers))
	allWork, allSize := 1.0, 1.0
	for i, l := range layers {
		if work[i] = results[i]; l.Weight != nil {
			root := nodes[l.Root]
			w := plan.Stored(nodes[l.Weight.Node].Input(l.Weight.Index))
			size[i] = float64(w.Len())
			if axis := plan.LayoutOf(root, w.Shape).Axis; axis >= 0 && !root.Is("Gather") {
				work[i] *= size[i] / float64(w.Shape[axis])
			}
		}
		allWork, allSize = allWork+work[i], allSize+size[i]
	}
	var lifts []Lift
	for i, l := range layers {
		cost := (work[i]/allWork + size[i]/allSize) / 2
		// A rewrite may have made several layers of one of the user's nodes.
		if j := slices.IndexFunc(lifts, func(other Lift) bool { return other.Name == l.Name }); j >= 0 {
			lifts[j].Cost += cost
			continue
		}
		lifts = append(lifts, Lift{Name: l.Name, Op: l.Op, Cost: cost, weighted: l.Weight != nil, narrow: isStatic(l) && l.Activation.Scheme.Type.Bits() < 16})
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
