package numsuite_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

// through returns a model of one input x with the given shape.
func through(body func(b *irtest.Builder, x *ir.Value) *ir.Value, shape ...int) *ir.Model {
	b := irtest.New(13)
	y := body(b, b.Input("x", tensor.Float32, shape...))
	y.Name = "y"
	return b.Model(y)
}

func identity(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Identity", x) }

func adding(values ...float32) func(*irtest.Builder, *ir.Value) *ir.Value {
	return func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Add", x, tensor.Vector(values...)) }
}

func rowsOf(rows ...[]float32) *dataset.Set {
	var feeds [][]*tensor.Tensor
	for _, row := range rows {
		feeds = append(feeds, []*tensor.Tensor{tensor.Of(row, 1, len(row))})
	}
	return dataset.FromTensors(feeds)
}

func TestMetrics(t *testing.T) {
	data := rowsOf([]float32{30, 40}, []float32{3, 4})
	o := compare(t, through(identity, 1, 2), through(adding(1, -2), 1, 2), data, numsuite.Options{}).Outputs[0]
	near(t, "SQNR", o.SQNR, 10*math.Log10(2525.0/10), 1e-9)
	near(t, "cosine", o.Cosine, (30*31+40*38+3*4+4*2)/math.Sqrt(2525*(31*31+38*38+4*4+2*2)), 1e-9)
	near(t, "MSE", o.MSE, 2.5, 0)
	near(t, "normalised L2", o.NormalizedL2, math.Sqrt(10.0/2525), 1e-9)
	near(t, "largest error", o.MaxError, 2, 0)
	near(t, "the worst sample's SQNR", o.WorstSampleSQNR, 10*math.Log10(5), 1e-9)
	if o.WorstSample != "data[1]" {
		t.Errorf("the worst sample is %s", o.WorstSample)
	}
	if same := compare(t, through(identity, 1, 2), through(identity, 1, 2), data, allViews).Outputs[0]; same.SQNR != numsuite.ExactSQNR || same.Cosine != 1 || same.Poor() {
		t.Errorf("a model against itself: %+v", same)
	}
}

func TestNaNIsFlaggedAndMissesAnyGoal(t *testing.T) {
	r := compare(t, through(identity, 1, 2), through(adding(0, float32(math.NaN())), 1, 2), rowsOf([]float32{1, 2}), allViews)
	if o := r.Outputs[0]; o.NonFinite != 1 || !o.Poor() || o.Flags[0].Kind != numsuite.NonFinite || r.Layers[0].Flags[0].Kind != numsuite.NonFinite {
		t.Errorf("got %+v", r)
	}
	if misses := (numsuite.Goal{MinSQNR: new(10.0)}).Misses(r.Outputs, nil); len(misses) != 1 {
		t.Errorf("misses: %v", misses)
	}
}

// detector joins four coordinates up to 640 and two scores up to 1, and quantizes the result with one scale.
func detector(scale float32) *ir.Model {
	return through(func(b *irtest.Builder, x *ir.Value) *ir.Value {
		boxes := b.Op("Mul", b.Op("Sigmoid", b.Op("MatMul", x, b.Weight(8, 4))), tensor.Scalar[float32](640))
		y := b.Op("Concat", boxes, b.Op("Sigmoid", b.Op("MatMul", x, b.Weight(8, 2))), ir.Int("axis", 2))
		if scale == 0 {
			return y
		}
		return fakeQuantized(b, y, scale, 0)
	}, 1, 20, 8)
}

func TestScoresThatDieBesideBoxesAreFlagged(t *testing.T) {
	opts := allViews
	opts.AdviseBelow = numsuite.GoodSQNR
	r := compare(t, detector(0), detector(640.0/255), samples(irtest.New(13), 4, 1, 20, 8), opts)
	o := r.Outputs[0]
	if o.Cosine < 0.9999 || o.SQNR < 40 || !o.Poor() || len(o.Flags) != 2 {
		t.Fatalf("got %+v", o)
	}
	for i, kind := range []string{numsuite.DeadChannels, numsuite.SmallScale} {
		if f := o.Flags[i]; f.Kind != kind || *f.Axis != 2 || !slices.Equal(f.Channels, []int{4, 5}) {
			t.Errorf("flag %d is %+v", i, f)
		}
	}
	if r.Advice == nil || !slices.Equal(r.Advice.Rules, []string{`{name: "Concat", float: true}`}) {
		t.Errorf("advice: %+v", r.Advice)
	}
}

func TestAHealthyModelHasNoFlags(t *testing.T) {
	m, data := network()
	opts := allViews
	opts.AdviseBelow = numsuite.GoodSQNR
	r := compare(t, m, quantize(t, m, data, plan.QDQ, rules()), data, opts)
	if len(r.Outputs[0].Flags) > 0 || r.Advice != nil || slices.ContainsFunc(r.Layers, func(l numsuite.Layer) bool { return l.Flags != nil }) {
		t.Errorf("got %+v", r)
	}
}

func TestIntegerInputsAndOutputs(t *testing.T) {
	m, data := network()
	cand := quantize(t, m, data, plan.QDQ, recipe.Recipe{IO: recipe.IO{Inputs: tensor.Uint8, Outputs: tensor.Uint8}})
	for _, opts := range []numsuite.Options{{}, allViews} {
		if o := compare(t, m, cand, data, opts).Outputs[0]; o.SQNR < 28 || o.SQNR > 50 {
			t.Errorf("got %+v", o)
		}
	}
}

func TestAccuracy(t *testing.T) {
	// The candidate favours class 1: that spoils the first row, and mends the third.
	data := rowsOf([]float32{2, 1, 0, 0, 0, 0, -1}, []float32{9, 1, 0, 0, 0, 0, -1}, []float32{2, 1, 0, 0, 0, 0, -1}, []float32{9, 1, 0, 0, 0, 0, -1}, []float32{2, 1, 0, 0, 0, 0, -1})
	ref, cand := through(identity, 1, 7), through(adding(0, 2, 0, 0, 0, 0, 0), 1, 7)
	opts := numsuite.Options{Accuracy: true, Labels: [][]int64{{0}, {0}, {1}, {6}, {0}}}
	a := compare(t, ref, cand, data, opts).Accuracy
	got := []float64{a.Reference.Top1.Percent, a.Candidate.Top1.Percent, a.Reference.Top5.Percent, a.Agreement.Percent, a.Drop.Percent}
	if want := []float64{60, 40, 80, 40, 20}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	near(t, "the low end of 2 in 5", a.Agreement.Low, 11.76, 0.01)
	near(t, "the high end of 2 in 5", a.Agreement.High, 76.93, 0.01)
	opts.Labels[3] = []int64{7}
	if _, err := numsuite.Compare(t.Context(), ref, cand, data, opts); err == nil || !strings.Contains(err.Error(), "data[3]: its label is 7") {
		t.Errorf("got %v", err)
	}
	opts.Labels = nil
	near(t, "the drop without labels", compare(t, ref, cand, data, opts).Accuracy.Drop.Percent, 60, 0)
}

func TestModelsThatDoNotBelongTogether(t *testing.T) {
	wider := through(func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Concat", x, x, ir.Int("axis", 1)) }, 1, 2)
	extra := through(func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Add", x, b.Input("z", tensor.Float32, 1)) }, 1, 2)
	for want, cand := range map[string]*ir.Model{"[1 2] in the reference and [1 4] in the candidate": wider, `has an input "z"`: extra} {
		if _, err := numsuite.Compare(t.Context(), through(identity, 1, 2), cand, rowsOf([]float32{1, 2}), allViews); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
