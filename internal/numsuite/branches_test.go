package numsuite_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

func TestLayersInBranches(t *testing.T) {
	b := irtest.New(13)
	x := b.Input("x", tensor.Float32, 4, 16)
	branch := func(name string) ir.Attr {
		return b.Subgraph(name, func(b *irtest.Builder) []*ir.Value {
			return []*ir.Value{b.Op("MatMul", b.Op("Tanh", b.Op("MatMul", x, b.Weight(16, 16))), b.Weight(16, 16))}
		})
	}
	m := b.Model(b.Op("If", b.Input("first", tensor.Bool), branch("then_branch"), branch("else_branch")))
	data := dataset.FromTensors([][]*tensor.Tensor{{b.Random(1, 4, 16), tensor.Scalar(false)}, {b.Random(1, 4, 16), tensor.Scalar(true)}})
	cand := fixture.Quantize(t, m, data, plan.QDQ, rules())
	both := compare(t, m, cand, data, allViews)
	if want := []string{"MatMul", "Tanh", "MatMul_1", "MatMul_2", "Tanh_1", "MatMul_3"}; !slices.Equal(layerNames(both), want) || len(both.Unmatched.Reference) > 0 {
		t.Fatalf("with both taken: %v, %v", layerNames(both), both.Unmatched)
	}
	one := compare(t, m, cand, data.Select([]int{0}), allViews)
	for i, l := range one.Layers {
		if idle := i < 3; l.NeverRan != idle || (l.LocalSQNR == nil) != idle || !idle && *l.LocalSQNR != *both.Layers[i].LocalSQNR {
			t.Errorf("with one branch taken: %+v", l)
		}
		if l.Op == "MatMul" && (*l.WeightSQNR < 35 || *both.Layers[i].OutputShare < 0.01) {
			t.Errorf("%s has weights of %g dB and a share of %g", l.Name, *l.WeightSQNR, *both.Layers[i].OutputShare)
		}
	}
	if notes := strings.Join(one.Notes, "\n"); !strings.Contains(notes, `the then_branch of If "If" never ran`) || strings.Contains(notes, "else_branch") {
		t.Errorf("notes: %s", notes)
	}
}

// The candidate's state grows more slowly, so its loop takes more turns than the reference's.
func TestALoopThatTheCandidateLeavesLater(t *testing.T) {
	build := func(factor float32) *ir.Model {
		b := irtest.New(17)
		body := b.Subgraph("body", func(b *irtest.Builder) []*ir.Value {
			b.Input("trip", tensor.Int64)
			b.Input("going", tensor.Bool)
			grown := b.Op("MatMul", b.Input("state", tensor.Float32, 1, 1), tensor.Of([]float32{factor}, 1, 1))
			return []*ir.Value{b.Op("Less", grown, tensor.Scalar[float32](4)), grown}
		})
		return b.Model(b.Op("Loop", tensor.Scalar[int64](9), tensor.Scalar(true), b.Input("x", tensor.Float32, 1, 1), body))
	}
	r := compare(t, build(2), build(1.75), dataset.FromTensors([][]*tensor.Tensor{{tensor.Of([]float32{1}, 1, 1)}}), allViews)
	l := layerNamed(t, r, "MatMul")
	// The reference gives 2 and 4. The candidate gives 1.75 and 3.0625, or from the reference's state 1.75 and 3.5.
	decibels := func(a, b float64) float64 { return 10 * math.Log10(20/(a*a+b*b)) }
	if math.Abs(*l.SQNR-decibels(0.25, 0.9375)) > 1e-3 || math.Abs(*l.LocalSQNR-decibels(0.25, 0.5)) > 1e-3 || *l.OutputShare != 1 {
		t.Errorf("got %g dB, %g dB of its own and a share of %g", *l.SQNR, *l.LocalSQNR, *l.OutputShare)
	}
}
