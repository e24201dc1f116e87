package kernels_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"qtool/internal/kernels"
	"qtool/internal/kernels/kerneltest"
)

func decibels(got, want []float32) float64 {
	var signal, noise float64
	for i, v := range want {
		signal, noise = signal+float64(v*v), noise+float64((v-got[i])*(v-got[i]))
	}
	return 10 * math.Log10(signal/noise)
}

func TestWinogradMatchesNaive(t *testing.T) {
	r := rand.New(rand.NewPCG(11, 12))
	for _, s := range []struct{ height, width, before, after, batch, channels, filters int }{
		{14, 14, 1, 1, 2, 32, 50}, {45, 5, 2, 3, 1, 41, 33}, {6, 66, 0, 0, 1, 24, 24}, {36, 44, 0, 2, 1, 20, 21},
	} {
		w := kernels.Window{kernels.UnitAxis, paddedAxis(s.height, 3, 1, 1, s.before, s.after), paddedAxis(s.width, 3, 1, 1, s.before, s.after)}
		c := filledConv(w, s.batch, 1, s.channels, s.filters, func(n int) []float32 { return wholeNumbers(t, r, n) })
		if !c.TakesWinograd() {
			t.Fatalf("%+v is not run by Winograd's method", s)
		}
		c.Epilogue = kernels.Epilogue{Bias: wholeNumbers(t, r, c.Filters), Residual: wholeNumbers(t, r, len(c.Y)), Clamp: true, Lo: -300, Hi: 500}
		want := naiveConv(c)
		kerneltest.EachTier(t, func(t *testing.T) {
			c.Winograd = nil
			c.Run(1, dirtyScratch(t))
			if got := decibels(c.Y, want); !(got > 105) {
				t.Errorf("%+v: %.1f dB", s, got)
			}
			first := slices.Clone(c.Y)
			clear(c.Y)
			c.Winograd = kernels.PackWinograd(c.Weights, c.Filters, c.Channels)
			if c.Run(1, dirtyScratch(t)); !slices.Equal(c.Y, first) {
				t.Errorf("%+v: transforming the filters in advance changes the result", s)
			}
		})
	}
}
