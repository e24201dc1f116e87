package pipeline

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func jobFor(m *ir.Model, samples int) Job {
	var shape []int
	for _, dim := range m.Graph.Feeds()[0].Type.Shape {
		shape = append(shape, dim.Size)
	}
	random, feeds := irtest.New(17), make([][]*tensor.Tensor, samples)
	for i := range feeds {
		feeds[i] = []*tensor.Tensor{random.Random(1, shape...)}
	}
	return Job{Model: m, Backend: must(backend.Load(backend.Default)), Recipe: &recipe.Recipe{}, Data: dataset.FromTensors(feeds)}
}

func smallJob(samples int) Job {
	b := irtest.New(17)
	hidden := b.Op("Tanh", b.Op("MatMul", b.Input("x", tensor.Float32, 1, 16), b.Weight(16, 16)))
	return jobFor(b.Model(b.Op("MatMul", hidden, b.Weight(16, 16))), samples)
}

func TestTheStagesGiveTheBytesOfOneRun(t *testing.T) {
	job := smallJob(12)
	float := must(onnxio.Encode(job.Model))
	stored := must(onnxio.Decode(must(onnxio.Encode(must(job.Prepare(t.Context())).Model))))
	prepared := must(Open(stored))
	staged := must(job.Convert(t.Context(), prepared, must(job.Calibrate(t.Context(), prepared))))
	if !bytes.Equal(must(onnxio.Encode(staged.Model)), must(onnxio.Encode(must(job.Run(t.Context())).Model))) {
		t.Error("the models differ")
	}
	if !bytes.Equal(float, must(onnxio.Encode(job.Model))) {
		t.Error("the float model was changed")
	}
}

func TestACachedRunGivesEveryStagesWarnings(t *testing.T) {
	job := smallJob(3)
	job.Recipe.Default.Activations.Bits = 16
	job.Backend.Formats, job.Form = []plan.Form{plan.QDQ}, plan.QOperator
	var heard []string
	job.Warn = func(warning string) { heard = append(heard, warning) }
	want := must(job.Run(t.Context())).Warnings
	if len(want) != 3 || !slices.Equal(heard, want) {
		t.Fatalf("heard %q and kept %q, want one warning from each stage", heard, want)
	}
	job.Cache = &Cache{}
	for range 2 {
		if got := must(job.Run(t.Context())).Warnings; !slices.Equal(got, want) {
			t.Errorf("with a cache: %q, want %q", got, want)
		}
	}
}

// cachedJob counts its passes of calibration.
func cachedJob(passes *int) Job {
	job := smallJob(12)
	job.Cache = &Cache{}
	job.Progress = func(label string, _ int) (step, done func()) {
		if label == "calibrating" {
			*passes++
		}
		return func() {}, func() {}
	}
	return job
}

func TestTheCacheCalibratesOnceForEachRewriting(t *testing.T) {
	passes := 0
	job := cachedJob(&passes)
	for _, c := range []struct {
		settings recipe.Settings
		passes   int
	}{{recipe.Settings{}, 1}, {recipe.Settings{Observer: "minmax"}, 1}, {recipe.Settings{Smoothing: new(0.9)}, 2}, {recipe.Settings{}, 2}} {
		job.Recipe = &recipe.Recipe{Default: c.settings.With(recipe.Settings{Mode: plan.Static})}
		if must(job.Run(t.Context())); passes != c.passes {
			t.Errorf("%+v: %d passes so far, want %d", c.settings, passes, c.passes)
		}
	}
	job.Recipe.Rules = []recipe.Rule{{Name: "MatMull", Settings: recipe.Settings{Float: new(true)}}}
	if _, err := job.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "no node is named") {
		t.Errorf("a misspelt rule gives %v", err)
	}
}

func TestTheCacheKeepsTheRangesThatChoicesAreMadeWith(t *testing.T) {
	passes := 0
	job := cachedJob(&passes)
	first := must(job.Lifts(t.Context()))
	if second := must(job.Lifts(t.Context())); passes != 1 || !reflect.DeepEqual(first, second) {
		t.Errorf("%d passes gave the lifts %v and %v", passes, first, second)
	}
}

func TestTheCacheRunsTheFloatModelOnceForAllChecks(t *testing.T) {
	job := cachedJob(new(int))
	few, more := job.Data.Spread(2), job.Data.Spread(4)
	first := must(job.Cache.yardstick(t.Context(), job, few))
	if must(job.Cache.yardstick(t.Context(), job, more)) == first || must(job.Cache.yardstick(t.Context(), job, few)) != first {
		t.Error("yardsticks are not shared by just the checks with the same samples")
	}
}

func TestStaticRangesNeedData(t *testing.T) {
	job := smallJob(0)
	job.Data = nil
	if _, err := job.Run(t.Context()); !errors.Is(err, ErrNeedsData) {
		t.Errorf("got %v", err)
	}
	for _, mode := range []plan.Mode{plan.Dynamic, plan.WeightOnly, plan.Storage} {
		job.Recipe.Default.Mode = mode
		if layer := must(job.Run(t.Context())).Summary.Layers[0]; layer.Mode != mode {
			t.Errorf("%s gives %s", mode, layer.Mode)
		}
	}
}
