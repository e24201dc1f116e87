package rounding_test

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"

	"qtool/internal/ir/irtest"
	"qtool/internal/kernels"
	"qtool/internal/quant"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// The sizes leave a short block, a short strip and a short band.
const inputs, outputs, samples = 150, 200, 400

var asymmetric4 = rounding.Grid{Format: quant.NewFormat(tensor.Uint4, false), Block: 32}

func must(b *rounding.Blocks, err error) *rounding.Blocks {
	if err != nil {
		panic(err)
	}
	return b
}

func randomWeight() rounding.Weight {
	return rounding.NewWeight(irtest.New(13).Random(1, inputs, outputs), 1, 1)
}

func transposed(w rounding.Weight) rounding.Weight {
	t := tensor.New(tensor.Float32, outputs, inputs)
	kernels.Transpose(t.Floats(), inputs, w.Floats(), outputs, inputs, outputs)
	return rounding.NewWeight(tensor.Cast(t, w.Type), 0, 1)
}

func noise(want, got []float32) float64 {
	var d kernels.Differences
	d.Compare(want, got)
	return d.Noise / d.Signal
}

func product(a, b kernels.Matrix) []float32 {
	c := make([]float32, a.Rows*b.Cols)
	kernels.Product{A: a, B: b, C: c}.Run(1)
	return c
}

// correlated returns two sets of inputs from one distribution, most of whose energy lies in a few directions.
func correlated() (seen, unseen []float32) {
	b := irtest.New(13)
	const directions = 20
	x := product(kernels.Dense(b.Random(1, 2*samples, directions).Floats(), 2*samples, directions), kernels.Dense(b.Random(1, directions, inputs).Floats(), directions, inputs))
	kernels.Add(x, x, b.Random(1, len(x)).Floats())
	return x[:len(x)/2], x[len(x)/2:]
}

func feedbackOf(x []float32, threads int) *rounding.Feedback {
	h := rounding.NewHessian(inputs, 1, threads)
	h.Add(x)
	return h.Factor(0.01)[0]
}

func outputNoise(x []float32, w rounding.Weight, rounded *tensor.Tensor) float64 {
	of := func(t *tensor.Tensor) []float32 {
		return product(kernels.Dense(x, samples, inputs), kernels.Dense(t.Floats(), inputs, outputs))
	}
	return noise(of(w.Tensor), of(rounded))
}

func TestNearestIsQuantizeLinearOnEachBlocksRange(t *testing.T) {
	w := randomWeight()
	for _, s := range []quant.Format{asymmetric4.Format, quant.NewFormat(tensor.Int4, true), quant.NewFormat(tensor.Int8, false), {Type: tensor.Int8, Min: -127, Max: 127, Symmetric: true}} {
		b := must(rounding.Nearest(w, rounding.Grid{Format: s, Block: 32}, 2))
		quant.NewMatrix(w.Shape, 1, 1).EachRow(w.Floats(), func(output int, row []float32) {
			for block, values := range slices.Collect(slices.Chunk(row, 32)) {
				extent := quant.ExtentOf(values)
				p := s.Fit(extent.Lo, extent.Hi)
				for i, v := range values {
					if got := b.Integer(output, block*32+i); got != s.Quantize(v, p) || b.Params(output, block) != p {
						t.Fatalf("%v: output %d, block %d: got %d with %v, want %d with %v", s, output, block, got, b.Params(output, block), s.Quantize(v, p), p)
					}
				}
			}
		})
	}
}

func TestSearchBeatsNearest(t *testing.T) {
	w := randomWeight()
	for _, g := range []rounding.Grid{
		asymmetric4,
		{Format: quant.NewFormat(tensor.Uint4, true), Block: 64, NegativeScales: true},
		{Format: quant.NewFormat(tensor.Int4, true), Block: 32},
		{Format: quant.NewFormat(tensor.Uint8, false), Block: 16},
	} {
		searched := must(rounding.Search(w, g, 1))
		plain, better := noise(w.Floats(), must(rounding.Nearest(w, g, 1)).Dequantize(w, nil).Floats()), noise(w.Floats(), searched.Dequantize(w, nil).Floats())
		if better > 0.92*plain {
			t.Errorf("%v: search leaves %g, and nearest %g", g, better, plain)
		}
		if negative := slices.Min(searched.Scales.Floats()) < 0; negative != g.NegativeScales {
			t.Errorf("%v: negative scales: %v", g, negative)
		}
	}
}

func TestSearchSparesInputsWithUnusualWeights(t *testing.T) {
	for _, factor := range []float32{0.3, 3} {
		w, x := randomWeight(), make([]float32, samples*inputs)
		for input := 5; input < inputs; input += 32 {
			row := w.Floats()[input*outputs:][:outputs]
			kernels.Affine(row, row, factor, 0)
			x[input*inputs+input] = 1
		}
		clear(w.Floats()[:outputs])
		plain := outputNoise(x, w, must(rounding.Nearest(w, asymmetric4, 1)).Dequantize(w, nil))
		if got := outputNoise(x, w, must(rounding.Search(w, asymmetric4, 1)).Dequantize(w, nil)); !(got < 0.7*plain) {
			t.Errorf("weights %g times the usual: search leaves %g, and nearest %g", factor, got, plain)
		}
	}
}

