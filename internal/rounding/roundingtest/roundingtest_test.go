package roundingtest

import (
	"slices"
	"testing"

	"qtool/internal/rounding"
)

func TestNoiseIsARatioOfPowers(t *testing.T) {
	if got := Noise([]float32{4, 0}, []float32{4, 2}); got != 0.25 {
		t.Errorf("got %g", got)
	}
}

func TestTransposedIsTheSameMatrix(t *testing.T) {
	w := RandomWeight()
	if other := Transposed(w); !rounding.Same(w, other) || slices.Equal(w.Shape, other.Shape) {
		t.Errorf("%v became %v", w.Shape, other.Shape)
	}
}
