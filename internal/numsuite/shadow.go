package numsuite

import (
	"errors"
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
	// feeds are by their index in engine.Options.Supplied, and slots hold the reference's result of each layer.
	feeds []shadowFeed
	slots []int
}

type shadowFeed struct {
	slot    int
	forward *match.Rescaling
	elem    tensor.DType
}

// compileShadows cuts a copy of the candidate at every pair. With bypass, activations are not quantized at all.
func (st *study) compileShadows(layers []*match.Layer, inner []*match.Quantizer, bypass bool) (*shadowPlan, error) {
	m := st.Cand.Clone()
	m.Graph.SetOutputs()
	copies := m.ValuesByName()
	if bypass {
		for _, q := range st.InnerQuantizers() {
			bypassQuantizer(q, copies)
		}
	}
	opts := engine.Options{Stream: st.reference.Stream}
	var fed []*match.Pair
	for _, p := range st.Pairs() {
		if p.Cand.Producer() == nil {
			continue
		}
		readAs := []*ir.Value{p.Cand}
		if p.Own != nil {
			readAs = p.Own.Outs
		}
		for _, v := range readAs {
			opts.Supplied, fed = append(opts.Supplied, copies[v.Name]), append(fed, p)
		}
	}
	s := &shadowPlan{feeds: make([]shadowFeed, len(fed))}
	for _, l := range layers {
		opts.Taps, s.slots = append(opts.Taps, copies[l.Out.Cand.Name]), append(s.slots, st.reference.Log(l.Out.Ref))
	}
	for _, q := range inner {
		opts.Taps = append(opts.Taps, inputAsRead(copies[q.Integers.Name].Producer()))
	}
	var err error
	if s.plan, err = engine.Compile(m, opts); err != nil {
		return nil, fmt.Errorf("the candidate: %w", err)
	}
	for _, i := range s.plan.Supplied() {
		forward, _ := match.Rescalings(fed[i].Origin)
		s.feeds[i] = shadowFeed{st.reference.Log(fed[i].Ref), forward, fed[i].Cand.Type.Elem}
	}
	return s, nil
}

// inputAsRead returns a copy of n's input. A tap on the input itself would not see what is supplied for it.
func inputAsRead(n *ir.Node) *ir.Value {
	return n.Graph().InsertBefore(n, ir.NewNode(n.Name, "Identity", n.Inputs()[:1], []*ir.Value{{Name: n.Name}})).Output(0)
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
	worker *engine.Worker
	wide   tensor.Tensor
	// consumes makes a run take each tensor out of the log once it has no more use for it.
	consumes bool
}

func (p *shadowPlan) newWorker() *shadowWorker {
	return &shadowWorker{shadowPlan: p, worker: p.plan.NewWorker()}
}

// reading is one run's use of a sample's log.
type reading struct {
	logged [][]*tensor.Tensor
	// left, if the run consumes the log, counts for each slot the reads that are still to come.
	left []int
}

func (w *shadowWorker) newReading(s *pass.Sample) reading {
	r := reading{logged: s.Logged}
	if !w.consumes {
		return r
	}
	r.left = make([]int, len(s.Logged))
	for _, slot := range w.slots {
		r.left[slot] += len(s.Logged[slot])
	}
	for _, i := range w.plan.Supplied() {
		r.left[w.feeds[i].slot] += len(s.Logged[w.feeds[i].slot])
	}
	return r
}

// next returns a reader's next tensor from a slot, or nil if there is none.
func (r reading) next(turns pass.Turns, reader, slot int) *tensor.Tensor {
	if r.logged[slot] == nil {
		return nil
	}
	t := turns.Next(reader, r.logged[slot])
	if t != nil && r.left != nil {
		if r.left[slot]--; r.left[slot] == 0 {
			r.logged[slot] = nil
		}
	}
	return t
}

// errAstray ends a run that has taken another branch than the reference, or more turns of a loop.
var errAstray = errors.New("the reference has no such tensor")

