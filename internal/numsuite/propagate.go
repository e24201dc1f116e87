package numsuite

import (
	"fmt"
	"slices"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// logger compares one of the candidate's tensors with the reference's while both models run whole.
type logger struct {
	pair *pair
	// through is the quantizer after which the value is read, or nil.
	through *quantizer
	slot    int
	back    *rescaling
	tally
}

// tap returns the value to read. Integers are read as they are, so that the engine still computes on them.
func (l *logger) tap() *ir.Value {
	switch q := l.through; {
	case q == nil:
		return l.pair.cand
	case q.plain && q.encoding.Format.Type.Bits() == 8:
		return q.integers
	}
	return l.through.outs[0]
}

// decode returns the elements of t from start up to end as the reference's values, using buffer if it must.
func (l *logger) decode(buffer []float32, t *tensor.Tensor, start, end int) []float32 {
	values := buffer[:end-start]
	if t.Type == tensor.Float32 {
		values = tensor.Data[float32](t)[start:end]
	} else {
		kernels.Dequantize(values, t.Bytes[start:end], t.Type.IsSigned(), l.through.params().Scale, l.through.params().Zero)
	}
	return l.back.apply(buffer, values, start, l.back.run(t.Shape))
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
	outputs []outputTally
	samples int
	// onOutputs are told of the candidate's outputs, and return a record.
	onOutputs []func(s *sample, got []*tensor.Tensor) (func(), error)
	sink      Sink
}

// logger returns the logger of a pair as it is after a quantizer, which may be nil.
func (p *propagation) logger(of *pair, through *quantizer) *logger {
	key := [2]any{of, through}
	if p.byValue[key] == nil {
		_, back := rescalings(of.origin)
		p.byValue[key] = &logger{pair: of, through: through, slot: p.reference.log(of.ref), back: back}
		p.loggers = append(p.loggers, p.byValue[key])
	}
	return p.byValue[key]
}

// inputLogger returns the logger of an input as the layer's operator sees it.
func (p *propagation) inputLogger(l *layer, in *pair) *logger {
	for _, q := range l.inner {
		if q.in == in.cand && q.outs != nil {
			return p.logger(in, q)
		}
	}
	return p.logger(in, in.own)
}

func (p *propagation) view() (view, error) {
	taps := make([]*ir.Value, len(p.loggers))
	for i, l := range p.loggers {
		taps[i] = l.tap()
	}
	plan, err := engine.Compile(p.cand.Model, engine.Options{Taps: taps, Stream: p.reference.stream})
	if err != nil {
		return nil, fmt.Errorf("the candidate: %w", err)
	}
	p.outputs = make([]outputTally, len(p.ports.outputs))
	return func() meter {
		w := &propagator{propagation: p, worker: plan.NewWorker()}
		return w.measure
	}, nil
}

// propagator is one worker of a propagation.
type propagator struct {
	*propagation
	worker *engine.Worker
	buffer [kernels.NoiseBlock]float32
	wide   tensor.Tensor
}

func (w *propagator) measure(s *sample) (func(), error) {
	found, misfit := make([]kernels.Differences, len(w.loggers)), &misfitError{}
	var errSink error
	got, err := w.worker.RunContext(s.ctx, w.ports.feed(s.feed), func(i int, t *tensor.Tensor) {
		l := w.loggers[i]
		want, integers := s.logged[l.slot], l.through != nil && l.tap() == l.through.integers
		if want.Type != tensor.Float32 || !integers && !t.Type.IsFloat() || !slices.Equal(want.Shape, t.Shape) || l.back.run(t.Shape) == 0 {
			misfit.names = append(misfit.names, l.pair.ref.Name)
			return
		}
		if !integers && t.Type != tensor.Float32 {
			copyTensor(&w.wide, t)
			t = &w.wide
		}
		for start, values := 0, tensor.Data[float32](want); start < len(values); start += len(w.buffer) {
			end := min(start+len(w.buffer), len(values))
			found[i].Compare(values[start:end], l.decode(w.buffer[:], t, start, end))
		}
		if w.sink != nil && errSink == nil {
			errSink = w.sink.Add(s.index, i, want, tensor.Of(l.decode(make([]float32, t.Len()), t, 0, t.Len()), t.Shape...))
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
	index := s.index
	records := []func(){w.ports.measureOutputs(s, got, w.outputs), func() {
		w.samples++
		for i, d := range found {
			w.loggers[i].add(index, d)
		}
	}}
	for _, tell := range w.onOutputs {
		record, err := tell(s, got)
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return all(records), nil
}
