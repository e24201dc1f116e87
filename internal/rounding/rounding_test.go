package rounding_test

import (
	"errors"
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
	for _, elem := range []tensor.DType{tensor.Float32, tensor.Float16} {
		w := rounding.NewWeight(tensor.Cast(randomWeight().Tensor, elem), 1, 1)
		other := transposed(w)
		if !reflect.DeepEqual(must(rounding.Search(w, asymmetric4, 1)), must(rounding.Search(other, asymmetric4, 3))) {
			t.Errorf("%s: Search differs", elem)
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
