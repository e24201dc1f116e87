package numsuite

import (
	"fmt"
	"slices"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/numsuite/pass"
	"qtool/internal/observe"
	"qtool/internal/tensor"
)

// shadowPlan runs layers of the candidate, each on the reference's tensors instead of the candidate's own.
// It taps each layer's result before its own quantizer, and then the inputs of some inner quantizers.
type shadowPlan struct {
	plan *engine.Plan
	// feeds follow the model's inputs.
	feeds []shadowFeed
}

type shadowFeed struct {
	slot    int
	forward *match.Rescaling
	elem    tensor.DType
}

// compileShadows cuts a copy of the candidate at every pair. With bypass, activations are not quantized at all.
func (st *study) compileShadows(layers []*match.Layer, inner []*match.Quantizer, bypass bool) (*shadowPlan, error) {
	m := st.Cand.Clone()
	copies, fed := m.ValuesByName(), map[*ir.Value]*match.Pair{}
	if bypass {
		for _, q := range st.InnerQuantizers() {
			bypassQuantizer(q, copies)
		}
	}
	var stubs []*ir.Value
	for _, p := range st.Pairs() {
		if p.Cand.Producer() == nil {
			continue
		}
		stub := &ir.Value{Name: p.Cand.Name, Type: p.Cand.Type}
		readAs := []*ir.Value{p.Cand}
		if p.Own != nil {
			readAs = p.Own.Outs
		}
		for _, v := range readAs {
			copies[v.Name].ReplaceUses(stub)
		}
		stubs, fed[stub] = append(stubs, stub), p
	}
	var taps []*ir.Value
	for _, l := range layers {
		taps = append(taps, copies[l.Out.Cand.Name])
	}
	for _, q := range inner {
		taps = append(taps, copies[q.Integers.Name].Producer().Input(0))
	}
	inputs := m.Graph.Feeds()
	m.Graph.SetInputs(slices.Concat(m.Graph.Inputs(), stubs)...)
	m.Graph.SetOutputs(taps...)
	m.Graph.Prune()
	m.Graph.SetOutputs()
	s := &shadowPlan{}
	for _, stub := range stubs {
		if p := fed[stub]; !stub.Unused() {
			forward, _ := match.Rescalings(p.Origin)
			inputs, s.feeds = append(inputs, stub), append(s.feeds, shadowFeed{st.reference.Log(p.Ref), forward, p.Cand.Type.Elem})
		}
	}
	m.Graph.SetInputs(inputs...)
	var err error
	if s.plan, err = engine.Compile(m, engine.Options{Taps: taps}); err != nil {
		return nil, fmt.Errorf("the candidate: %w", err)
	}
	return s, nil
}

// bypassQuantizer makes the readers of q's results, in a copy of its graph, read its input.
func bypassQuantizer(q *match.Quantizer, copies map[string]*ir.Value) {
	for _, out := range q.Outs {
		copies[out.Name].ReplaceUses(copies[q.Integers.Name].Producer().Input(0))
	}
}

// shadowWorker runs a shadowPlan.
type shadowWorker struct {
	*shadowPlan
	worker   *engine.Worker
	rescaled []tensor.Tensor
	wide     tensor.Tensor
}

func (p *shadowPlan) newWorker() *shadowWorker {
	return &shadowWorker{shadowPlan: p, worker: p.plan.NewWorker(), rescaled: make([]tensor.Tensor, len(p.feeds))}
}

// run hands tap float32 tensors.
func (w *shadowWorker) run(p *pass.Ports, s *pass.Sample, tap func(int, *tensor.Tensor)) error {
	feed := p.Feed(s.Feed)
	for i, f := range w.feeds {
		t := s.Logged[f.slot]
		if run := f.forward.Run(t.Shape); f.forward != nil && run > 0 {
			f.forward.Apply(tensor.Data[float32](pass.Resize(&w.rescaled[i], t.Shape)), t.Floats(), 0, run)
			t = &w.rescaled[i]
		}
		if f.elem.IsFloat() {
			t = tensor.Cast(t, f.elem)
		}
		feed = append(feed, t)
	}
	_, err := w.worker.RunContext(s.Ctx, feed, func(i int, t *tensor.Tensor) {
		if t.Type != tensor.Float32 {
			pass.CopyTensor(&w.wide, t)
			t = &w.wide
		}
		tap(i, t)
	})
	if err != nil {
		return fmt.Errorf("the candidate's layers, on the reference's tensors: %w", err)
	}
	return nil
}

// shadowSums is what a layer's shadow gives, for one sample or for all.
type shadowSums struct {
	// total is the layer's error, and before that without its own quantizer.
	total, before kernels.Differences
	// own is what that quantizer took, and ownNoise the same in the reference's scale.
	own      kernels.Losses
	ownNoise float64
	// weights is the error with no activation quantized. It is measured on some samples, where it differs from before.
	weights kernels.Differences
}

// shadow is one layer's totals.
type shadow struct {
	*match.Layer
	slot int
	back *match.Rescaling
	shadowSums
	tally metrics.Tally
}

// fits reports whether the shadow's result t can be set against the reference's.
func (sh *shadow) fits(ref, t *tensor.Tensor) bool {
	return ref.Type == tensor.Float32 && t.Type == tensor.Float32 && slices.Equal(ref.Shape, t.Shape) && sh.back.Run(t.Shape) > 0
}

// quantizes reports whether the layer answers for a quantizer on its result.
func (sh *shadow) quantizes() bool { return sh.Out.Own != nil && !sh.Inherits }

