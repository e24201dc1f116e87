package match_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/pass"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

func cut(t *testing.T, ref, cand *ir.Model) *match.Matcher {
	t.Helper()
	m, err := match.NewMatcher(pass.NewReference(ref), cand, true)
	if err != nil {
		t.Fatal(err)
	}
	m.Cut(match.Rules{}, nil)
	return m
}

func TestEveryFormIsCutIntoTheSameLayers(t *testing.T) {
	ref, data := fixture.Network()
	want := [][]string{{"Conv", "BatchNormalization", "Relu"}, {"Conv_1", "BatchNormalization_1", "Relu_1"}, {"Conv_2"}, {"Add", "Relu_2"}}
	for _, form := range []plan.Form{plan.QDQ, plan.QOperator} {
		named := fixture.Quantize(t, ref, data, form, fixture.Unscaled)
		for _, cand := range []*ir.Model{named, fixture.Anonymous(named)} {
			for i, l := range cut(t, ref, cand).Layers[:len(want)] {
				if !slices.Equal(l.NodeNames(), want[i]) || l.Out.Own == nil {
					t.Errorf("%s: layer %d is %v with quantizer %v, want %v with one", form, i, l.NodeNames(), l.Out.Own, want[i])
				}
			}
		}
	}
}

func TestAQuantizerAfterAFloatLayerBelongsToItsReader(t *testing.T) {
	build := func(quantized bool) *ir.Model {
		return fixture.Through(func(b *irtest.Builder, x *ir.Value) *ir.Value {
			x = b.Op("Tanh", x)
			if quantized {
				x = fixture.FakeQuantized(b, x, 0.01, 128)
			}
			return b.Op("MatMul", x, b.Weight(4, 4))
		}, 1, 4)
	}
	layers := cut(t, build(false), build(true)).Layers
	if len(layers) != 2 || layers[0].Out.Own != nil || len(layers[1].Inner) != 1 {
		t.Errorf("got %+v", layers)
	}
}

func TestMergedWeightsAreListedAsUnmatched(t *testing.T) {
	a, b := irtest.New(13), irtest.New(13)
	ref := a.Model(a.Op("MatMul", a.Op("MatMul", a.Input("x", tensor.Float32, 1, 4), a.Weight(4, 5)), a.Weight(5, 6)))
	m := cut(t, ref, fixture.Anonymous(b.Model(b.Op("MatMul", b.Input("x", tensor.Float32, 1, 4), b.Weight(4, 6)))))
	if want := []match.Node{{Name: "MatMul", Op: "MatMul"}}; !slices.Equal(m.Unmatched().Reference, want) || m.WeightsOf(m.Layers[0]) != nil {
		t.Errorf("got %+v", m.Unmatched())
	}
}

func TestARescalingAppliesToAnyStretchOfATensor(t *testing.T) {
	forward, back := match.Rescalings(&ir.Origin{Axis: 1, Scale: []float32{2, 4}, Shift: []float32{0, 1}})
	run := forward.Run([]int{1, 2, 3})
	scaled := forward.Apply(make([]float32, 3), []float32{1, 1, 2}, 2, run)
	if !slices.Equal(scaled, []float32{2, 5, 9}) || !slices.Equal(back.Apply(make([]float32, 3), scaled, 2, run), []float32{1, 1, 2}) {
		t.Errorf("got %v", scaled)
	}
	if forward.Run([]int{1, 3, 2}) != 0 {
		t.Error("two factors fit three channels")
	}
}

// Constants between products are folded either way, and channels rescaled, until few of the user's values are left.
func TestEveryProductOfAChainWithoutActivationsIsALayer(t *testing.T) {
	const width, products = 8, 6
	for seed := range uint64(40) {
		b, random := irtest.New(13), rand.New(rand.NewPCG(seed, 0))
		shape := [][]int{{1, width}, {1, 4, width}}[seed%2]
		y := b.Input("x", tensor.Float32, shape...)
		for range products {
			y = b.Op("MatMul", y, b.Weight(width, width))
			for range random.IntN(3) {
				switch op := []string{"Add", "Add", "Sub", "Mul", "Reshape"}[random.IntN(5)]; {
				case op == "Reshape":
					y = b.Op("Squeeze", b.Op("Unsqueeze", y, tensor.Vector[int64](0)), tensor.Vector[int64](0))
				case random.IntN(4) == 0:
					y = b.Op(op, y, tensor.Scalar[float32](1.5))
				default:
					y = b.Op(op, y, b.Random(1, width))
				}
			}
		}
		ref := b.Model(y)
		cand := fixture.Quantize(t, ref, fixture.Samples(b, 4, shape...), []plan.Form{plan.QDQ, plan.QOperator}[seed/2%2], recipe.Recipe{})
		if left := cut(t, ref, cand).Unmatched(); len(left.Reference)+len(left.Candidate) > 0 {
			t.Errorf("seed %d leaves %+v of\n%s", seed, left, ref.Graph)
		}
	}
}
