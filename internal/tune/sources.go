package tune

import (
	"cmp"
	"context"
	"slices"
	"time"

	"qtool/internal/ir"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/plan"
	"qtool/internal/recipe"
)

// source is one origin of error: the quantizer of a layer's result, or all else that is quantized in the layer.
// Lifting a layer alone leaves the former in place, since its readers quantize that result all the same.
type source struct {
	layer  plan.Layer
	result bool
	// needs names the layers that must all be lifted for the source to go.
	needs []string
	// sqnr is that of the model's worst output when this source is the only one.
	sqnr float64
}

// liftable reports whether a layer makes errors of its own. One that only moves integers follows its neighbours.
func liftable(l plan.Layer) bool { return l.Mode != plan.Float && l.Output != plan.Shared }

// wiring knows which quantized layers of a float model hand integers to which.
type wiring struct {
	nodes   map[string]*ir.Node
	readers map[string][]plan.Layer
	// integers names the values that their producers quantize.
	integers map[string]bool
}

func newWiring(m *ir.Model, layers []plan.Layer) wiring {
	w := wiring{m.NodesByName(), map[string][]plan.Layer{}, map[string]bool{}}
	for _, l := range layers {
		for _, name := range w.inputs(l) {
			w.readers[name] = append(w.readers[name], l)
		}
		for _, name := range w.results(l) {
			w.integers[name] = true
		}
	}
	return w
}

// inputs names the activations that a layer wants as integers.
func (w wiring) inputs(l plan.Layer) (names []string) {
	for _, o := range l.OperandsIn(plan.ActivationRole) {
		if v := w.nodes[o.Node].Input(o.Index); isStatic(l) && !v.IsConst() {
			names = append(names, v.Name)
		}
	}
	return names
}

// results names the values that a layer writes as integers.
func (w wiring) results(l plan.Layer) (names []string) {
	for _, v := range w.nodes[l.Last()].Outputs() {
		if v != nil && isStatic(l) && l.Output.Required() {
			names = append(names, v.Name)
		}
	}
	return names
}

// takers names the liftable layers that take l's integers, directly or through layers that only move them.
func (w wiring) takers(l plan.Layer) (names []string) {
	for _, result := range w.results(l) {
		for _, reader := range w.readers[result] {
			if liftable(reader) {
				names = append(names, reader.Name)
			} else {
				names = append(names, w.takers(reader)...)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (w wiring) sources(layers []plan.Layer) (sources []source) {
	for _, l := range layers {
		if !liftable(l) {
			continue
		}
		if l.Weight() != nil || slices.ContainsFunc(w.inputs(l), func(name string) bool { return !w.integers[name] }) {
			sources = append(sources, source{layer: l, needs: []string{l.Name}})
		}
		if w.results(l) != nil {
			others := slices.DeleteFunc(w.takers(l), func(name string) bool { return name == l.Name })
			sources = append(sources, source{layer: l, result: true, needs: append(others, l.Name)})
		}
	}
	return sources
}

// isolate returns the model with one source of error.
func (t *tuner) isolate(ctx context.Context, wanted *recipe.Recipe, w wiring, s source) (*ir.Model, error) {
	job := withRecipe(t.trials, wanted)
	prepared, err := job.Prepare(ctx)
	if err != nil {
		return nil, err
	}
	stats, err := job.Calibrate(ctx, prepared)
	if err != nil {
		return nil, err
	}
	prepared.Plan.Forms, prepared.Plan.Boundary = []plan.Form{plan.QDQ}, nil
	for i := range prepared.Plan.Layers {
		l := &prepared.Plan.Layers[i]
		switch {
		case l.Root != s.layer.Root:
			*l = l.Floated("not measured")
		case s.result:
			l.Operands, l.AbsorbClamp = nil, false
		default:
			l.Output, l.AbsorbClamp = plan.None, false
		}
	}
	build, err := job.Convert(ctx, prepared, stats)
	if err != nil {
		return nil, err
	}
	// The inputs had to be quantized for the bias to be corrected, but some are other layers' sources.
	for n := range build.Model.Nodes() {
		if q := n.Input(0).Producer(); !s.result && n.Is("DequantizeLinear") && q.Is("QuantizeLinear") && w.nodes[n.Name] == nil && w.integers[q.Input(0).Name] {
			n.Output(0).ReplaceUses(q.Input(0))
		}
	}
	build.Model.Graph.Prune()
	return build.Model, nil
}

// measuredSamples is the number of samples on which each source's harm is measured.
const measuredSamples = 6

// measure finds the error that each source puts on the outputs. Those of the layers with the largest errors of
// their own are measured first, for at most half the time that is left; the rest are estimated from those errors.
func (t *tuner) measure(ctx context.Context, w wiring, sources []source) error {
	deadline, _ := ctx.Deadline()
	stop, samples, wanted := time.Now().Add(time.Until(deadline)/2), t.fit.Spread(measuredSamples), t.best.Recipe
	if err := t.sortByOwnError(ctx, sources); err != nil {
		return err
	}
	// The builder remembers all rounded weights but those in blocks, which nearest rounding ranks nearly alike.
	if t.has(func(l plan.Layer) bool { return l.Weight() != nil && l.Weight().InBlocks() }) {
		wanted = withDefault(wanted, recipe.Settings{Rounding: plan.Nearest})
	}
	judge := metrics.NewJudge(t.Model, samples, metrics.Scoring{}, t.Jobs)
	var reach []float64
	for i := range sources {
		s := &sources[i]
		if time.Now().After(stop) && reach != nil {
			slices.Sort(reach)
			s.sqnr, t.result.TimedOut = s.sqnr+reach[len(reach)/2], true
			continue
		}
		alone, err := t.isolate(ctx, wanted, w, *s)
		if err != nil {
			return err
		}
		r, err := judge.Score(ctx, alone)
		if err != nil {
			return err
		}
		sqnr := metrics.Worst(r.Outputs).Quality()
		reach, s.sqnr = append(reach, sqnr-s.sqnr), sqnr
	}
	return nil
}

// sortByOwnError gives each source its layer's own SQNR, and puts the worst first.
func (t *tuner) sortByOwnError(ctx context.Context, sources []source) error {
	swept, err := numsuite.Sweep(ctx, t.Model, []*ir.Model{t.best.Model}, t.fit.Spread(measuredSamples), t.Jobs, nil)
	own := map[string]*float64{}
	for _, l := range swept {
		own[l.Name] = l.LocalSQNR[0]
	}
	for i, s := range sources {
		sources[i].sqnr = *cmp.Or(own[s.layer.Name], new(metrics.GoodSQNR))
	}
	slices.SortStableFunc(sources, func(a, b source) int { return cmp.Compare(a.sqnr, b.sqnr) })
	return err
}