// run hands tap float32 tensors, and with a layer's result the reference's.
func (w *shadowWorker) run(p *pass.Ports, s *pass.Sample, tap func(i int, ref, t *tensor.Tensor)) error {
	fed, tapped := make(pass.Turns, len(w.feeds)), make(pass.Turns, len(w.slots))
	log := w.newReading(s)
	w.worker.Supply = func(i int) (*tensor.Tensor, error) {
		t := log.next(fed, i, w.feeds[i].slot)
		if t == nil {
			return nil, errAstray
		}
		converted := w.feeds[i].convert(w.worker, t)
		if w.consumes && converted == t && t.Type == tensor.Float32 {
			// The engine would keep a tensor that is not its own until the run ends.
			converted = w.worker.SupplyStorage(t.Shape)
			copy(converted.Bytes, t.Bytes)
		}
		return converted, nil
	}
	_, err := w.worker.RunContext(s.Ctx, p.Feed(s.Feed), func(i int, t *tensor.Tensor) {
		if t.Type != tensor.Float32 {
			pass.CopyTensor(&w.wide, t)
			t = &w.wide
		}
		if i >= len(w.slots) {
			tap(i, nil, t)
		} else if ref := log.next(tapped, i, w.slots[i]); ref != nil {
			tap(i, ref, t)
		}
	})
	if err != nil && !errors.Is(err, errAstray) {
		return fmt.Errorf("the candidate's layers, on the reference's tensors: %w", err)
	}
	return nil
}

// convert gives the reference's tensor the candidate's scale and type.
func (f shadowFeed) convert(w *engine.Worker, t *tensor.Tensor) *tensor.Tensor {
	if run := f.forward.Run(t.Shape); f.forward != nil && run > 0 {
		rescaled := w.SupplyStorage(t.Shape)
		f.forward.Apply(tensor.Data[float32](rescaled), t.Floats(), 0, run)
		t = rescaled
	}
	if f.elem.IsFloat() {
		return tensor.Cast(t, f.elem)
	}
	return t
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
	back *match.Rescaling
	// axis is that of the channels in the layer's tensors.
	axis int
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
	// innerAxes holds the axis of the channels that each meets.
	innerAxes map[*match.Quantizer]int
	// mixed are the layers in which quantized weights and inputs meet.
	mixed []*shadow
	// observers gather histograms of the tapped values, when those are wanted.
	histograms bool
	observers  []*observe.Observer
}

func (st *study) newShadows(layers []*match.Layer, histograms bool) *shadows {
	v := &shadows{study: st, losses: map[*match.Quantizer]*kernels.Losses{}, innerAxes: map[*match.Quantizer]int{}, histograms: histograms}
	axes := channelAxes(st.Layers)
	for _, l := range layers {
		_, back := match.Rescalings(l.Out.Origin)
		sh := &shadow{Layer: l, back: back, axis: axes[l.Out]}
		v.layers = append(v.layers, sh)
		for _, q := range l.Inner {
			if q.Plain && v.losses[q] == nil {
				v.inner, v.losses[q], v.innerAxes[q] = append(v.inner, q), &kernels.Losses{}, sh.axis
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
	err := w.whole.run(w.Ports, s, func(i int, ref, t *tensor.Tensor) {
		if w.observer != nil {
			w.observer.Observe(i, s.Padding[1].Strip(t))
		}
		if k := i - len(w.layers); k >= 0 {
			for block := range slices.Chunk(s.Padding[1].Strip(t).Floats(), kernels.NoiseBlock) {
				losses[k].RoundTrip(w.bounded[:], w.rounded[:], block, w.inner[k].Grid())
			}
			return
		}
		w.compare(&sums[i], w.layers[i], s, ref, t)
	})
	var weights []shadowSums
	if err == nil && w.weights != nil && s.Index%w.stride == 0 {
		weights = make([]shadowSums, len(w.mixed))
		err = w.weights.run(w.Ports, s, func(i int, ref, t *tensor.Tensor) { w.compare(&weights[i], w.mixed[i], s, ref, t) })
	}
	index := s.Index
	return func() { w.record(index, sums, losses, weights) }, err
}

// compare adds a layer's result to sums, and applies its own quantizer on the way, a block at a time.
func (w *shadower) compare(sums *shadowSums, sh *shadow, s *pass.Sample, ref, t *tensor.Tensor) {
	if !sh.fits(ref, t) {
		return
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
	sums.ownNoise += lost.Noise
	if !quantized {
		sums.before = sums.total
	} else if sh.back == nil {
		sums.ownNoise = sums.own.Clipping + sums.own.Rounding
	}
}

func (v *shadows) record(sample int, sums []shadowSums, losses []kernels.Losses, weights []shadowSums) {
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
	for i, s := range weights {
		v.mixed[i].weights.Add(s.before)
	}
}
