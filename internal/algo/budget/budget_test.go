package budget_test

import (
	"slices"
	"testing"

	"qtool/internal/algo/algotest"
	"qtool/internal/algo/budget"
	"qtool/internal/algo/gptq"
	"qtool/internal/algo/tie"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/kernels"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/rounding"
	rt "qtool/internal/rounding/roundingtest"
	"qtool/internal/tensor"
)

// subject is a model whose weights are rounded to each of some types, and measured.
type subject struct {
	plan    *plan.Plan
	weights []*tie.Weight
	ladder  budget.Ladder
	damage  budget.Damage
	local   bool
}

func measure(t *testing.T, m *ir.Model, data *dataset.Set, types ...tensor.DType) (s subject) {
	t.Helper()
	var plans []*plan.Plan
	for _, elem := range types {
		plans = append(plans, algotest.Plan(m, elem, quant.PerBlock, ""))
	}
	s.plan, s.weights = plans[0], tie.Weights(m, plans[0])
	s.ladder = budget.NewLadder(s.weights, plans[1:]...)
	chosen := gptq.Choose(s.plan, s.weights, true)
	s.ladder.AskGPTQ(chosen)
	err := gptq.Round(t.Context(), m, chosen, data, gptq.Options{Jobs: 1})
	if err == nil {
		s.damage, s.local, err = budget.Measure(t.Context(), m, data, s.ladder, s.weights, budget.Options{Jobs: 1})
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func (s subject) spend(bits float64) (types []tensor.DType) {
	budget.Spend(s.plan, s.ladder, s.weights, s.damage, bits)
	for _, w := range s.weights {
		types = append(types, w.Scheme.Format.Type)
	}
	return types
}

func residual(deviations ...float32) (*ir.Model, *dataset.Set) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, -1, 32)
	for _, deviation := range deviations {
		x = b.Op("Add", x, b.Op("MatMul", x, b.Random(deviation, 32, 32)))
	}
	return b.Model(x), dataset.FromTensors([][]*tensor.Tensor{{b.Random(1, 40, 32)}, {b.Random(1, 40, 32)}})
}

const u2, u4, u8 = tensor.Uint2, tensor.Uint4, tensor.Uint8

func TestBitsGoWhereTheDamageIs(t *testing.T) {
	// With their scales, 4-bit weights take 6.25 bits, and each of the three at 8 bits adds 1.42 to the mean.
	for _, c := range []struct {
		bits     float64
		want     []tensor.DType
		warnings int
	}{{6, []tensor.DType{u4, u4, u4}, 1}, {7.6, []tensor.DType{u4, u4, u4}, 0}, {7.7, []tensor.DType{u4, u8, u4}, 0}, {9.1, []tensor.DType{u4, u8, u8}, 0}} {
		m, data := residual(0.001, 0.1, 0.01)
		s := measure(t, m, data, u4, u8)
		if got := s.spend(c.bits); !slices.Equal(got, c.want) || len(s.plan.Warnings) != c.warnings || s.local {
			t.Errorf("%v bits: got %v with the warnings %q, want %v", c.bits, got, s.plan.Warnings, c.want)
		}
	}
}

func TestABudgetMixesTwoFourAndEightBits(t *testing.T) {
	m, data := residual(0.0001, 0.1, 0.01)
	s := measure(t, m, data, u2, u4, u8)
	// With their scales the three widths take 4.125, 6.25 and 10.5 bits.
	if got := s.spend(7); !slices.Equal(got, []tensor.DType{u2, u8, u4}) {
		t.Fatalf("got %v", got)
	}
	if w := s.weights; w[0].Codes.Type != u2 || w[1].Codes != nil || w[1].Rounding != plan.Search || w[2].Codes.Type != u4 {
		t.Error("the narrow weights lack GPTQ's codes, or the wide one is not left to the search")
	}
}

func TestDamageIsTheNoiseOnTheOutputs(t *testing.T) {
	const rows, gain = 400, 3
	b := irtest.New(17)
	x, ids := b.Random(1, rows, 64), make([]int64, rows)
	for i := range ids {
		ids[i] = int64(i % 100)
	}
	product := b.Op("MatMul", b.Input("x", tensor.Float32, -1, 64), b.Weight(64, 96))
	sum := b.Op("Add", product, b.Op("Gather", b.Weight(100, 96), b.Input("ids", tensor.Int64, -1)))
	s := measure(t, b.Model(b.Op("Mul", sum, tensor.Scalar[float32](gain))), dataset.FromTensors([][]*tensor.Tensor{{x, tensor.Vector(ids...)}}), u4, u8)
	for _, w := range s.weights {
		matrix, codes := w.Matrix(), w.Codes
		if w.IsLookup() {
			codes = rt.Must(rounding.Search(matrix, w.Grid(), 1))
		}
		errors := codes.Dequantize(matrix).Floats()
		kernels.Sub(errors, errors, matrix.Floats())
		want := gain * gain * rows / 100 * kernels.Dot(errors, errors)
		if !w.IsLookup() {
			moved := make([]float32, rows*96)
			kernels.Product{A: kernels.Dense(x.Floats(), rows, 64), B: kernels.Dense(errors, 64, 96), C: moved}.Run(1)
			want = gain * gain * kernels.Dot(moved, moved)
		}
		if got := s.damage[w]; !(got[0] > 0.85*float64(want) && got[0] < 1.15*float64(want) && got[1] < got[0]/100) {
			t.Errorf("%s: the damage is %v, and the noise at 4 bits %v", w.Node, got, want)
		}
	}
}

func TestWithoutGradientsEachLayerGoesByItsOwnError(t *testing.T) {
	b := irtest.New(17)
	uneven := b.Random(0.1, 32, 32)
	for i := range 32 {
		// A large weight on a silent input coarsens its block, and adds nothing to the output.
		uneven.Floats()[i] = 5
	}
	x, feed := b.Input("x", tensor.Float32, -1, 32), b.Random(1, 40, 32)
	for i := range 40 {
		feed.Floats()[32*i] = 0
	}
	sum := b.Op("Add", b.Op("MatMul", x, b.Weight(32, 32)), b.Op("MatMul", x, uneven))
	foreign := b.Op("Unknown", sum)
	foreign.Producer().Domain = "example"
	s := measure(t, b.Model(foreign), dataset.FromTensors([][]*tensor.Tensor{{feed}}), u4, u8)
	if got := s.spend(8.5); !s.local || !slices.Equal(got, []tensor.DType{u4, u8}) {
		t.Errorf("got %v, and local is %v", got, s.local)
	}
}
