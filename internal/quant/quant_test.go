package quant

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"qtool/internal/tensor"
)

var (
	types   = rapid.SampledFrom([]tensor.DType{tensor.Uint4, tensor.Int4, tensor.Uint8, tensor.Int8, tensor.Uint16, tensor.Int16})
	weights = rapid.SliceOfN(rapid.Float32Range(-100, 100), 2, 70)
)

func TestFit(t *testing.T) {
	for _, c := range []struct {
		scheme Format
		lo, hi float32
		want   Params
	}{
		{NewFormat(tensor.Uint8, false), -10, 245, Params{1, 10}},
		{NewFormat(tensor.Uint8, false), 100, 510, Params{2, 0}},
		{NewFormat(tensor.Int8, false), -255, -3, Params{1, 127}},
		{NewFormat(tensor.Int8, true), -254, 3, Params{2, 0}},
		{NewFormat(tensor.Uint8, true), 0, 127, Params{1, 128}},
		{Format{Type: tensor.Uint8, Max: 255, MinScale: 0.5}, 0, 0, Params{0.5, 0}},
	} {
		if got := c.scheme.Fit(c.lo, c.hi); got != c.want {
			t.Errorf("%+v on [%v, %v]: got %v, want %v", c.scheme, c.lo, c.hi, got, c.want)
		}
	}
}

func TestQuantizeRoundsTiesToEvenAndSaturates(t *testing.T) {
	s := NewFormat(tensor.Int8, false)
	for x, want := range map[float32]int32{1: 1, 3: 3, 5: 3, -3: -1, 1e9: 127, -1e9: -128, float32(math.NaN()): -128} {
		if got := s.Quantize(x, Params{2, 1}); got != want {
			t.Errorf("%v: got %d, want %d", x, got, want)
		}
	}
}

func TestRowsRoundAsSingleValuesDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, row := NewFormat(types.Draw(t, "type"), rapid.Bool().Draw(t, "symmetric")), weights.Draw(t, "row")
		e := ExtentOf(row)
		p := s.Fit(e.Lo/2, e.Hi)
		integers, rounded := tensor.New(s.Type, len(row)), make([]float32, len(row))
		s.QuantizeRow(integers, rounded, row, p)
		for k, got := range tensor.Cast(integers, tensor.Float32).Floats() {
			if want := s.Quantize(row[k], p); got != float32(want) || rounded[k] != p.Value(want) {
				t.Fatalf("%v became %v and %v, want %d and %v", row[k], got, rounded[k], want, p.Value(want))
			}
		}
	})
}

func TestNoPairExceedsItsLimit(t *testing.T) {
	s := Format{Type: tensor.Int8, Min: -127, Max: 127, Symmetric: true}
	rapid.Check(t, func(t *rapid.T) {
		row := weights.Draw(t, "row")
		e := ExtentOf(row).Union(s.PairExtent(row, 128, true))
		p := s.Fit(e.Lo, e.Hi)
		for k := range row[1:] {
			if sum := s.Quantize(row[k], p) + s.Quantize(row[k+1], p); sum < -128 || sum > 128 {
				t.Fatalf("columns %d and %d add up to %d", k, k+1, sum)
			}
		}
	})
}

func TestExtentShowsWhatIsNotFinite(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		for at := range 40 {
			row := make([]float32, 40)
			if row[at] = float32(bad); ExtentOf(row).Finite() {
				t.Errorf("%v at %d passed as finite", bad, at)
			}
		}
	}
}

func TestRowsGoBackWhereTheyCameFrom(t *testing.T) {
	shape := []int{35, 4, 3}
	values := make([]float32, 35*4*3)
	for i := range values {
		values[i] = float32(i % 251)
	}
	for _, c := range [][2]int{{0, 1}, {0, 3}, {1, 3}, {2, 1}, {-1, 1}, {-1, 3}} {
		for _, elem := range []tensor.DType{tensor.Uint8, tensor.Int16} {
			m, stored := NewMatrix(shape, c[0], c[1]), tensor.New(elem, shape...)
			m.EachRow(values, func(row int, got []float32) { m.SetRow(stored, row, tensor.Cast(tensor.Vector(got...), elem)) })
			if !slices.Equal(tensor.Cast(stored, tensor.Float32).Floats(), values) {
				t.Errorf("axis %d with %d taps in %s: the weight changed", c[0], c[1], elem)
			}
		}
	}
}

func TestBiasFitsBesideTheAccumulator(t *testing.T) {
	const bias, inputScale = 50, 1e-4
	scale := Params{Scale: 1e-9}.HoldBias(bias, inputScale).Scale * inputScale
	if q := QuantizeBias(bias, scale); q > 1<<30+128 || math.Abs(float64(q)*float64(scale)-bias) > 1e-4 {
		t.Errorf("got %d steps of %v", q, scale)
	}
}

func TestDiffusionKeepsPairsAndZeros(t *testing.T) {
	s := Format{Type: tensor.Int8, Min: -127, Max: 127, Symmetric: true}
	rapid.Check(t, func(t *rapid.T) {
		window := rapid.SliceOfN(rapid.IntRange(1, 4), 1, 3).Draw(t, "window")
		n := 3 * tensor.Count(window)
		row := rapid.SliceOfN(rapid.OneOf(rapid.Float32Range(-1, 1), rapid.SampledFrom([]float32{0, 0.9, 1})), n, n).Draw(t, "row")
		e := ExtentOf(row).Union(s.PairExtent(row, 128-DiffusedSteps, true))
		integers := tensor.New(s.Type, n)
		NewDiffuser(window, n).QuantizeRow(s, integers, make([]float32, n), row, s.Fit(e.Lo, e.Hi))
		for k, q := range integers.Ints() {
			if sum := q + integers.Ints()[max(k, 1)-1]; k > 0 && max(sum, -sum) > 128 || row[k] == 0 && q != 0 {
				t.Fatalf("at %d: %v", k, integers.Ints())
			}
		}
	})
}

func TestDiffusedErrorsCancelOnAnEvenInput(t *testing.T) {
	const width, taps = 500, 9
	s, p, random := NewFormat(tensor.Int8, true), Params{Scale: 1}, rand.New(rand.NewPCG(1, 2))
	row, nearest, diffused := make([]float32, width*taps), make([]float32, width*taps), make([]float32, width*taps)
	for k := range row {
		row[k] = 20 * float32(random.NormFloat64())
	}
	s.QuantizeRow(tensor.New(s.Type, len(row)), nearest, row, p)
	NewDiffuser([]int{3, 3}, len(row)).QuantizeRow(s, tensor.New(s.Type, len(row)), diffused, row, p)
	noise := func(rounded []float32) (total float32) {
		for channel := range width {
			var sum float32
			for k := channel; k < len(row); k += width {
				sum += rounded[k] - row[k]
			}
			total += sum * sum
		}
		return total
	}
	if noise(diffused) > noise(nearest)/3 {
		t.Errorf("the noise is %v, and %v under nearest rounding", noise(diffused), noise(nearest))
	}
}
