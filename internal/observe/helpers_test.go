package observe

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"qtool/internal/quant"
	"qtool/internal/tensor"
)

var (
	asymmetric = quant.NewFormat(tensor.Uint8, false)
	symmetric  = quant.NewFormat(tensor.Int8, true)
	wide       = quant.NewFormat(tensor.Uint16, false)
)

func values(n int, seed uint64, draw func(*rand.Rand) float64) []float32 {
	r := rand.New(rand.NewPCG(seed, 7))
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(draw(r))
	}
	return x
}

func normal(n int, seed uint64) []float32 { return values(n, seed, (*rand.Rand).NormFloat64) }

// shapes are the kinds of distribution that activations have.
var shapes = map[string]func(*rand.Rand) float64{
	"normal":  (*rand.Rand).NormFloat64,
	"relu":    func(r *rand.Rand) float64 { return max(0, r.NormFloat64()*r.ExpFloat64()) },
	"laplace": func(r *rand.Rand) float64 { return r.ExpFloat64() - r.ExpFloat64() },
	"gelu":    func(r *rand.Rand) float64 { x := 3*r.NormFloat64() - 3; return x * (1 + math.Erf(x/math.Sqrt2)) / 2 },
	"offset":  func(r *rand.Rand) float64 { return -50 + r.NormFloat64() },
	"skewed":  func(r *rand.Rand) float64 { return math.Exp(r.NormFloat64()) - 0.5 },
}

// observed returns the statistics of a value "x", seeding each sample from its first element.
func observed(axis *int, samples ...*tensor.Tensor) *Stats {
	o := NewObserver([]Target{{Name: "x", ChannelAxis: axis}})
	for _, sample := range samples {
		if o.Begin(0); sample.Len() > 0 {
			o.Begin(uint64(math.Float32bits(sample.Floats()[0])))
		}
		o.Observe(0, sample)
		o.End()
	}
	return o.Stats()
}

func statsOf(x []float32) *Tensor { return observed(nil, tensor.Vector(x...)).Tensor("x") }

// countWhole turns sampling off for one test.
func countWhole(t *testing.T) {
	previous := minDraws
	minDraws = math.MaxInt
	t.Cleanup(func() { minDraws = previous })
}

func encoded(t testing.TB, s *Stats) []byte {
	t.Helper()
	var file bytes.Buffer
	if err := s.Write(&file); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

// trueError quantizes the values themselves.
func trueError(x []float32, s quant.Format, lo, hi float32) (mean float64) {
	p := s.Fit(lo, hi)
	for _, v := range x {
		d := float64(p.Value(s.Quantize(v, p)) - v)
		mean += d * d / float64(len(x))
	}
	return mean
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if math.IsNaN(got) || math.Abs(got-want) > tolerance {
		t.Errorf("%s is %v, want %v within %v", what, got, want, tolerance)
	}
}
