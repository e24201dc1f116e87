package search

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

func randomProblem(random *rand.Rand) *Problem {
	p := &Problem{}
	for range 6 {
		var l Layer
		for range 1 + random.IntN(3) {
			l = append(l, Option{Noise: random.Float64(), Time: 1 + random.Float64(), Size: random.Float64() / 4})
		}
		p.Layers = append(p.Layers, l)
	}
	for range 6 {
		p.Quantizers = append(p.Quantizers, Quantizer{
			Producer: random.IntN(7) - 1, Readers: random.Perm(6)[:random.IntN(3)], ReadAsFloat: random.IntN(4) == 0,
			Noise: random.Float64(), Quantize: random.Float64(), Dequantize: random.Float64(),
		})
	}
	for range 2 {
		if need := (Need{random.IntN(6), random.IntN(6)}); len(p.Layers[need.Layer]) > 1 {
			p.Needs = append(p.Needs, need)
		}
	}
	return p
}

// leastOf tries every choice that starts with the given one.
func leastOf(p *Problem, price float64, start Choice) float64 {
	if len(start) == len(p.Layers) {
		if slices.ContainsFunc(p.Needs, func(n Need) bool { return start[n.Layer] == 0 && start[n.Needed] != 0 }) {
			return math.Inf(1)
		}
		total := p.Total(start)
		return total.Cost() + price*total.Noise
	}
	least := math.Inf(1)
	for option := range p.Layers[len(start)] {
		least = min(least, leastOf(p, price, append(start, option)))
	}
	return least
}

func TestCheapestEqualsTryingEveryChoice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		p, price := randomProblem(random), 2*random.Float64()
		if got, want := leastOf(p, price, p.Cheapest(price)), leastOf(p, price, nil); got > want+1e-9 {
			t.Fatalf("%+v at the price %g: got %g, want %g", p, price, got, want)
		}
	}
}

func TestTheFrontierTradesCostForNoise(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 100 {
		p := randomProblem(random)
		points := p.Frontier()
		if math.Abs(points[0].Cost()-leastOf(p, 0, nil)) > 1e-9 {
			t.Fatalf("%+v: the first point is not the cheapest", p)
		}
		for i := 1; i < len(points); i++ {
			if a, b := points[i-1], points[i]; b.Noise >= a.Noise || b.Cost() < a.Cost() {
				t.Fatalf("%+v: %+v is followed by %+v", p, a, b)
			}
		}
	}
}

func TestLayersAroundANoisyQuantizerAreLiftedTogether(t *testing.T) {
	layer := Layer{{Time: 1}, {Time: 2}}
	p := &Problem{Layers: []Layer{layer, layer, layer}, Quantizers: []Quantizer{
		{Producer: 0, Readers: []int{1}, Noise: 1},
		{Producer: 1, Readers: []int{2}, Noise: 0.01},
	}}
	var got []Choice
	for _, point := range p.Frontier() {
		got = append(got, point.Choice)
	}
	if want := []Choice{{0, 0, 0}, {1, 1, 0}, {1, 1, 1}}; !reflect.DeepEqual(got, want) {
		t.Errorf("the frontier is %v, want %v", got, want)
	}
}

func TestATieKeepsTheFirstOption(t *testing.T) {
	p := &Problem{Layers: []Layer{{{Time: 1}, {Time: 1}}}}
	if got := p.Cheapest(1); got[0] != 0 {
		t.Errorf("got %v", got)
	}
}
