package verify

import (
	"testing"

	"qtool/internal/numsuite/metrics"
)

func TestWaveformsAgreeByTheirDistances(t *testing.T) {
	at := func(distance float64) *metrics.Result {
		return &metrics.Result{Outputs: []metrics.Output{{Name: "y", Sound: &metrics.Sound{Distance: distance}}}}
	}
	for distance, want := range map[float64]bool{0.6: true, 3: false} {
		if got := agreement(at(distance), at(0.1)); got.Agrees != want {
			t.Errorf("%g dB beside 0.1: %+v", distance, got)
		}
	}
}
