package sensitivity

import (
	"cmp"
	"context"
	"math"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// Counterparts returns the judged values of a candidate in Q/DQ form.
func (y *Yardstick) Counterparts(candidate *ir.Model) ([]*ir.Value, error) {
	values, _, err := y.counterparts(candidate)
	return values, err
}

// Residuals compares results with the float model's, one sample at a time. One goroutine may use it at a time.
type Residuals struct {
	yardstick *Yardstick
	weights   []float64
	reader    *reader
	float     *engine.Worker
}

// NewResiduals returns one worker's means to compare.
func (y *Yardstick) NewResiduals() *Residuals {
	r := &Residuals{yardstick: y, weights: equalizingWeights(y.signals, len(y.judged)), reader: &reader{padding: y.data.NewPadding()}}
	signal := sum(weigh(y.signals, r.weights)) / float64(len(y.signals))
	for i := range r.weights {
		r.weights[i] /= cmp.Or(signal, 1)
	}
	if y.plan != nil {
		r.float = y.plan.NewWorker()
	}
	return r
}

// Of takes the values of Counterparts on one sample. It returns their noise as a ratio to the mean signal of a sample,
// and half of that noise's gradient with respect to each of them. Class scores that the model gives out are not
// centred here: training would let their offset drift, and a user may read it.
func (r *Residuals) Of(ctx context.Context, sample int, feed, results []*tensor.Tensor) (noise float64, gradients []*tensor.Tensor, err error) {
	wanted := r.yardstick.remembered[sample]
	if wanted == nil {
		if wanted, err = r.yardstick.read(ctx, r.float, r.reader, feed); err != nil {
			return 0, nil, err
		}
	}
	for i, result := range results {
		gradients = append(gradients, tensor.New(tensor.Float32, result.Shape...))
		if r.weights[i] == 0 {
			continue
		}
		got, want := elements(result), wanted[i]
		if r.yardstick.judged[i].Value == r.yardstick.outputs[i] {
			want.row = 0
		}
		power := r.reader.noise(&want, got)
		noise += r.weights[i] * power
		if result.Type.IsFloat() && len(got) == len(want.values) && !math.IsInf(power, 0) {
			// The reader's buffer still holds half the gradient: the part of the difference that counts.
			kernels.Affine(gradients[i].Floats(), r.reader.buffer, float32(r.weights[i]), 0)
		}
	}
	return noise, gradients, nil
}
