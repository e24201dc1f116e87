package learn

import (
	"cmp"
	"context"
	"math"
	"runtime"
	"slices"
	"sync"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/sensitivity"
	"qtool/internal/tensor"
)

// trainer runs the student forward and backward.
type trainer struct {
	data      *dataset.Set
	jobs      int
	yardstick *sensitivity.Yardstick
	plan      *engine.GradientPlan
	// constants follow a sample's feed as the plan's inputs.
	constants []*tensor.Tensor
	owners    []owner

	// trained are the parameters that a gradient reaches. gradient holds theirs end to end, from their offsets.
	trained  []parameter
	offsets  []int
	gradient []float32
	workers  []*worker
}

// owner says which point of which trained parameter a point of the plan is.
type owner struct{ parameter, point int }

// worker owns everything that one goroutine writes to.
type worker struct {
	engine    *engine.GradientWorker
	residuals *sensitivity.Residuals
	gradient  []float32
	noise     float64
}

func newTrainer(ctx context.Context, s *student, y *sensitivity.Yardstick, data *dataset.Set, jobs int) (*trainer, error) {
	t := &trainer{data: data, jobs: jobs, yardstick: y}
	if err := t.compile(s.model, s.parameters); err != nil {
		return nil, err
	}
	reached, err := t.reached(ctx)
	if err != nil {
		return nil, err
	}
	if len(reached) == 0 {
		return &trainer{}, nil
	}
	if len(reached) < len(s.parameters) {
		if err := t.compile(s.model, reached); err != nil {
			return nil, err
		}
	}
	return t, t.measureInputs(ctx, s.model)
}

func (t *trainer) compile(m *ir.Model, parameters []parameter) (err error) {
	opts := engine.GradientOptions{Inputs: slices.Clone(m.Graph.Feeds()), StraightThrough: true}
	if opts.Outputs, err = t.yardstick.Counterparts(m); err != nil {
		return err
	}
	t.trained, t.offsets, t.constants, t.owners, t.workers = parameters, []int{0}, nil, nil, nil
	for i, p := range parameters {
		for _, v := range p.constants() {
			opts.Inputs, t.constants = append(opts.Inputs, v), append(t.constants, v.Const)
		}
		for j, point := range p.points() {
			opts.Points, t.owners = append(opts.Points, point), append(t.owners, owner{i, j})
		}
		t.offsets = append(t.offsets, t.offsets[i]+p.size())
	}
	t.gradient = make([]float32, t.offsets[len(parameters)])
	t.plan, err = engine.CompileGradient(m, opts)
	return err
}

// part returns one parameter's share of a whole gradient.
func (t *trainer) part(gradient []float32, parameter int) []float32 {
	return gradient[t.offsets[parameter]:t.offsets[parameter+1]]
}

// reached returns the parameters that have a gradient at all their points.
func (t *trainer) reached(ctx context.Context) (reached []parameter, err error) {
	visits := make([]int, len(t.trained))
	err = t.each(ctx, []int{0}, func(w *worker, seeds []*tensor.Tensor) error {
		return w.engine.Backward(ctx, seeds, func(point int, _, _ *tensor.Tensor) { visits[t.owners[point].parameter]++ })
	}, func(*worker) {})
	for i, p := range t.trained {
		if visits[i] == len(p.points()) {
			reached = append(reached, p)
		}
	}
	return reached, err
}

// measuredSamples are enough for the moments of an input, which only shape the steps.
const measuredSamples = 16

