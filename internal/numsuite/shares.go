package numsuite

import (
	"cmp"
	"context"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/kernels"
	"qtool/internal/memory"
	"qtool/internal/numsuite/pass"
	"qtool/internal/sensitivity"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

const (
	// shareSamples bounds the samples that are run backward, and shareDraws is how many sets of random signs are
	// wanted in all, which leaves a share uncertain by about a fifth of itself.
	shareSamples, shareDraws = 32, 64
	// mostDraws bounds those for one sample, since with few samples the samples themselves are the uncertainty.
	mostDraws = 4
	// perturbedSamples are few, because each costs a run for every layer that has no gradient.
	perturbedSamples = 4
)

// noteShares gives each layer its part of the outputs' error. The other figures stand even if this fails.
func (c *comparison) noteShares(ctx context.Context) error {
	ctx = text.Doing(ctx, "tracing errors to the outputs")
	noise, err := c.outputNoise(ctx, c.data.Spread(shareSamples), c.opts.Jobs)
	if err != nil {
		c.report.Notes = append(c.report.Notes, "layers are ranked by their own error, since its effect on the outputs could not be measured: "+err.Error())
		return ctx.Err()
	}
	var total float64
	for _, n := range noise {
		total += n
	}
	for i := range c.report.Layers {
		if entry := &c.report.Layers[i]; total > 0 {
			entry.OutputShare = new(noise[slices.Index(c.Layers, entry.matched)] / total)
		}
	}
	return nil
}

// blame finds the noise that each layer's own error puts on the outputs. That error is the layer's shadow less the
// reference's value, so it holds each quantizer that the layer answers for, and no other.
type blame struct {
	*shadows
	data    *dataset.Set
	plan    *shadowPlan
	probe   *sensitivity.Probe
	options sensitivity.Options
	// byGradient is summed over draws, as is signal. byPerturbation sums ratios to the signal over perturbed samples.
	byGradient, byPerturbation []float64
	signal                     float64
	perturbed                  int
	errPerturbing              error
}

// outputNoise returns that noise for every layer of the study, as a ratio to the outputs' signal.
func (st *study) outputNoise(ctx context.Context, data *dataset.Set, jobs int) (noise []float64, err error) {
	b := &blame{shadows: st.newShadows(st.Layers, false), data: data, options: sensitivity.Options{Jobs: jobs, Stream: st.reference.Stream}}
	b.byGradient, b.byPerturbation = make([]float64, len(b.layers)), make([]float64, len(b.layers))
	if b.plan, err = st.compileShadows(st.Layers, nil, false); err != nil {
		return nil, err
	}
	// The outputs count as the report measures them, even where logits lie behind them.
	judged, outputs := sensitivity.JudgedOutputs(st.reference.Model)
	for i, v := range outputs {
		b.options.Outputs = append(b.options.Outputs, sensitivity.Output{Value: v, Waveform: judged[i].Waveform})
	}
	points := make([]sensitivity.Point, len(b.layers))
	for i, sh := range b.layers {
		points[i].Value = sh.Out.Ref
	}
	b.options.ShapeSuffices = func(int) bool { return true }
	if b.probe, err = sensitivity.NewProbe(ctx, st.reference.Model, data, points, st.reference.Logged(), b.options); err != nil {
		return nil, err
	}
	err = pass.InOrder(ctx, data, jobs, nil, func() pass.Measurer { return b.newWorker(ctx).measure })
	noise = make([]float64, len(b.layers))
	for i := range noise {
		noise[i] = b.byGradient[i]/cmp.Or(b.signal, 1) + b.byPerturbation[i]/float64(max(b.perturbed, 1))
	}
	return noise, cmp.Or(err, b.errPerturbing)
}

// blamer is one worker of a blame.
type blamer struct {
	*blame
	ctx      context.Context
	gradient *sensitivity.Worker
	shadow   *shadowWorker
	sample   *pass.Sample
	// errors holds each layer's own error on the sample, turn after turn in a loop, or nothing where the shapes disagree.
	errors  [][]float32
	bounded [kernels.NoiseBlock]float32
}

func (b *blame) newWorker(ctx context.Context) *blamer {
	return &blamer{
		blame: b, ctx: ctx, gradient: b.probe.NewWorker(), shadow: b.plan.newWorker(), sample: b.reference.NewSample(b.data),
		errors: make([][]float32, len(b.layers)),
	}
}

func (w *blamer) measure(index int, feed []*tensor.Tensor) (record func(), err error) {
	noise, signal := make([]float64, len(w.layers)), 0.0
	for draw := range min(shareDraws/w.data.Len(), mostDraws) {
		if draw == 0 {
			err = w.findErrors(index, feed)
		} else {
			err = w.gradient.Forward(w.ctx, feed, nil)
		}
		if err != nil {
			return nil, err
		}
		power, err := w.gradient.Backward(w.ctx, draw*w.data.Len()+index, func(layer int, _, g *tensor.Tensor) {
			if len(w.errors[layer]) == g.Len() && !w.probe.Blocked(layer) {
				dot := sensitivity.Dot(g.Floats(), w.errors[layer])
				noise[layer] += dot * dot
			}
		})
		if err != nil {
			return nil, err
		}
		signal += power
	}
	return func() {
		w.signal += signal
		for layer, n := range noise {
			w.byGradient[layer] += n
		}
		if stride := (w.data.Len() + perturbedSamples - 1) / perturbedSamples; index%stride == 0 && w.errPerturbing == nil {
			w.errPerturbing = w.perturb(index)
		}
	}, nil
}

// findErrors leaves the worker ready for a backward pass.
func (w *blamer) findErrors(index int, feed []*tensor.Tensor) error {
	w.shadow.consumes = memory.ActivationsAreLarge()
	w.forgetErrors()
	w.sample.Start(w.ctx, index, feed)
	if err := w.gradient.Forward(w.ctx, feed, w.sample.Keep); err != nil {
		return err
	}
	if !w.shadow.consumes {
		return w.runShadow()
	}
	// The forward values wait until the errors have taken the log's place.
	w.gradient.Release()
	if err := w.runShadow(); err != nil {
		return err
	}
	return w.gradient.Forward(w.ctx, feed, nil)
}

func (w *blamer) forgetErrors() {
	for layer, own := range w.errors {
		large := 4*cap(own) > memory.LargeBuffer
		if large {
			memory.Give(tensor.Reinterpret[byte](own[:cap(own)]))
		}
		if w.errors[layer] = own[:0]; large || w.shadow.consumes {
			w.errors[layer] = nil
		}
	}
}

func (w *blamer) runShadow() error {
	defer w.sample.Forget()
	return w.shadow.run(w.Ports, w.sample, func(layer int, ref, t *tensor.Tensor) {
		if sh, done := w.layers[layer], len(w.errors[layer]); sh.fits(ref, t) {
			if done == 0 && len(t.Bytes) > memory.LargeBuffer {
				w.errors[layer] = tensor.Reinterpret[float32](memory.Take(len(t.Bytes)))[:0]
			}
			w.errors[layer] = slices.Grow(w.errors[layer], t.Len())[:done+t.Len()]
			w.subtract(w.errors[layer][done:], sh, ref, t)
		}
	})
}

// subtract writes the layer's result t, after its own quantizer and in the reference's scale, less ref.
func (w *blamer) subtract(dst []float32, sh *shadow, ref, t *tensor.Tensor) {
	run := sh.back.Run(t.Shape)
	for start := 0; start < len(dst); start += kernels.NoiseBlock {
		end := min(start+kernels.NoiseBlock, len(dst))
		block, got := dst[start:end], t.Floats()[start:end]
		if sh.quantizes() {
			new(kernels.Losses).RoundTrip(w.bounded[:len(block)], block, got, sh.Out.Own.Grid())
			got = block
		}
		kernels.Sub(block, sh.back.Apply(block, got, start, run), ref.Floats()[start:end])
	}
}

// inTurn deals out errors to the successive times that one run computes a value.
func inTurn(errors []float32) func([]float32, *tensor.Tensor) {
	return func(dst []float32, _ *tensor.Tensor) {
		n := copy(dst, errors)
		clear(dst[n:])
		errors = errors[n:]
	}
}

// perturb adds the error of each layer that has no gradient in a real run of the worker's sample.
func (w *blamer) perturb(index int) error {
	var blocked []int
	var sources []sensitivity.Source
	for layer, own := range w.errors {
		if w.probe.Blocked(layer) && slices.ContainsFunc(own, func(e float32) bool { return e != 0 }) {
			term := sensitivity.Term{Value: w.layers[layer].Out.Ref, Error: inTurn(own)}
			blocked, sources = append(blocked, layer), append(sources, sensitivity.Source{term})
		}
	}
	w.perturbed++
	if blocked == nil {
		return nil
	}
	noise, err := sensitivity.Measure(w.ctx, w.reference.Model, w.data.Select([]int{index}), sources, w.options)
	for i, n := range noise {
		w.byPerturbation[blocked[i]] += n
	}
	return err
}