// shadows is the view that gives each layer's own error.
type shadows struct {
	*study
	layers []*shadow
	// inner are the plain quantizers inside the layers, and losses what each took.
	inner  []*match.Quantizer
	losses map[*match.Quantizer]*kernels.Losses
	// mixed are the layers in which quantized weights and inputs meet.
	mixed []*shadow
	// observers gather histograms of the tapped values, when those are wanted.
	histograms bool
	observers  []*observe.Observer
}

func (st *study) newShadows(layers []*match.Layer, histograms bool) *shadows {
	v := &shadows{study: st, losses: map[*match.Quantizer]*kernels.Losses{}, histograms: histograms}
	for _, l := range layers {
		_, back := match.Rescalings(l.Out.Origin)
		sh := &shadow{Layer: l, slot: st.reference.Log(l.Out.Ref), back: back}
		v.layers = append(v.layers, sh)
		for _, q := range l.Inner {
			if q.Plain && v.losses[q] == nil {
				v.inner, v.losses[q] = append(v.inner, q), &kernels.Losses{}
			}
		}
		if l.Inner != nil && st.HasConstants(l) {
			v.mixed = append(v.mixed, sh)
		}
	}
	return v
}

func layersOf(shadows []*shadow) []*match.Layer {
	layers := make([]*match.Layer, len(shadows))
	for i, sh := range shadows {
		layers[i] = sh.Layer
	}
	return layers
}

// view measures the weights' part apart on every stride-th sample, or on none when stride is 0. That part
// hardly changes from sample to sample, and costs another run.
func (v *shadows) view(stride int) (pass.View, error) {
	whole, err := v.compileShadows(layersOf(v.layers), v.inner, false)
	if err != nil {
		return nil, err
	}
	var weights *shadowPlan
	if stride > 0 && v.mixed != nil {
		if weights, err = v.compileShadows(layersOf(v.mixed), nil, true); err != nil {
			return nil, err
		}
	}
	return func() pass.Meter {
		w := &shadower{shadows: v, whole: whole.newWorker(), stride: stride}
		if weights != nil {
			w.weights = weights.newWorker()
		}
		if v.histograms {
			w.observer = observe.NewObserver(v.targets())
			v.observers = append(v.observers, w.observer)
		}
		return w.measure
	}, nil
}

// shadower is one worker of the view.
type shadower struct {
	*shadows
	whole, weights   *shadowWorker
	stride           int
	observer         *observe.Observer
	bounded, rounded [kernels.NoiseBlock]float32
}

func (w *shadower) measure(s *pass.Sample) (func(), error) {
	sums, losses := make([]shadowSums, len(w.layers)), make([]kernels.Losses, len(w.inner))
	if w.observer != nil {
		w.observer.Begin(uint64(s.Index))
		defer w.observer.End()
	}
	err := w.whole.run(w.Ports, s, func(i int, t *tensor.Tensor) {
		if w.observer != nil {
			w.observer.Observe(i, s.Padding[1].Strip(t))
		}
		if k := i - len(w.layers); k >= 0 {
			for block := range slices.Chunk(s.Padding[1].Strip(t).Floats(), kernels.NoiseBlock) {
				losses[k].RoundTrip(w.bounded[:], w.rounded[:], block, w.inner[k].Grid())
			}
			return
		}
		sums[i] = w.compare(w.layers[i], s, t)
	})
	var weights []kernels.Differences
	if err == nil && w.weights != nil && s.Index%w.stride == 0 {
		weights = make([]kernels.Differences, len(w.mixed))
		err = w.weights.run(w.Ports, s, func(i int, t *tensor.Tensor) { weights[i] = w.compare(w.mixed[i], s, t).before })
	}
	index := s.Index
	return func() { w.record(index, sums, losses, weights) }, err
}

// compare measures a layer's result, and applies its own quantizer on the way, a block at a time.
func (w *shadower) compare(sh *shadow, s *pass.Sample, t *tensor.Tensor) (sums shadowSums) {
	ref := s.Logged[sh.slot]
	if !sh.fits(ref, t) {
		return sums
	}
	ref, t = s.Unpad(ref, t)
	want, got, run := ref.Floats(), t.Floats(), sh.back.Run(t.Shape)
	quantized := sh.quantizes()
	var lost kernels.Differences
	for start := 0; start < len(want) && run > 0; start += kernels.NoiseBlock {
		end := min(start+kernels.NoiseBlock, len(want))
		bounded, rounded := w.bounded[:end-start], w.rounded[:end-start]
		if !quantized {
			sums.total.Compare(want[start:end], sh.back.Apply(bounded, got[start:end], start, run))
			continue
		}
		sums.own.RoundTrip(bounded, rounded, got[start:end], sh.Out.Own.Grid())
		sums.before.Compare(want[start:end], sh.back.Apply(bounded, bounded, start, run))
		sums.total.Compare(want[start:end], sh.back.Apply(rounded, rounded, start, run))
		if sh.back != nil {
			lost.Compare(bounded, rounded)
		}
	}
	if sums.ownNoise = lost.Noise; !quantized {
		sums.before = sums.total
	} else if sh.back == nil {
		sums.ownNoise = sums.own.Clipping + sums.own.Rounding
	}
	return sums
}

func (v *shadows) record(sample int, sums []shadowSums, losses []kernels.Losses, weights []kernels.Differences) {
	for i, s := range sums {
		sh := v.layers[i]
		sh.tally.Add(sample, s.total)
		sh.before.Add(s.before)
		sh.own.Add(s.own)
		sh.ownNoise += s.ownNoise
	}
	for i, l := range losses {
		v.losses[v.inner[i]].Add(l)
	}
	for i, d := range weights {
		v.mixed[i].weights.Add(d)
	}
}