// measureInputs tells each bias what its layer reads.
func (t *trainer) measureInputs(ctx context.Context, m *ir.Model) error {
	var layers []*layer
	var inputs []moments
	var opts engine.Options
	for _, p := range t.trained {
		if l, ok := p.(*layer); ok && l.bias != nil {
			layers, opts.Taps = append(layers, l), append(opts.Taps, l.RootNode.Input(0))
			inputs = append(inputs, moments{sums: make([]float64, l.layout.Inputs), squares: make([]float64, l.layout.Inputs)})
		}
	}
	program, err := engine.Compile(m, opts)
	if err != nil {
		return err
	}
	// One worker keeps the sums in order.
	err = t.data.Spread(measuredSamples).Each(ctx, 1, nil, func() func(int, []*tensor.Tensor) error {
		w := program.NewWorker()
		return func(_ int, feed []*tensor.Tensor) error {
			_, err := w.RunContext(ctx, feed, func(i int, x *tensor.Tensor) { inputs[i].add(x, layers[i].layout) })
			return err
		}
	})
	for i, l := range layers {
		l.bias.describeInput(l, inputs[i])
	}
	return err
}

// each runs the student on some samples. after follows each forward pass, with the gradients of the outputs, and then
// commit is called for one sample at a time, in their order.
func (t *trainer) each(ctx context.Context, samples []int, after func(*worker, []*tensor.Tensor) error, commit func(*worker)) error {
	started := 0
	return t.data.Select(samples).EachInOrder(ctx, t.jobs, nil, func() dataset.Worker {
		if started == len(t.workers) {
			t.workers = append(t.workers, &worker{engine: t.plan.NewWorker(), residuals: t.yardstick.NewResiduals()})
		}
		w := t.workers[started]
		started++
		run := func(i int, feed []*tensor.Tensor) error {
			results, err := w.engine.Forward(ctx, slices.Concat(feed, t.constants), nil)
			if err != nil {
				return err
			}
			var seeds []*tensor.Tensor
			if w.noise, seeds, err = w.residuals.Of(ctx, samples[i], feed, results); err != nil {
				return err
			}
			return after(w, seeds)
		}
		return dataset.Worker{Run: run, Commit: func() { commit(w) }}
	})
}

// loss returns the mean over some samples of the amplitude of the student's error. By its power, one or two samples
// would outweigh all the others.
func (t *trainer) loss(ctx context.Context, samples []int) (float64, error) {
	var sum float64
	err := t.each(ctx, samples, func(*worker, []*tensor.Tensor) error { return nil }, func(w *worker) { sum += math.Sqrt(w.noise) })
	return sum / float64(len(samples)), err
}

// step trains on one batch.
func (t *trainer) step(ctx context.Context, batch []int, at pace) error {
	backward := func(w *worker, seeds []*tensor.Tensor) error {
		w.gradient = append(w.gradient[:0], make([]float32, len(t.gradient))...)
		if w.noise == 0 || math.IsInf(w.noise, 0) {
			return nil
		}
		// The loss is the square root of the noise.
		for _, seed := range seeds {
			kernels.Affine(seed.Floats(), seed.Floats(), float32(1/math.Sqrt(w.noise)), 0)
		}
		return w.engine.Backward(ctx, seeds, func(point int, x, g *tensor.Tensor) {
			o := t.owners[point]
			t.trained[o.parameter].gather(t.part(w.gradient, o.parameter), o.point, x, g)
		})
	}
	clear(t.gradient)
	err := t.each(ctx, batch, backward, func(w *worker) { kernels.Add(t.gradient, t.gradient, w.gradient) })
	if err != nil {
		return err
	}
	t.update(at)
	return nil
}

// update moves every parameter. A layer reads the range of its input, and the ranges come first.
func (t *trainer) update(at pace) {
	var layers sync.WaitGroup
	cores := make(chan struct{}, cmp.Or(t.jobs, runtime.GOMAXPROCS(0)))
	for i, p := range t.trained {
		gradient := t.part(t.gradient, i)
		if !isUsable(gradient) {
			continue
		}
		if _, isRange := p.(*activationRange); isRange {
			p.update(gradient, at)
			continue
		}
		cores <- struct{}{}
		layers.Go(func() {
			p.update(gradient, at)
			<-cores
		})
	}
	layers.Wait()
}
