package metrics_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite/fixture"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/tensor"
)

func score(t *testing.T, ref, cand *ir.Model, data *dataset.Set, scoring metrics.Scoring) *metrics.Result {
	t.Helper()
	r, err := metrics.NewJudge(ref, data, scoring, 0).Score(t.Context(), cand)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestMetrics(t *testing.T) {
	data := fixture.RowsOf([]float32{30, 40}, []float32{3, 4})
	o := score(t, fixture.Through(fixture.Identity, 1, 2), fixture.Through(fixture.Adding(1, -2), 1, 2), data, metrics.Scoring{}).Outputs[0]
	fixture.Near(t, "SQNR", o.SQNR, 10*math.Log10(2525.0/10), 1e-9)
	fixture.Near(t, "cosine", o.Cosine, (30*31+40*38+3*4+4*2)/math.Sqrt(2525*(31*31+38*38+4*4+2*2)), 1e-9)
	fixture.Near(t, "MSE", o.MSE, 2.5, 0)
	fixture.Near(t, "normalised L2", o.NormalizedL2, math.Sqrt(10.0/2525), 1e-9)
	fixture.Near(t, "largest error", o.MaxError, 2, 0)
	fixture.Near(t, "the worst sample's SQNR", o.WorstSampleSQNR, 10*math.Log10(5), 1e-9)
	if o.WorstSample != "data[1]" {
		t.Errorf("the worst sample is %s", o.WorstSample)
	}
	if same := score(t, fixture.Through(fixture.Identity, 1, 2), fixture.Through(fixture.Identity, 1, 2), data, metrics.Scoring{}).Outputs[0]; same.SQNR != metrics.ExactSQNR || same.Cosine != 1 || same.Poor() {
		t.Errorf("a model against itself: %+v", same)
	}
}

func TestAccuracy(t *testing.T) {
	// The candidate favours class 1: that spoils the first row, and mends the third.
	data := fixture.RowsOf([]float32{2, 1, 0, 0, 0, 0, -1}, []float32{9, 1, 0, 0, 0, 0, -1}, []float32{2, 1, 0, 0, 0, 0, -1}, []float32{9, 1, 0, 0, 0, 0, -1}, []float32{2, 1, 0, 0, 0, 0, -1})
	ref, cand := fixture.Through(fixture.Identity, 1, 7), fixture.Through(fixture.Adding(0, 2, 0, 0, 0, 0, 0), 1, 7)
	opts := metrics.Scoring{Accuracy: true, Labels: [][]int64{{0}, {0}, {1}, {6}, {0}}}
	a := score(t, ref, cand, data, opts).Accuracy
	got := []float64{a.Reference.Top1.Percent, a.Candidate.Top1.Percent, a.Reference.Top5.Percent, a.Agreement.Percent, a.Drop.Percent}
	if want := []float64{60, 40, 80, 40, 20}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	fixture.Near(t, "the low end of 2 in 5", a.Agreement.Low, 11.76, 0.01)
	fixture.Near(t, "the high end of 2 in 5", a.Agreement.High, 76.93, 0.01)
	opts.Labels[3] = []int64{7}
	if _, err := metrics.NewJudge(ref, data, opts, 0).Score(t.Context(), cand); err == nil || !strings.Contains(err.Error(), "data[3]: its label is 7") {
		t.Errorf("got %v", err)
	}
	opts.Labels = nil
	fixture.Near(t, "the drop without labels", score(t, ref, cand, data, opts).Accuracy.Drop.Percent, 60, 0)
}

func TestModelsThatDoNotBelongTogether(t *testing.T) {
	wider := fixture.Through(func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Concat", x, x, ir.Int("axis", 1)) }, 1, 2)
	extra := fixture.Through(func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Add", x, b.Input("z", tensor.Float32, 1)) }, 1, 2)
	for want, cand := range map[string]*ir.Model{"[1 2] in the reference and [1 4] in the candidate": wider, `has an input "z"`: extra} {
		if _, err := metrics.NewJudge(fixture.Through(fixture.Identity, 1, 2), fixture.RowsOf([]float32{1, 2}), metrics.Scoring{}, 0).Score(t.Context(), cand); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
