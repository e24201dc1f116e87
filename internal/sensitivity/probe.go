package sensitivity

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/memory"
	"qtool/internal/tensor"
)

// Probe is the per-sample part of Measure, for errors that a Term cannot express. The noise ratio of an error e at
// a point is the sum over samples of Dot(g, e)^2, divided by the sum of the signals that Backward returns.
type Probe struct {
	plan    *engine.GradientPlan
	data    *dataset.Set
	outputs []Output
	// weights bring the outputs to equal power.
	weights    []float64
	smooth     bool
	vocabulary int
}

// NewProbe plans the gradients at distinct points. Forward will hand the values of taps to its
// callback. Of opts it reads Outputs, Jobs, Stream, ShapeSuffices and Vocabulary. With several outputs it runs m on data,
// to learn their powers.
func NewProbe(ctx context.Context, m *ir.Model, data *dataset.Set, points []Point, taps []*ir.Value, opts Options) (*Probe, error) {
	p := &Probe{data: data, outputs: opts.Outputs, weights: []float64{1}, vocabulary: opts.Vocabulary}
	if p.outputs == nil {
		p.outputs = Judged(m)
	}
	p.smooth = slices.ContainsFunc(p.outputs, func(o Output) bool { return mayBeFloat(o.Value) })
	var err error
	p.plan, err = engine.CompileGradient(m, engine.GradientOptions{Outputs: valuesOf(p.outputs), Taps: taps, Points: points,
		ShapeSuffices: opts.ShapeSuffices, StraightThrough: true, Threads: data.Threads(opts.Jobs), Stream: opts.Stream,
		Recompute: memory.RecomputedShare()})
	if err != nil || len(p.outputs) == 1 {
		return p, err
	}
	signals := make([][]float64, data.Len())
	err = data.Each(ctx, opts.Jobs, nil, func() func(int, []*tensor.Tensor) error {
		w := p.NewWorker()
		return func(sample int, feed []*tensor.Tensor) error {
			if err := w.Forward(ctx, feed, nil); err != nil {
				return err
			}
			for i, o := range p.outputs {
				signals[sample] = append(signals[sample], w.reader.read(w.results[i], o).signal)
			}
			return nil
		}
	})
	p.weights = equalizingWeights(signals, len(p.outputs))
	return p, err
}

// equalizingWeights returns the reciprocal of each output's signal over all samples, or 0 for a silent one.
func equalizingWeights(signals [][]float64, outputs int) []float64 {
	weights := make([]float64, outputs)
	for _, sample := range signals {
		for i, signal := range sample {
			weights[i] += signal
		}
	}
	strongest := slices.Max(append(weights[:outputs:outputs], 0))
	for i, signal := range weights {
		if strongest == 0 {
			weights[i] = 1
		} else if signal > 0 {
			// Weights from 1 up keep the gradients far from denormals.
			weights[i] = strongest / signal
		}
	}
	return weights
}

// Blocked reports whether a point has no gradient to be had, so that an error there must be measured by
// perturbation, as Measure does.
func (p *Probe) Blocked(point int) bool { return !p.smooth || p.plan.Blocked(point) }

// Worker runs a Probe, one sample at a time. One goroutine may use it at a time.
type Worker struct {
	probe   *Probe
	engine  *engine.GradientWorker
	reader  reader
	results []*tensor.Tensor
	seeds   []*tensor.Tensor
}

// NewWorker returns a worker that has no buffers yet.
func (p *Probe) NewWorker() *Worker {
	w := &Worker{probe: p, engine: p.plan.NewWorker(), reader: reader{padding: p.data.NewPadding()}}
	for range p.outputs {
		w.seeds = append(w.seeds, tensor.Vector[float32]())
	}
	return w
}

// Forward runs the model, and calls tap, which may be nil, as engine.Worker.Run does.
func (w *Worker) Forward(ctx context.Context, feed []*tensor.Tensor, tap func(index int, t *tensor.Tensor)) (err error) {
	w.reader.padding.Find(feed)
	w.results, err = w.engine.Forward(ctx, feed, tap)
	return err
}

// Release gives up the last Forward, and frees what it holds.
func (w *Worker) Release() { w.engine.Release() }

// Backward follows a Forward. It gives the outputs random signs that depend on draw, such as the sample's index, and
// hands visit the value x and the gradient g at each point, which it must not keep or change. Points that are
// blocked or have no effect are left out. Backward returns the sample's signal power.
func (w *Worker) Backward(ctx context.Context, draw int, visit func(point int, x, g *tensor.Tensor)) (signal float64, err error) {
	for i, result := range w.results {
		weight := w.probe.weights[i]
		// The seed's storage serves the reader first.
		if w.reader.buffer = w.seeds[i].Floats(); 4*result.Len() > memory.LargeBuffer {
			borrowed := memory.Take(4 * result.Len())
			w.reader.buffer = tensor.Reinterpret[float32](borrowed)
			defer func() {
				w.seeds[i], w.reader.buffer = tensor.Vector[float32](), nil
				memory.Give(borrowed)
			}()
		}
		r := w.reader.read(result, w.probe.outputs[i])
		signal += weight * r.signal
		seed := resized(w.reader.buffer, result.Len())
		randomSigns(seed, float32(math.Sqrt(weight)), rand.NewPCG(uint64(draw), uint64(i)))
		r.project(seed)
		if n := w.probe.vocabulary; n > 0 && result.Rank() > 0 && result.Shape[result.Rank()-1] == n {
			weighByProbability(seed, r.values, n)
		}
		if r.levels != nil {
			// There are fewer levels than samples, so the first signs serve for them.
			seed = r.levels.Gradient(r.values, seed)
		}
		w.seeds[i] = tensor.Of(seed, result.Shape...)
	}
	return signal, w.engine.Backward(ctx, w.seeds, visit)
}

// weighByProbability turns rows of random signs into draws whose covariance is the curvature of the divergence from
// the softmax p of the logits: diag(p) - pp'.
func weighByProbability(signs, logits []float32, n int) {
	p, root := make([]float32, n), make([]float32, n)
	for at := 0; at < len(signs); at += n {
		row := signs[at:][:n]
		kernels.Softmax(p, logits[at:][:n])
		kernels.Sqrt(root, p)
		kernels.Mul(row, row, root)
		kernels.Affine(p, p, kernels.Sum(row), 0)
		kernels.Sub(row, row, p)
	}
}

func randomSigns(dst []float32, size float32, random rand.Source) {
	for chunk := range slices.Chunk(dst, 64) {
		bits := random.Uint64()
		for i := range chunk {
			chunk[i] = math.Float32frombits(math.Float32bits(size) | uint32(bits>>i)<<31)
		}
	}
}

// Dot returns the sum of the products of a gradient and an error, without those that are not finite.
func Dot(g, e []float32) (total float64) {
	for at := 0; at < len(g); at += kernels.NoiseBlock {
		block := g[at:min(at+kernels.NoiseBlock, len(g))]
		if dot := kernels.Dot(block, e[at:]); isFinite(dot) {
			total += float64(dot)
			continue
		}
		for i, v := range block {
			if isFinite(v) && isFinite(e[at+i]) {
				total += float64(v) * float64(e[at+i])
			}
		}
	}
	return total
}

func isFinite(x float32) bool { return x-x == 0 }
