package observe

import (
	"slices"
	"testing"

	"qtool/internal/tensor"
)

func inSamples(x []float32, n int) (samples []*tensor.Tensor) {
	for part := range slices.Chunk(x, len(x)/n) {
		samples = append(samples, tensor.Vector(part...))
	}
	return samples
}

func TestSamplingCostsNoAccuracy(t *testing.T) {
	for name, shape := range shapes {
		t.Run(name, func(t *testing.T) {
			x := values(8*2*shortestRun*minDraws, 3, shape)
			sampled := observed(nil, inSamples(x, 8)...).Tensor("x")
			countWhole(t)
			whole := statsOf(x)
			if slices.Equal(slices.Collect(sampled.Bins()), slices.Collect(whole.Bins())) {
				t.Fatal("the histograms are the same, so nothing was sampled")
			}
			if sampled.extent != whole.extent {
				t.Errorf("extremes are %v, want %v", sampled.extent, whole.extent)
			}
			for _, method := range []string{"mse", "percentile"} {
				lo, hi := Method{Name: method}.Range(sampled, asymmetric)
				wantLo, wantHi := Method{Name: method}.Range(whole, asymmetric)
				near(t, method+": the ratio of errors", trueError(x, asymmetric, lo, hi)/trueError(x, asymmetric, wantLo, wantHi), 1, 0.03)
			}
		})
	}
}

func TestRareLargeValuesAreAllCounted(t *testing.T) {
	for _, axis := range []*int{nil, new(0), new(1)} {
		x := normal(500*401, 4)
		for _, i := range []int{0, 77_777, 123_456, len(x) - 1} {
			x[i] = 50
		}
		x[99] = -70
		d := newDistribution(observed(axis, tensor.Of(x, 500, 401)).Tensor("x"))
		near(t, "large values", d.positives.countBeyond(10), 4, 0)
		near(t, "large negative values", d.negatives.countBeyond(10), 1, 0)
		near(t, "all values", d.nonzeros(), float64(len(x)), float64(len(x))/200)
	}
}

func TestSamplingDoesNotAliasWithChannels(t *testing.T) {
	// The period equals the length of a run, where a fixed stride would see one channel only.
	const channels = 16
	x := make([]float32, minDraws*channels)
	for i := range x {
		x[i] = float32(i%channels + 1)
	}
	bins := slices.Collect(statsOf(x).Bins())
	near(t, "the number of bins", float64(len(bins)), channels, 0)
	for _, b := range bins {
		near(t, "a channel's count", float64(b.Count), float64(minDraws), 0.35*float64(minDraws))
	}
}
