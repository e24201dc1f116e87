package tune

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"qtool/internal/backend"
	"qtool/internal/choose"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/onnxio"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/prepare"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// fragile is a chain of five MatMuls. The input of MatMul_2 has one channel that dwarfs the others and is not read.
func fragile(target string) pipeline.Job {
	b := irtest.New(13)
	v := b.Input("x", tensor.Float32, 8, 16)
	for i := range 5 {
		w := b.Random(0.25, 16, 16)
		if i == 2 {
			outlier := make([]float32, 16)
			outlier[0] = 200
			v = b.Op("Max", v, tensor.Vector(outlier...))
			clear(w.Floats()[:16])
		}
		v = b.Op("Tanh", b.Op("MatMul", v, w))
	}
	feeds := make([][]*tensor.Tensor, 18)
	for i := range feeds {
		feeds[i] = []*tensor.Tensor{b.Random(1, 8, 16)}
	}
	wanted := &recipe.Recipe{Format: 1, Steps: recipe.Steps{Smooth: new(false), Equalize: new(false)}}
	wanted.Default.Activations.Bits = 8
	return pipeline.Job{Model: b.Model(v), Backend: must(backend.Load(target)), Recipe: wanted, Data: dataset.FromTensors(feeds)}
}

func tune(t *testing.T, target string, change func(*Options)) *Result {
	t.Helper()
	job := fragile(target)
	opts := Options{Job: job, Goal: metrics.Goal{MinSQNR: new(25.0)}, MaxLifted: 0.75, Budget: time.Hour}
	change(&opts)
	r, err := Run(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestOnlyTheLayerAtFaultIsLifted(t *testing.T) {
	for target, to := range map[string]string{"onnxruntime": "storage", "qnn": "16 bits"} {
		r := tune(t, target, func(*Options) {})
		if r.Steps[0].SQNR > 15 || len(r.Misses) > 0 || r.Outputs[0].SQNR < 25 {
			t.Errorf("%s: steps %+v, misses %v", target, r.Steps, r.Misses)
		}
		if !slices.ContainsFunc(r.Lifted, func(l choose.Lift) bool { return l.Name == "MatMul_2" && l.To == to }) || to == "storage" && len(r.Lifted) != 1 {
			t.Errorf("%s: lifted %+v", target, r.Lifted)
		}
	}
}

func TestAGoalThatIsMetCostsNothing(t *testing.T) {
	r := tune(t, "onnxruntime", func(o *Options) { o.Goal.MinSQNR = new(-10.0) })
	if len(r.Steps) != 1 || len(r.Recipe.Rules) > 0 || len(r.Misses) > 0 {
		t.Errorf("got %+v", r)
	}
}

func TestAGoalOutOfReachGivesTheBestResult(t *testing.T) {
	r := tune(t, "onnxruntime", func(o *Options) { o.Goal.MinSQNR, o.MaxLifted = new(90.0), 1 })
	quantized := slices.ContainsFunc(r.Summary.Layers, func(l plan.Layer) bool { return l.Weight() != nil })
	if len(r.Misses) != 1 || len(r.Lifted) < 4 || !quantized || r.Outputs[0].SQNR < 30 {
		t.Errorf("got %+v", r)
	}
	if r = tune(t, "onnxruntime", func(o *Options) { o.MaxLifted = 0 }); len(r.Misses) != 1 || len(r.Lifted) > 0 {
		t.Errorf("with nothing to spend: %+v", r)
	}
}

func TestAnAccuracyGoalNeedsNoLabels(t *testing.T) {
	r := tune(t, "onnxruntime", func(o *Options) { o.Goal = metrics.Goal{MaxDrop: new(15.0)} })
	if *r.Steps[0].Drop <= 15 || r.Accuracy.Drop.Percent > 15 || len(r.Misses) > 0 || r.Accuracy.Rows != 6*8 {
		t.Errorf("steps %+v, accuracy %+v", r.Steps, r.Accuracy)
	}
}

func TestASpentBudgetStillGivesAModel(t *testing.T) {
	r := tune(t, "onnxruntime", func(o *Options) { o.Budget = time.Nanosecond })
	if !r.TimedOut || len(r.Steps) != 1 || len(r.Misses) != 1 || r.Model == nil {
		t.Errorf("got %+v", r)
	}
}

func TestJobsChangeNothing(t *testing.T) {
	a, b := tune(t, "onnxruntime", func(o *Options) { o.Jobs = 1 }), tune(t, "onnxruntime", func(o *Options) { o.Jobs = 4 })
	if !bytes.Equal(must(onnxio.Encode(a.Model)), must(onnxio.Encode(b.Model))) || !slices.Equal(a.Steps, b.Steps) {
		t.Errorf("steps %+v and %+v", a.Steps, b.Steps)
	}
}

func TestSplitKeepsItsPartsApart(t *testing.T) {
	for n := fewestSamples; n < 40; n++ {
		fit, held, positions, err := split(dataset.FromTensors(make([][]*tensor.Tensor, n)), 8)
		if err != nil || held.Len() != min(n/3, 8) || fit.Len()+held.Len() != n {
			t.Fatalf("%d samples: %v, %v", n, positions, err)
		}
		for i := range fit.Len() {
			if row, _ := fit.Rows(i); slices.Contains(positions, row) {
				t.Errorf("%d samples: sample %d is in both parts", n, row)
			}
		}
	}
	if _, _, _, err := split(dataset.FromTensors(make([][]*tensor.Tensor, 2)), 0); err == nil || !strings.Contains(err.Error(), "at least 3 samples") {
		t.Errorf("got %v", err)
	}
}

func TestSweepGivesEachLayerTheFirstRecipeThatIsEnough(t *testing.T) {
	job := fragile("onnxruntime")
	base := job.Recipe
	wide := Vary(base, "wide", recipe.Settings{Activations: recipe.IntegerChoice{Bits: 16}})
	opts := SweepOptions{Job: job, Variants: []Variant{{"base", base}, wide}, Choosing: Choosing{Enough: 28}}
	r, wanted, err := Sweep(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	if len(r.Layers) != 5 || r.Layers[2].Best != 1 || len(wanted.Rules) != 1 || wanted.Rules[0].Name != "MatMul_2" || wanted.Rules[0].Activations.Type != tensor.Uint16 {
		t.Fatalf("layers %+v, rules %+v", r.Layers, wanted.Rules)
	}
	if before, mixed := r.Recipes[0].Outputs[0].SQNR, r.Mixed.Outputs[0].SQNR; mixed < before+15 {
		t.Errorf("the mixed recipe gives %.1f dB, from %.1f", mixed, before)
	}
	// A column of the table is what compare finds in that recipe's model.
	fit, _, _, _ := split(job.Data, heldForSweep)
	job.Data = fit
	alone := must(withRecipe(job, wide.Recipe).Run(t.Context()))
	for _, l := range must(numsuite.Compare(t.Context(), job.Model, alone.Model, fit, numsuite.Options{Shadows: true})).Layers {
		if i := slices.IndexFunc(r.Layers, func(s numsuite.SweptLayer) bool { return s.Name == l.Name }); i >= 0 && *r.Layers[i].LocalSQNR[1] != *l.LocalSQNR {
			t.Errorf("%s: %v in the sweep and %v alone", l.Name, *r.Layers[i].LocalSQNR[1], *l.LocalSQNR)
		}
	}
}

func TestTheRecipeNamesOnlyTheUsersNodes(t *testing.T) {
	// Smoothing gives the last product a Mul of its own, between quantized layers.
	b := irtest.New(13)
	gain := slices.Repeat([]float32{1}, 16)
	gain[0] = 50
	x := b.Op("Mul", b.Input("x", tensor.Float32, 8, 16, 1, 1), tensor.Of(gain, 16, 1, 1))
	pooled := b.Op("Flatten", b.Op("Add", b.Op("Conv", x, b.Weight(16, 1, 1, 1), ir.Int("group", 16)), x))
	last := b.Random(0.3, 16, 16)
	clear(last.Floats()[:16])
	feeds := make([][]*tensor.Tensor, 18)
	for i := range feeds {
		feeds[i] = []*tensor.Tensor{b.Random(1, 8, 16, 1, 1)}
	}
	r := tune(t, "onnxruntime", func(o *Options) {
		o.Model, o.Data, o.Recipe = b.Model(b.Op("Gemm", pooled, last)), dataset.FromTensors(feeds), &recipe.Recipe{}
		o.Goal.MinSQNR, o.MaxLifted = new(60.0), 1
	})
	if r.Model.NodesByName()["Gemm_smooth"] == nil || len(r.Recipe.Rules) == 0 {
		t.Fatalf("nothing was smoothed or lifted:\n%s", r.Model.Graph)
	}
	if err := prepare.CheckSelectors(b.Model(b.Graph.Outputs()...), r.Recipe); err != nil {
		t.Error(err)
	}
}
