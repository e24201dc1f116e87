package rounding_test

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"

	"qtool/internal/kernels"
	"qtool/internal/quant"
	"qtool/internal/rounding"
	rt "qtool/internal/rounding/roundingtest"
	"qtool/internal/tensor"
)

const inputs, outputs, samples = rt.Inputs, rt.Outputs, rt.Samples

func TestNearestIsQuantizeLinearOnEachBlocksRange(t *testing.T) {
	w := rt.RandomWeight()
	for _, s := range []quant.Format{rt.Asymmetric4.Format, quant.NewFormat(tensor.Int4, true), quant.NewFormat(tensor.Int8, false), {Type: tensor.Int8, Min: -127, Max: 127, Symmetric: true}} {
		b := rt.Must(rounding.Nearest(w, rounding.Grid{Format: s, Block: 32}, 2))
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
	w := rt.RandomWeight()
	for _, g := range []rounding.Grid{
		rt.Asymmetric4,
		{Format: quant.NewFormat(tensor.Uint4, true), Block: 64, NegativeScales: true},
		{Format: quant.NewFormat(tensor.Int4, true), Block: 32},
		{Format: quant.NewFormat(tensor.Uint8, false), Block: 16},
	} {
		searched := rt.Must(rounding.Search(w, g, 1))
		plain, better := rt.Noise(w.Floats(), rt.Must(rounding.Nearest(w, g, 1)).Dequantize(w).Floats()), rt.Noise(w.Floats(), searched.Dequantize(w).Floats())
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
		w, x := rt.RandomWeight(), make([]float32, samples*inputs)
		for input := 5; input < inputs; input += 32 {
			row := w.Floats()[input*outputs:][:outputs]
			kernels.Affine(row, row, factor, 0)
			x[input*inputs+input] = 1
		}
		clear(w.Floats()[:outputs])
		plain := rt.OutputNoise(x, w, rt.Must(rounding.Nearest(w, rt.Asymmetric4, 1)).Dequantize(w))
		if got := rt.OutputNoise(x, w, rt.Must(rounding.Search(w, rt.Asymmetric4, 1)).Dequantize(w)); !(got < 0.7*plain) {
			t.Errorf("weights %g times the usual: search leaves %g, and nearest %g", factor, got, plain)
		}
	}
}

func TestLayoutAndThreadsChangeNothing(t *testing.T) {
	for _, elem := range []tensor.DType{tensor.Float32, tensor.Float16} {
		w := rounding.NewWeight(tensor.Cast(rt.RandomWeight().Tensor, elem), 1, 1)
		other := rt.Transposed(w)
		if !reflect.DeepEqual(rt.Must(rounding.Search(w, rt.Asymmetric4, 1)), rt.Must(rounding.Search(other, rt.Asymmetric4, 3))) {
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
		b := rt.Must(rounding.Search(w, rt.Asymmetric4, 1))
		if scales := tensor.Cast(b.Scales, elem).Floats(); !(slices.Min(scales) > 0) || slices.ContainsFunc(b.Dequantize(w).Floats(), func(v float32) bool { return v != 0 }) {
			t.Errorf("%s: zeros have the scales %v", elem, scales)
		}
	}
	for _, bad := range []float64{math.NaN(), math.Inf(-1)} {
		w := rt.RandomWeight()
		w.Floats()[w.Len()-1] = float32(bad)
		if _, err := rounding.Search(w, rt.Asymmetric4, 2); !errors.Is(err, rounding.ErrNotFinite) {
			t.Errorf("%v: got %v", bad, err)
		}
	}
}
