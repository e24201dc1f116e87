package budget_test

import (
	"slices"
	"testing"

	"qtool/internal/algo/algotest"
	"qtool/internal/algo/budget"
	"qtool/internal/algo/gptq"
	"qtool/internal/algo/tie"
	"qtool/internal/dataset"
	"qtool/internal/ir/irtest"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

func TestBitsGoWhereTheDamageIs(t *testing.T) {
	// With their scales, 4-bit weights take 6.25 bits, and each of the three at 8 bits adds 1.42 to the mean.
	for _, c := range []struct {
		bits     float64
		lifted   []int
		warnings int
	}{{6, nil, 1}, {7.6, nil, 0}, {7.7, []int{1}, 0}, {9.1, []int{1, 2}, 0}} {
		b := irtest.New(17)
		x := b.Input("x", tensor.Float32, -1, 32)
		for _, deviation := range []float32{0.001, 0.1, 0.01} {
			x = b.Op("Add", x, b.Op("MatMul", x, b.Random(deviation, 32, 32)))
		}
		m, data := b.Model(x), dataset.FromTensors([][]*tensor.Tensor{{b.Random(1, 40, 32)}, {b.Random(1, 40, 32)}})
		p := algotest.Plan(m, tensor.Uint4, quant.PerBlock, "")
		weights, meter := tie.Weights(m, p), budget.NewMeter(1)
		if err := gptq.Round(t.Context(), m, weights, data, gptq.Options{Jobs: 1, Watcher: meter}); err != nil {
			t.Fatal(err)
		}
		budget.Spend(p, budget.NewLadder(algotest.Plan(m, tensor.Uint8, quant.PerBlock, "")), weights, meter.Damage, c.bits)
		var lifted []int
		for i, l := range p.Layers {
			if w := l.Weight(); w.Scheme.Format.Type == tensor.Uint8 && w.Rounding == plan.Search && weights[i].Codes == nil {
				lifted = append(lifted, i)
			}
		}
		if !slices.Equal(lifted, c.lifted) || len(p.Warnings) != c.warnings {
			t.Errorf("%v bits: lifted %v with the warnings %q, want %v", c.bits, lifted, p.Warnings, c.lifted)
		}
	}
}

func TestABudgetMixesTwoFourAndEightBits(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, -1, 32)
	for _, deviation := range []float32{0.0001, 0.1, 0.01} {
		x = b.Op("Add", x, b.Op("MatMul", x, b.Random(deviation, 32, 32)))
	}
	m, data := b.Model(x), dataset.FromTensors([][]*tensor.Tensor{{b.Random(1, 40, 32)}, {b.Random(1, 40, 32)}})
	planOf := func(elem tensor.DType) *plan.Plan { return algotest.Plan(m, elem, quant.PerBlock, "") }
	p, ladder := planOf(tensor.Uint2), budget.NewLadder(planOf(tensor.Uint4), planOf(tensor.Uint8))
	weights, meter := tie.Weights(m, p), budget.NewMeter(1)
	ladder.AskWider(weights)
	if err := gptq.Round(t.Context(), m, weights, data, gptq.Options{Jobs: 1, Watcher: meter}); err != nil {
		t.Fatal(err)
	}
	// With their scales the three widths take 4.125, 6.25 and 10.5 bits.
	budget.Spend(p, ladder, weights, meter.Damage, 7)
	for i, want := range []tensor.DType{tensor.Uint2, tensor.Uint8, tensor.Uint4} {
		w := weights[i]
		if got := w.Scheme.Format.Type; got != want || want != tensor.Uint8 && w.Codes.Type != want {
			t.Errorf("weight %d is %s, want %s with codes from GPTQ", i, got, want)
		}
	}
}
