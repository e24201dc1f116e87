package balance_test

import (
	"math"
	"slices"
	"testing"

	"qtool/internal/algo/balance"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/observe"
	"qtool/internal/rewrite"
	"qtool/internal/rewrite/rewritetest"
	"qtool/internal/tensor"
)

// readBy returns a Balancer of four channels, whose one reader has weights of these sizes for them.
func readBy(magnitudes, weights []float32, otherHalf ...[]float32) *balance.Balancer {
	m := rewritetest.Build(17, []int{1, 4}, func(b *irtest.Builder, x *ir.Value) *ir.Value {
		return b.Op("MatMul", b.Op("Neg", x), tensor.Of(weights, 4, 1))
	})
	in := rewrite.NewContext(m).LinearInputAt(m.NodesByName()["MatMul"].Input(0), rewrite.Eligible{})
	b := balance.New(append(otherHalf, magnitudes)...)
	b.AddReader(in.Readers[0], 0)
	return b
}

func TestFactorsFollowSmoothQuant(t *testing.T) {
	for _, c := range []struct {
		strength float64
		want     []float32
	}{{1, []float32{1, 4, 16, 32}}, {0.5, []float32{1, 2, 4, 5.7}}} {
		// The last channel is dead, and counts as the quietest that there may be.
		if got, _ := readBy([]float32{16, 4, 1, 0}, []float32{1, -1, 1, 1}).Choose(c.strength); !slices.Equal(got, c.want) {
			t.Errorf("strength %v: got %v, want %v", c.strength, got, c.want)
		}
	}
}

func TestTheGainIsThatOfTheNoise(t *testing.T) {
	if _, gain := readBy([]float32{1, 1, 1, 1}, []float32{1, 1, 1, 1}).Choose(0); math.Abs(gain) > 1e-9 {
		t.Errorf("even channels gain %v dB", gain)
	}
	// The activation's noise goes by the weights' energy, and the weights' by the channels' power.
	const activation, weight = 1.0 / (180 * 180), 1.0 / (100 * 100 * 16)
	before := activation*(3+1.0/256) + weight*(1+3.0/256)
	after := (activation + weight) * 4 / 256
	want := 10 * math.Log10(before/after)
	if _, gain := readBy([]float32{16, 1, 1, 1}, []float32{1.0 / 16, 1, 1, 1}).Choose(0); !(math.Abs(gain-want) < 0.01) {
		t.Errorf("got %v dB, want %v", gain, want)
	}
	if balance.New([]float32{0, 0}) != nil {
		t.Error("dead channels have a Balancer")
	}
}

func TestExtremesMustBeWhole(t *testing.T) {
	m := rewritetest.Build(17, []int{5, 4}, func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Neg", x) })
	x, y := m.Graph.Inputs()[0], m.Graph.Outputs()[0]
	parts := balance.Parts{new(observe.Stats), rewritetest.Observe(t, m, observe.Target{Name: y.Name, ChannelAxis: new(-1)})}
	if got := parts.Extremes(y, 4); len(got) != 1 || got[0].Lo[0] >= got[0].Hi[0] {
		t.Errorf("got %v, want those of the one part that reached the value", got)
	}
	if parts.Extremes(y, 5) != nil {
		t.Error("took four channels for five")
	}
	if parts.Extremes(x, 4) != nil {
		t.Error("found extremes that were not observed")
	}
}

func TestOnlyWhatHoldsOnOtherSamplesGains(t *testing.T) {
	half, weights := []float32{16, 1, 1, 1}, []float32{1.0 / 16, 1, 1, 1}
	if _, gain := readBy(half, weights, half).Choose(0); gain < 10 {
		t.Errorf("a channel that is loud in both halves gains only %v dB", gain)
	}
	if _, gain := readBy(half, []float32{1, 1, 1, 1}, []float32{1, 16, 1, 1}).Choose(0); gain > 0 {
		t.Errorf("channels that take turns to be loud gain %v dB", gain)
	}
}
