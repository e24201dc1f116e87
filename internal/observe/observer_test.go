package observe

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"qtool/internal/kernels/kerneltest"
	"qtool/internal/tensor"
)

var nan, inf = float32(math.NaN()), float32(math.Inf(1))

func TestChannelFiguresOnEveryAxis(t *testing.T) {
	kerneltest.EachTier(t, func(t *testing.T) {
		x := tensor.Of(normal(2*3*21*37, 1), 2, 3, 21, 37)
		data := tensor.Data[float32](x)
		data[5], data[900], data[901], data[3000], data[3001] = nan, inf, -inf, 3e38, 3e38
		for axis := -4; axis < 4; axis++ {
			got := observed(&axis, x).Tensor("x")
			_, channels, inner := x.Around((axis + 4) % 4)
			members := make([][]float32, channels)
			for i, v := range data {
				if finite(v) {
					members[i/inner%channels] = append(members[i/inner%channels], v)
				}
			}
			lo, hi := got.ChannelExtremes()
			for c, m := range members {
				var mean float64
				for _, v := range m {
					mean += float64(v) / float64(len(m))
				}
				near(t, "a channel's mean", got.ChannelMeans()[c], mean, 1e-6*max(1, math.Abs(mean)))
				if lo[c] != slices.Min(m) || hi[c] != slices.Max(m) {
					t.Errorf("axis %d, channel %d: [%v, %v]", axis, c, lo[c], hi[c])
				}
			}
			if got.NonFinite != 3 || got.Count != uint64(len(data)-3) {
				t.Errorf("axis %d: %d finite and %d not", axis, got.Count, got.NonFinite)
			}
		}
	})
}

func TestBatchSizeAndLengthDoNotMatter(t *testing.T) {
	x := normal(40*8, 2)
	one := observed(new(-1), tensor.Of(x, 1, 40, 8)).Tensor("x")
	many := observed(new(-1), tensor.Of(x[:48], 2, 3, 8), tensor.New(tensor.Float32, 1, 0, 8), tensor.Of(x[48:], 1, 34, 8)).Tensor("x")
	if !slices.Equal(slices.Collect(one.Bins()), slices.Collect(many.Bins())) || one.extent != many.extent || one.Count != many.Count {
		t.Error("the histograms or extremes differ")
	}
	for c, mean := range one.ChannelMeans() {
		near(t, "a channel's mean", many.ChannelMeans()[c], mean, 1e-6)
	}
}

func TestChannelsThatVaryAreGivenUpInAnyOrder(t *testing.T) {
	a, b := tensor.Of(normal(6, 1), 2, 3), tensor.Of(normal(8, 2), 2, 4)
	direct, merged := observed(new(1), a, b, a), observed(new(1), b)
	if err := merged.Merge(observed(new(1), a, a)); err != nil {
		t.Fatal(err)
	}
	if direct.Tensor("x").ChannelMeans() != nil || !bytes.Equal(encoded(t, direct), encoded(t, merged)) {
		t.Error("figures per channel survived, or depend on order")
	}
}

func TestNonFiniteValuesAreOnlyCounted(t *testing.T) {
	for _, n := range []int{10, 100_000} {
		x := slices.Repeat([]float32{nan, -1, inf, 2, -inf}, n/5)
		got := statsOf(x)
		if got.NonFinite != uint64(3*n/5) || got.Count != uint64(2*n/5) {
			t.Errorf("%d finite and %d not", got.Count, got.NonFinite)
		}
		for _, name := range Methods {
			lo, hi := Method{Name: name}.Range(got, asymmetric)
			near(t, name+" low", float64(lo), -1, 0.01)
			near(t, name+" high", float64(hi), 2, 0.01)
		}
	}
	if lo, hi := (Method{Name: "mse"}).Range(statsOf(slices.Repeat([]float32{nan}, 10_000)), asymmetric); lo != 0 || hi != 0 {
		t.Errorf("nothing finite gives [%v, %v]", lo, hi)
	}
}

