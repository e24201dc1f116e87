package metrics

import (
	"slices"
	"testing"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func TestTheWorstSamplesAreKeptInOrder(t *testing.T) {
	var p poorest
	scores, other := tensor.Of([]float32{0, 2, 1}, 1, 3), tensor.Of([]float32{0, 1, 2}, 1, 3)
	for i, noise := range []float64{1, 9, 3, 9, 0, 5, 2, 7} {
		p.add(newSample(i, kernels.Differences{Count: 3, Signal: 10, Noise: noise}, scores, other, true))
	}
	p.add(newSample(8, kernels.Differences{}, scores, other, true))
	var order []int
	for _, s := range p {
		order = append(order, s.Index)
	}
	if !slices.Equal(order, []int{1, 3, 7, 5, 2, 6}) || !slices.Equal(p[0].Classes, []int{1, 2}) {
		t.Errorf("got %+v", p)
	}
}
