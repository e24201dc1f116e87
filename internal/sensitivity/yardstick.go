package sensitivity

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"qtool/internal/collect"
	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/memory"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// maxRemembered bounds the bytes of judged values that a Yardstick keeps. If they do not all fit, it runs the float model
// again for every candidate. Only tests change it.
var maxRemembered int64 = 256 << 20

// Yardstick measures candidates against a float model, in the units in which Measure predicts.
type Yardstick struct {
	data    *dataset.Set
	jobs    int
	plan    *engine.Plan
	judged  []Output
	outputs []*ir.Value
	// remembered and signals are by sample and output.
	remembered [][]reading
	signals    [][]float64
}

// Noise is a candidate's noise as a ratio to the signal, so -10 log10 of it is the SQNR. It is infinite if the
// candidate gives a value that is not finite where the float model's is.
type Noise struct {
	// Total is the mean over the outputs of each one's noise over its signal, both summed over the samples.
	Total float64
	// Samples holds each sample's noise over its own signal.
	Samples []float64
	// Resized is set if an output had another size than the float model's, which counts as all its signal lost.
	Resized bool
}

// NewYardstick runs m on data, which must stay open, and remembers the judged values.
func NewYardstick(ctx context.Context, m *ir.Model, data *dataset.Set, jobs int) (*Yardstick, error) {
	ctx = text.Doing(ctx, "running the float model")
	y := &Yardstick{data: data, jobs: jobs, remembered: make([][]reading, data.Len()), signals: make([][]float64, data.Len())}
	y.judged, y.outputs = JudgedOutputs(m)
	var err error
	y.plan, err = engine.Compile(m, engine.Options{Outputs: valuesOf(y.judged), Threads: data.Threads(jobs)})
	if err != nil {
		return nil, err
	}
	var bytes atomic.Int64
	room := memory.Share(maxRemembered)
	err = data.Each(ctx, jobs, nil, func() func(int, []*tensor.Tensor) error {
		w, r := y.plan.NewWorker(), &reader{padding: data.NewPadding()}
		return func(sample int, feed []*tensor.Tensor) error {
			readings, err := y.read(ctx, w, r, feed)
			size := 0
			for _, one := range readings {
				y.signals[sample] = append(y.signals[sample], one.signal)
				size += 4 * len(one.values)
			}
			// A sample of twice the mean size that would fit shows early that they will not.
			if int64(size*data.Len()) > 2*room && size > memory.LargeBuffer {
				bytes.Add(room)
			}
			if bytes.Add(int64(size)) <= room {
				memory.NoteShared(int64(size))
				for i := range readings {
					readings[i].values = slices.Clone(readings[i].values)
				}
				y.remembered[sample] = readings
			}
			return err
		}
	})
	if err != nil {
		return nil, err
	}
	if bytes.Load() > room {
		clear(y.remembered)
	} else {
		// Its weights are not needed again.
		y.plan = nil
		collect.ReleaseWeights(slices.Collect(m.Nodes()))
	}
	return y, nil
}

// IsSmall reports whether the yardstick holds no weights, and only a few judged values.
func (y *Yardstick) IsSmall() bool {
	size := 0
	for _, one := range slices.Concat(y.remembered...) {
		size += 4 * len(one.values)
	}
	return y.plan == nil && size <= memory.LargeBuffer
}

func (y *Yardstick) read(ctx context.Context, w *engine.Worker, r *reader, feed []*tensor.Tensor) ([]reading, error) {
	results, err := w.RunContext(ctx, feed, nil)
	r.padding.Find(feed)
	readings := make([]reading, len(results))
	for i, t := range results {
		readings[i] = r.read(t, y.judged[i])
	}
	return readings, err
}

// Noise runs a candidate that has the float model's inputs and outputs. The result does not depend on the jobs.
func (y *Yardstick) Noise(ctx context.Context, candidate *ir.Model) (Noise, error) {
	ctx = text.Doing(ctx, "trying a choice")
	values, scales, err := y.counterparts(candidate)
	if err != nil {
		return Noise{}, err
	}
	plan, err := engine.Compile(candidate, engine.Options{Outputs: values, Threads: y.data.Threads(y.jobs)})
	if err != nil {
		return Noise{}, err
	}
	carrier, err := y.data.NewCarrier(ctx, candidate, nil)
	if err != nil {
		return Noise{}, err
	}
	noises, resized := make([][]float64, y.data.Len()), make([]bool, y.data.Len())
	err = y.data.Each(ctx, y.jobs, nil, func() func(int, []*tensor.Tensor) error {
		w, r := plan.NewWorker(), &reader{padding: y.data.NewPadding()}
		var float *engine.Worker
		if y.plan != nil {
			float = y.plan.NewWorker()
		}
		return func(sample int, feed []*tensor.Tensor) error {
			own, err := carrier.Carry(y.data, sample, feed)
			if err != nil {
				return err
			}
			results, err := w.RunContext(ctx, own, nil)
			wanted := y.remembered[sample]
			if err == nil && wanted == nil && float != nil {
				wanted, err = y.read(ctx, float, r, feed)
			}
			for i := 0; i < len(wanted) && err == nil; i++ {
				got := elements(results[i])
				if scales[i] != 1 {
					kernels.Affine(got, got, scales[i], 0)
				}
				resized[sample] = resized[sample] || len(got) != len(wanted[i].values)
				noises[sample] = append(noises[sample], r.noise(&wanted[i], got))
			}
			return err
		}
	})
	if err != nil {
		return Noise{}, err
	}
	weights := equalizingWeights(y.signals, len(values))
	noise, signal := weigh(noises, weights), weigh(y.signals, weights)
	result := Noise{Total: ratio(sum(noise), sum(signal)), Resized: slices.Contains(resized, true)}
	for sample := range noise {
		result.Samples = append(result.Samples, ratio(noise[sample], signal[sample]))
	}
	return result, nil
}

// counterparts finds the judged values in a candidate. Logits that are integers there come with their scale;
// centring takes care of their zero point.
func (y *Yardstick) counterparts(candidate *ir.Model) (values []*ir.Value, scales []float32, err error) {
	// A one-input Sum is what keeps a runtime from quantizing a float layer.
	through := append([]string{"QuantizeLinear", "DequantizeLinear", "Sum"}, reshaping...)
	for i, output := range y.outputs {
		at := slices.IndexFunc(candidate.Graph.Outputs(), func(v *ir.Value) bool { return v.Name == output.Name })
		if at < 0 {
			return nil, nil, fmt.Errorf("the candidate has no output %q", output.Name)
		}
		v, scale := candidate.Graph.Outputs()[at], float32(1)
		if y.judged[i].Value != output {
			n := behind(v, through...).Producer()
			if n != nil && n.Op == "QLinearSoftmax" && constantOf(n.Input(1)) != nil {
				scale = constantOf(n.Input(1)).Floats()[0]
			} else if !n.Is("Softmax", "LogSoftmax") {
				return nil, nil, fmt.Errorf("the candidate's output %q does not come from a Softmax, as the float model's does", output.Name)
			}
			v = n.Input(0)
		}
		values, scales = append(values, v), append(scales, scale)
	}
	return values, scales, nil
}
