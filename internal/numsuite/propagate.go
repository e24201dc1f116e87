package numsuite

import (
	"context"
	"fmt"
	"slices"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/numsuite/pass"
	"qtool/internal/runner"
	"qtool/internal/tensor"
)

// logger compares one of the candidate's tensors with the reference's while both models run whole.
type logger struct {
	pair *match.Pair
	// through is the quantizer after which the value is read, or nil.
	through *match.Quantizer
	slot    int
	back    *match.Rescaling
	metrics.Tally
	// ran says that the reference computed the value on some sample.
	ran bool
}

// tap returns the value to read. Integers are read as they are, so that the engine still computes on them.
func (l *logger) tap() *ir.Value {
	switch q := l.through; {
	case q == nil:
		return l.pair.Cand
	case q.Plain && q.Encoding.Format.Type.Bits() == 8:
		return q.Integers
	}
	return l.through.Outs[0]
}

// decode returns the elements of t from start up to end as the reference's values, using buffer if it must.
func (l *logger) decode(buffer []float32, t *tensor.Tensor, start, end int) []float32 {
	values := buffer[:end-start]
	if t.Type == tensor.Float32 {
		values = tensor.Data[float32](t)[start:end]
	} else {
		kernels.Dequantize(values, t.Bytes[start:end], t.Type.IsSigned(), l.through.Params().Scale, l.through.Params().Zero)
	}
	return l.back.Apply(buffer, values, start, l.back.Run(t.Shape))
}

// misfitError names the values of the reference whose partners turned out to be other tensors.
type misfitError struct{ names []string }

func (e *misfitError) Error() string {
	return fmt.Sprintf("%q has different shapes in the two models", e.names[0])
}

// propagation is the view in which both models run whole.
type propagation struct {
	*study
	loggers []*logger
	byValue map[[2]any]*logger
	outputs *metrics.Meter
	sink    Sink
}

// logger returns the logger of a pair as it is after a quantizer, which may be nil.
func (p *propagation) logger(of *match.Pair, through *match.Quantizer) *logger {
	key := [2]any{of, through}
	if p.byValue[key] == nil {
		_, back := match.Rescalings(of.Origin)
		p.byValue[key] = &logger{pair: of, through: through, slot: p.reference.Log(of.Ref), back: back}
		p.loggers = append(p.loggers, p.byValue[key])
	}
	return p.byValue[key]
}

// inputLogger returns the logger of an input as the layer's operator sees it.
func (p *propagation) inputLogger(l *match.Layer, in *match.Pair) *logger {
	for _, q := range l.Inner {
		if q.In == in.Cand && q.Outs != nil {
			return p.logger(in, q)
		}
	}
	return p.logger(in, in.Own)
}

func (p *propagation) view(ctx context.Context) (pass.View, error) {
	taps := make([]*ir.Value, len(p.loggers))
	for i, l := range p.loggers {
		taps[i] = l.tap()
	}
	plan, err := runner.Compile(ctx, p.reference.Runner, p.Cand.Model, engine.Options{Taps: taps, Stream: p.reference.Stream})
	if err != nil {
		return nil, fmt.Errorf("the candidate: %w", err)
	}
	return func() pass.Meter {
		w := &propagator{propagation: p, worker: plan.NewWorker()}
		return w.measure
	}, nil
}

// propagator is one worker of a propagation.
type propagator struct {
	*propagation
	worker runner.Worker
	buffer [kernels.NoiseBlock]float32
	wide   tensor.Tensor
}

func differInOneAxis(a, b []int) bool {
	differing := 0
	for axis := range min(len(a), len(b)) {
		if a[axis] != b[axis] {
			differing++
		}
	}
	return len(a) == len(b) && differing == 1
}

func (w *propagator) measure(s *pass.Sample) (func(), error) {
	found, misfit := make([]kernels.Differences, len(w.loggers)), &misfitError{}
	turns := make(pass.Turns, len(w.loggers))
	var errSink error
	feed, err := w.Ports.OwnFeed(s)
	if err != nil {
		return nil, fmt.Errorf("the candidate: %w", err)
	}
	got, err := w.worker.RunContext(s.Ctx, feed, func(i int, t *tensor.Tensor) {
		l := w.loggers[i]
		want, integers := turns.Next(i, s.Logged[l.slot]), l.through != nil && l.tap() == l.through.Integers
		// A model that makes sound may choose its length, and then has layers that are longer in some samples.
		if want == nil || w.outputs.HearsSound() && differInOneAxis(want.Shape, t.Shape) {
			return
		}
		if want.Type != tensor.Float32 || !integers && !t.Type.IsFloat() || !slices.Equal(want.Shape, t.Shape) || l.back.Run(t.Shape) == 0 {
			misfit.names = append(misfit.names, l.pair.Ref.Name)
			return
		}
		if !integers && t.Type != tensor.Float32 {
			pass.CopyTensor(&w.wide, t)
			t = &w.wide
		}
		for start, values := 0, tensor.Data[float32](want); start < len(values); start += len(w.buffer) {
			end := min(start+len(w.buffer), len(values))
			found[i].Compare(values[start:end], l.decode(w.buffer[:], t, start, end))
		}
		if w.sink != nil && errSink == nil {
			errSink = w.sink.Add(s.Index, i, want, tensor.Of(l.decode(make([]float32, t.Len()), t, 0, t.Len()), t.Shape...))
		}
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("the candidate: %w", err)
	case misfit.names != nil:
		return nil, misfit
	case errSink != nil:
		return nil, errSink
	}
	recordOutputs, err := w.outputs.Measure(s, got)
	index, ran := s.Index, make([]bool, len(w.loggers))
	for i, l := range w.loggers {
		ran[i] = len(s.Logged[l.slot]) > 0
	}
	return func() {
		recordOutputs()
		for i, d := range found {
			w.loggers[i].Add(index, d)
			w.loggers[i].ran = w.loggers[i].ran || ran[i]
		}
	}, err
}
