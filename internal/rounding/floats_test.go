package rounding_test

import (
	"testing"

	"qtool/internal/quant"
	"qtool/internal/rounding"
	"qtool/internal/rounding/roundingtest"
	"qtool/internal/tensor"
)

func TestSearchGainsOnFloatsAndOnTwoBits(t *testing.T) {
	w := roundingtest.RandomWeight()
	floats := func(codes, scales tensor.DType) quant.Format {
		return quant.Format{Type: codes, Symmetric: true, Scales: scales}
	}
	for _, c := range []struct {
		grid rounding.Grid
		// most is the noise that the search may leave, as a ratio to the signal.
		most float64
	}{
		{rounding.Grid{Format: floats(tensor.Float4E2M1, tensor.Float8E4M3FN), Block: 16}, 0.008},
		{rounding.Grid{Format: floats(tensor.Float4E2M1, tensor.Float8E8M0), Block: 32}, 0.015},
		{rounding.Grid{Format: quant.NewFormat(tensor.Uint2, false), Block: 32}, 0.15},
	} {
		searched := roundingtest.Must(rounding.Search(w, c.grid, 2))
		plain := roundingtest.Noise(w.Floats(), roundingtest.Must(rounding.Nearest(w, c.grid, 2)).Dequantize(w).Floats())
		if noise := roundingtest.Noise(w.Floats(), searched.Dequantize(w).Floats()); noise >= plain || noise > c.most {
			t.Errorf("%v: the search leaves %g, and the nearest %g", c.grid, noise, plain)
		}
		for _, scale := range searched.Scales.Floats() {
			if c.grid.Format.NearestScale(scale) != scale {
				t.Fatalf("%v: the scale %g does not fit its type", c.grid, scale)
			}
		}
	}
}
