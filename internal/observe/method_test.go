package observe

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"qtool/internal/quant"
	"qtool/internal/tensor"
)

func TestPercentileKeepsBothSides(t *testing.T) {
	for _, n := range []int{9_999, 300_000} {
		x := append(values(n, 1, func(r *rand.Rand) float64 { return 8*r.Float64() - 3 }), 1000)
		for _, s := range []quant.Format{asymmetric, symmetric} {
			lo, hi := Method{Name: "percentile", Percentile: 99.99}.Range(statsOf(x), s)
			near(t, "low", float64(lo), -3, 0.03)
			near(t, "high", float64(hi), 5, 0.04)
		}
	}
}

func TestPercentileMatchesSorting(t *testing.T) {
	countWhole(t)
	x := values(50_000, 2, shapes["laplace"])
	lo, hi := Method{Name: "percentile", Percentile: 99}.Range(statsOf(x), asymmetric)
	slices.Sort(x)
	near(t, "low", float64(lo), float64(x[500]), 0.01)
	near(t, "high", float64(hi), float64(x[49_499]), 0.01)
	if lo, hi := (Method{Name: "percentile", Percentile: 100}).Range(statsOf(x), asymmetric); lo != x[0] || hi != x[49_999] {
		t.Errorf("the 100th percentile gives [%v, %v]", lo, hi)
	}
}

func TestPercentileOfNearlyAllZeros(t *testing.T) {
	x := make([]float32, 100_000)
	x[5] = 3
	if _, hi := (Method{Name: "percentile"}).Range(statsOf(x), asymmetric); hi != 3 {
		t.Errorf("high is %v", hi)
	}
}

func TestEntropyIgnoresAnOutlier(t *testing.T) {
	for _, n := range []int{2_000, 200_000} {
		for _, outlier := range []float32{100, -1e6} {
			for _, s := range []quant.Format{asymmetric, symmetric} {
				lo, hi := Method{Name: "entropy"}.Range(statsOf(append(normal(n, 3), outlier)), s)
				if lo > -2.5 || lo < -8 || hi < 2.5 || hi > 8 {
					t.Errorf("%d values and %v: [%v, %v]", n, outlier, lo, hi)
				}
			}
		}
	}
}

func TestEntropyKeepsTheBulk(t *testing.T) {
	for name, shape := range shapes {
		x := values(100_000, 4, shape)
		lo, hi := Method{Name: "entropy"}.Range(observed(nil, inSamples(x, 10)...).Tensor("x"), asymmetric)
		if clipped := len(slices.DeleteFunc(x, func(v float32) bool { return lo <= v && v <= hi })); clipped > 500 {
			t.Errorf("%s: [%v, %v] clips %d values", name, lo, hi, clipped)
		}
	}
}

func TestMSEIsAsGoodAsBruteForce(t *testing.T) {
	countWhole(t)
	fourBits := quant.NewFormat(tensor.Uint4, false)
	for name, shape := range shapes {
		x := values(4000, 5, shape)
		stats := statsOf(x)
		least, most := stats.Extremes()
		for _, s := range []quant.Format{asymmetric, symmetric, fourBits, wide} {
			if name == "offset" && s == fourBits {
				continue // All values fall within one or two steps, whose exact place the method does not model.
			}
			best := math.Inf(1)
			for _, a := range []float32{1, 0.95, 0.8, 0.6} {
				for b := float32(1); b > 0.3; b *= 0.9 {
					best = min(best, trueError(x, s, a*least, b*most))
				}
			}
			lo, hi := Method{Name: "mse"}.Range(stats, s)
			if got := trueError(x, s, lo, hi); got > 1.08*best {
				t.Errorf("%s in %v: [%v, %v] has error %v, and a grid search finds %v", name, s, lo, hi, got, best)
			}
		}
	}
}

func TestSixteenBitsKeepWhatEightClip(t *testing.T) {
	stats := statsOf(append(normal(1_000_000, 6), 30))
	for _, name := range []string{"mse", "entropy"} {
		_, narrow := Method{Name: name}.Range(stats, asymmetric)
		_, broad := Method{Name: name}.Range(stats, wide)
		if narrow > 25 || broad < 29.9 {
			t.Errorf("%s: %v in 8 bits and %v in 16", name, narrow, broad)
		}
	}
}

func TestMSELeavesPixelsOnTheirGrid(t *testing.T) {
	x := values(100_000, 7, func(r *rand.Rand) float64 { return float64(r.IntN(256)-127) / 128 })
	if lo, hi := (Method{Name: "mse"}).Range(statsOf(x), asymmetric); trueError(x, asymmetric, lo, hi) != 0 {
		t.Errorf("[%v, %v] is not exact", lo, hi)
	}
}

func TestMovingAverageIsTheMeanOfExtremes(t *testing.T) {
	stats := observed(nil, tensor.Vector[float32](-1, 2), tensor.Vector[float32](-3, 10), tensor.Vector(nan)).Tensor("x")
	if lo, hi := (Method{Name: "moving-average"}).Range(stats, asymmetric); lo != -2 || hi != 6 {
		t.Errorf("got [%v, %v]", lo, hi)
	}
}

func TestErrorPredictsTheRealOne(t *testing.T) {
	countWhole(t)
	for name, shape := range shapes {
		x := values(30_000, 8, shape)
		stats := statsOf(x)
		lo, hi := stats.Extremes()
		for _, shrink := range []float32{1, 0.5} {
			rounding, clipping, signal := stats.Error(asymmetric, asymmetric.Fit(lo*shrink, hi*shrink))
			near(t, name+": predicted over real error", (rounding+clipping)/trueError(x, asymmetric, lo*shrink, hi*shrink), 1, 0.03)
			near(t, name+": predicted over real signal", signal/trueError(x, asymmetric, 0, 0), 1, 0.002)
		}
	}
}

func TestEveryRangeLiesWithinTheExtremes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stats := statsOf(rapid.SliceOfN(rapid.Float32(), 0, 20).Draw(t, "x"))
		s := rapid.SampledFrom([]quant.Format{asymmetric, symmetric, wide}).Draw(t, "scheme")
		least, most := stats.Extremes()
		for _, name := range Methods {
			lo, hi := Method{Name: name}.Range(stats, s)
			if !slices.IsSorted([]float32{least, lo, hi, most}) {
				t.Fatalf("%s: [%v, %v] for extremes [%v, %v]", name, lo, hi, least, most)
			}
		}
	})
}

func TestMethodCheck(t *testing.T) {
	if err := (Method{Name: "entrpy"}).Check(); err == nil || !strings.Contains(err.Error(), `"entropy"`) {
		t.Errorf("got %v", err)
	}
	for p, valid := range map[float64]bool{0: true, 99.9: true, 100: true, 0.999: false, 101: false, math.NaN(): false} {
		if err := (Method{Name: "percentile", Percentile: p}).Check(); (err == nil) != valid {
			t.Errorf("percentile %v: %v", p, err)
		}
	}
}

func BenchmarkRange(b *testing.B) {
	stats := observed(nil, inSamples(values(1_000_000, 1, shapes["laplace"]), 100)...).Tensor("x")
	for _, name := range Methods {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Method{Name: name}.Range(stats, asymmetric)
			}
		})
	}
}