func TestOrderOfWildlyDifferentSamplesDoesNotMatter(t *testing.T) {
	var samples []*tensor.Tensor
	for i, scale := range []float32{0, float32(math.Copysign(0, -1)), 1e-44, 1e-12, 100, 1e37} {
		x := normal(12_000, uint64(i))
		for k := range x {
			x[k] *= scale
		}
		samples = append(samples, tensor.Of(x, 3, 4000))
	}
	forward := encoded(t, observed(new(0), samples...))
	slices.Reverse(samples)
	if !bytes.Equal(forward, encoded(t, observed(new(0), samples...))) {
		t.Error("the statistics depend on order")
	}
}

func TestCountsPassTwoToThe32(t *testing.T) {
	s := observed(nil, tensor.Vector[float32](1.5))
	for range 40 {
		twin, err := decode(bytes.NewReader(encoded(t, s)))
		if err != nil || s.Merge(twin) != nil {
			t.Fatal(err)
		}
	}
	s.Tensor("x").merge(statsOf([]float32{1.5}))
	if bins := slices.Collect(s.Tensor("x").Bins()); !slices.Equal(bins, []Bin{{1.5, 1.5, 1<<40 + 1}}) {
		t.Errorf("bins are %v", bins)
	}
}

func TestFloat16AtBothEndsOfItsRange(t *testing.T) {
	for _, v := range []float32{54784, 5e-6} {
		x := tensor.Cast(tensor.Vector(slices.Repeat([]float32{-v, v, v, v}, 500)...), tensor.Float16)
		got, want := observed(new(0), x.Reshaped(1, 2000)).Tensor("x"), float64(x.Floats()[1])
		near(t, "the mean", got.ChannelMeans()[0], want/2, want*1e-5)
		for _, name := range Methods {
			_, hi := Method{Name: name}.Range(got, asymmetric)
			near(t, name, float64(hi), want, want/100)
		}
	}
}

func TestIntegersAreOnlyTyped(t *testing.T) {
	got := observed(new(0), tensor.Vector[int64](1, 2)).Tensor("x")
	if got.Type != tensor.Int64 || got.Rank != 1 || got.Count != 0 {
		t.Errorf("got %v of rank %d with %d values", got.Type, got.Rank, got.Count)
	}
}

func TestExactSumSurvivesCancellation(t *testing.T) {
	var s exactSum
	for _, v := range []float32{3e38, 1e-45, -3e38, 1e-45} {
		s.add(float64(v))
	}
	near(t, "the mean", s.mean(2), math.SmallestNonzeroFloat32, 0)
}

func TestWarmObserverDoesNotAllocate(t *testing.T) {
	o := NewObserver([]Target{{Name: "a", ChannelAxis: new(1)}, {Name: "b", ChannelAxis: new(-1)}, {Name: "c"}})
	x := tensor.Of(normal(64*49*8, 1), 1, 64, 49, 8)
	half := tensor.Cast(x, tensor.Float16)
	allocations := testing.AllocsPerRun(5, func() {
		o.Begin(1)
		o.Observe(0, x)
		o.Observe(1, x)
		o.Observe(2, half)
		o.End()
	})
	if allocations > 0 {
		t.Errorf("%v allocations a sample", allocations)
	}
}

func BenchmarkObserve(b *testing.B) {
	for name, shape := range map[string][]int{"96x112x112": {1, 96, 112 * 112}, "384x14x14": {1, 384, 196}, "960x7x7": {1, 960, 49}, "tokens": {128, 1536}, "small": {1, 64, 49}} {
		x := tensor.Of(values(tensor.Count(shape), 1, shapes["relu"]), shape...)
		o := NewObserver([]Target{{Name: "x", ChannelAxis: new(1)}})
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(x.Bytes)))
			for b.Loop() {
				o.Observe(0, x)
			}
		})
	}
}
