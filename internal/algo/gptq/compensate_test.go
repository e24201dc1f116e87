package gptq_test

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"

	"qtool/internal/algo/awq"
	"qtool/internal/algo/gptq"
	"qtool/internal/ir/irtest"
	"qtool/internal/kernels"
	"qtool/internal/quant"
	"qtool/internal/rounding"
	rt "qtool/internal/rounding/roundingtest"
	"qtool/internal/tensor"
)

const inputs, outputs, samples = rt.Inputs, rt.Outputs, rt.Samples

// correlated returns two sets of inputs from one distribution, most of whose energy lies in a few directions.
func correlated() (seen, unseen []float32) {
	b := irtest.New(13)
	const directions = 20
	x := rt.Product(kernels.Dense(b.Random(1, 2*samples, directions).Floats(), 2*samples, directions), kernels.Dense(b.Random(1, directions, inputs).Floats(), directions, inputs))
	kernels.Add(x, x, b.Random(1, len(x)).Floats())
	return x[:len(x)/2], x[len(x)/2:]
}

func feedbackOf(x []float32, threads int) *gptq.Feedback {
	h := gptq.NewHessian(inputs, 1, threads)
	h.Add(x)
	return h.Factor(gptq.BlockDamping)[0]
}

func TestLayoutAndThreadsChangeNothing(t *testing.T) {
	seen, _ := correlated()
	for _, elem := range []tensor.DType{tensor.Float32, tensor.Float16} {
		w := rounding.NewWeight(tensor.Cast(rt.RandomWeight().Tensor, elem), 1, 1)
		other := rt.Transposed(w)
		b := rt.Must(gptq.Compensate(w, rt.Asymmetric4, feedbackOf(seen, 1), 1))
		if !reflect.DeepEqual(b, rt.Must(gptq.Compensate(other, rt.Asymmetric4, feedbackOf(seen, 3), 3))) {
			t.Errorf("%s: Compensate differs", elem)
		}
		if !slices.Equal(b.Scales.Floats(), tensor.Cast(b.Scales, elem).Floats()) {
			t.Errorf("%s cannot hold the scales", elem)
		}
	}
}

func TestCompensationHelpsOnUnseenInputs(t *testing.T) {
	w := rt.RandomWeight()
	seen, unseen := correlated()
	seen[7] = float32(math.NaN())
	plain := rt.OutputNoise(unseen, w, rt.Must(rounding.Search(w, rt.Asymmetric4, 1)).Dequantize(w))
	if got := rt.OutputNoise(unseen, w, rt.Must(gptq.Compensate(w, rt.Asymmetric4, feedbackOf(seen, 1), 1)).Dequantize(w)); !(got < plain/3) {
		t.Errorf("compensation leaves %g, and search %g", got, plain)
	}
	if got := rt.OutputNoise(unseen, w, rt.Must(gptq.Compensate(w, rt.Asymmetric4, feedbackOf(nil, 1), 1)).Dequantize(w)); !(got < 1.01*plain) {
		t.Errorf("without samples compensation leaves %g, and search %g", got, plain)
	}
}

func TestRescaledFeedbackProtectsLoudInputs(t *testing.T) {
	w, x := rt.RandomWeight(), irtest.New(13).Random(1, samples, inputs).Floats()
	if factors := awq.Factors([]rounding.Weight{w}, 32, feedbackOf(x, 1).Cost(), false); factors != nil {
		t.Errorf("even inputs get the factors %v", factors)
	}
	for i := 0; i < len(x); i += 30 {
		x[i] *= 20
	}
	f := feedbackOf(x, 1)
	before := rt.OutputNoise(x, w, rt.Must(gptq.Compensate(w, rt.Asymmetric4, f, 1)).Dequantize(w))
	factors, scaled := awq.Factors([]rounding.Weight{w}, 32, f.Cost(), false), rounding.NewWeight(w.Clone(), 1, 1)
	for i := range scaled.Len() {
		scaled.Floats()[i] *= factors[i/outputs]
	}
	f.Rescale(factors)
	rounded := rt.Must(gptq.Compensate(scaled, rt.Asymmetric4, f, 1)).Dequantize(w)
	for i := range rounded.Len() {
		rounded.Floats()[i] /= factors[i/outputs]
	}
	if after := rt.OutputNoise(x, w, rounded); !(after < 0.8*before) {
		t.Errorf("scaling leaves %g, from %g", after, before)
	}
}

func TestChannelsKeepPairsWithinTheLimit(t *testing.T) {
	w := rt.RandomWeight()
	seen, _ := correlated()
	// The scale is far too small, so that many pairs want to pass the limit.
	c := gptq.Channels{Format: quant.Format{Type: tensor.Int8, Min: -127, Max: 127, Symmetric: true}, Params: []quant.Params{{Scale: 0.02}}}
	largest := func(step int) (sum int32) {
		b := rt.Must(gptq.CompensateChannels(w, c, []*gptq.Feedback{feedbackOf(seen, 1)}, 1))
		for output := range outputs {
			for k := 0; k+1 < inputs; k += step {
				pair := b.Integer(output, k) + b.Integer(output, k+1)
				sum = max(sum, pair, -pair)
			}
		}
		return sum
	}
	got := []bool{largest(2) > 128}
	c.PairSum = 128
	got = append(got, largest(2) > 128, largest(1) > 128)
	c.AnyStart = true
	if got = append(got, largest(1) > 128); fmt.Sprint(got) != "[true false true false]" {
		t.Errorf("over the limit: unbounded, even pairs, odd pairs, odd pairs with AnyStart: %v", got)
	}
}
