package numsuite_test

import (
	"math"
	"slices"
	"testing"

	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

func TestNaNIsFlaggedAndMissesAnyGoal(t *testing.T) {
	r := compare(t, fixture.Through(fixture.Identity, 1, 2), fixture.Through(fixture.Adding(0, float32(math.NaN())), 1, 2), fixture.RowsOf([]float32{1, 2}), allViews)
	if o := r.Outputs[0]; o.NonFinite != 1 || !o.Poor() || o.Flags[0].Kind != metrics.NonFinite || r.Layers[0].Flags[0].Kind != metrics.NonFinite {
		t.Errorf("got %+v", r)
	}
	if misses := (metrics.Goal{MinSQNR: new(10.0)}).Misses(r.Outputs, nil); len(misses) != 1 {
		t.Errorf("misses: %v", misses)
	}
}

func TestScoresThatDieBesideBoxesAreFlagged(t *testing.T) {
	opts := allViews
	opts.Advice = adviceBelow(metrics.GoodSQNR)
	r := compare(t, fixture.Detector(0), fixture.Detector(640.0/255), fixture.Samples(irtest.New(13), 4, 1, 20, 8), opts)
	o := r.Outputs[0]
	if o.Cosine < 0.9999 || o.SQNR < 40 || !o.Poor() || len(o.Flags) != 2 {
		t.Fatalf("got %+v", o)
	}
	for i, kind := range []string{metrics.DeadChannels, metrics.SmallScale} {
		if f := o.Flags[i]; f.Kind != kind || *f.Axis != 2 || !slices.Equal(f.Channels, []int{4, 5}) {
			t.Errorf("flag %d is %+v", i, f)
		}
	}
	// The default recipe never gives such an output one scale.
	if r.Advice == nil || len(r.Advice.Rules) > 0 {
		t.Errorf("advice: %+v", r.Advice)
	}
}

func TestAHealthyModelHasNoFlags(t *testing.T) {
	m, data := fixture.Network()
	opts := allViews
	opts.Advice = adviceBelow(metrics.GoodSQNR)
	r := compare(t, m, fixture.Quantize(t, m, data, plan.QDQ, rules()), data, opts)
	if len(r.Outputs[0].Flags) > 0 || r.Advice != nil || slices.ContainsFunc(r.Layers, func(l numsuite.Layer) bool { return l.Flags != nil }) {
		t.Errorf("got %+v", r)
	}
}

func TestIntegerInputsAndOutputs(t *testing.T) {
	m, data := fixture.Network()
	cand := fixture.Quantize(t, m, data, plan.QDQ, recipe.Recipe{IO: recipe.IO{Inputs: tensor.Uint8, Outputs: tensor.Uint8}})
	for _, opts := range []numsuite.Options{{}, allViews} {
		if o := compare(t, m, cand, data, opts).Outputs[0]; o.SQNR < 28 || o.SQNR > 50 {
			t.Errorf("got %+v", o)
		}
	}
}