func TestLayoutAndThreadsChangeNothing(t *testing.T) {
	seen, _ := correlated()
	for _, elem := range []tensor.DType{tensor.Float32, tensor.Float16} {
		w := rounding.NewWeight(tensor.Cast(randomWeight().Tensor, elem), 1, 1)
		other := transposed(w)
		if !reflect.DeepEqual(must(rounding.Search(w, asymmetric4, 1)), must(rounding.Search(other, asymmetric4, 3))) {
			t.Errorf("%s: Search differs", elem)
		}
		b := must(rounding.Compensate(w, asymmetric4, feedbackOf(seen, 1), 1))
		if !reflect.DeepEqual(b, must(rounding.Compensate(other, asymmetric4, feedbackOf(seen, 3), 3))) {
			t.Errorf("%s: Compensate differs", elem)
		}
		if !slices.Equal(b.Scales.Floats(), tensor.Cast(b.Scales, elem).Floats()) {
			t.Errorf("%s cannot hold the scales", elem)
		}
		if !rounding.Same(w, other) {
			t.Errorf("%s: a weight is not the same as its transpose", elem)
		}
		if other.Bytes[len(other.Bytes)-2]++; rounding.Same(w, other) {
			t.Errorf("%s: Same missed the last element", elem)
		}
	}
}

func TestZerosStayZeroAndNaNIsRefused(t *testing.T) {
	for _, elem := range []tensor.DType{tensor.Float32, tensor.Float16} {
		w := rounding.NewWeight(tensor.New(elem, 40, 3), 1, 1)
		b := must(rounding.Search(w, asymmetric4, 1))
		if scales := tensor.Cast(b.Scales, elem).Floats(); !(slices.Min(scales) > 0) || slices.ContainsFunc(b.Dequantize(w, nil).Floats(), func(v float32) bool { return v != 0 }) {
			t.Errorf("%s: zeros have the scales %v", elem, scales)
		}
	}
	for _, bad := range []float64{math.NaN(), math.Inf(-1)} {
		w := randomWeight()
		w.Floats()[w.Len()-1] = float32(bad)
		if _, err := rounding.Search(w, asymmetric4, 2); !errors.Is(err, rounding.ErrNotFinite) {
			t.Errorf("%v: got %v", bad, err)
		}
	}
}

func TestCompensationHelpsOnUnseenInputs(t *testing.T) {
	w := randomWeight()
	seen, unseen := correlated()
	seen[7] = float32(math.NaN())
	plain := outputNoise(unseen, w, must(rounding.Search(w, asymmetric4, 1)).Dequantize(w, nil))
	if got := outputNoise(unseen, w, must(rounding.Compensate(w, asymmetric4, feedbackOf(seen, 1), 1)).Dequantize(w, nil)); !(got < plain/3) {
		t.Errorf("compensation leaves %g, and search %g", got, plain)
	}
	if got := outputNoise(unseen, w, must(rounding.Compensate(w, asymmetric4, feedbackOf(nil, 1), 1)).Dequantize(w, nil)); !(got < 1.01*plain) {
		t.Errorf("without samples compensation leaves %g, and search %g", got, plain)
	}
}

func TestBalanceProtectsLoudInputs(t *testing.T) {
	w, x := randomWeight(), irtest.New(13).Random(1, samples, inputs).Floats()
	if factors := rounding.Balance([]rounding.Weight{w}, 32, feedbackOf(x, 1)); factors != nil {
		t.Errorf("even inputs get the factors %v", factors)
	}
	for i := 0; i < len(x); i += 30 {
		x[i] *= 20
	}
	f := feedbackOf(x, 1)
	before := outputNoise(x, w, must(rounding.Compensate(w, asymmetric4, f, 1)).Dequantize(w, nil))
	factors, scaled := rounding.Balance([]rounding.Weight{w}, 32, f), rounding.NewWeight(w.Clone(), 1, 1)
	for i := range scaled.Len() {
		scaled.Floats()[i] *= factors[i/outputs]
	}
	f.Rescale(factors)
	if after := outputNoise(x, w, must(rounding.Compensate(scaled, asymmetric4, f, 1)).Dequantize(w, factors)); !(after < 0.8*before) {
		t.Errorf("scaling leaves %g, from %g", after, before)
	}
}

func TestChannelsKeepPairsWithinTheLimit(t *testing.T) {
	w := randomWeight()
	seen, _ := correlated()
	// The scale is far too small, so that many pairs want to pass the limit.
	c := rounding.Channels{Format: quant.Format{Type: tensor.Int8, Min: -127, Max: 127, Symmetric: true}, Params: []quant.Params{{Scale: 0.02}}}
	largest := func(step int) (sum int32) {
		b := must(rounding.CompensateChannels(w, c, []*rounding.Feedback{feedbackOf(seen, 1)}, 1))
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
