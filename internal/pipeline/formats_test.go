package pipeline

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/recipe"
	"qtool/internal/sensitivity"
	"qtool/internal/tensor"
)

func TestEachFormatIsWrittenAndRuns(t *testing.T) {
	for _, c := range []struct {
		backend, recipe string
		// stored is a type that some constant must have, and noise the most that the output may.
		stored tensor.DType
		noise  float64
	}{
		{"onnxruntime", "float16", tensor.Float16, 1e-5}, {"openvino", "bfloat16", tensor.BFloat16, 1e-3},
		{"tensorrt", "int8", tensor.Float16, 1e-2}, {"tensorrt", "float8", tensor.Float8E4M3FN, 0.03},
		{"tensorrt", "nvfp4", tensor.Float4E2M1, 0.2}, {"tensorrt", "mxfp8", tensor.Float8E4M3FN, 0.03},
		{"onnx", "mxfp4", tensor.Float8E8M0, 0.2}, {"onnxruntime", "int2-weights", tensor.Uint8, 0.7},
	} {
		b := irtest.New(17)
		hidden := b.Op("Relu", b.Op("MatMul", b.Input("x", tensor.Float32, 8, 32), b.Weight(32, 32)))
		job := jobFor(b.Model(b.Op("MatMul", hidden, b.Weight(32, 32))), 12)
		job.Backend, job.Recipe = must(backend.Load(c.backend)), must(recipe.Load(c.recipe))
		m := must(job.Run(t.Context())).Model
		if !slices.ContainsFunc(m.Graph.Initializers(), func(v *ir.Value) bool { return v.Const.Type == c.stored }) {
			t.Errorf("%s has no constant of %s", c.recipe, c.stored)
		}
		noise := must(must(sensitivity.NewYardstick(t.Context(), job.Model, job.Data, 1)).Noise(t.Context(), m)).Total
		if noise == 0 || !(noise < c.noise) {
			t.Errorf("%s has the noise %g, want under %g", c.recipe, noise, c.noise)
		}
		prepared := must(Open(must(onnxio.Decode(must(onnxio.Encode(must(job.Prepare(t.Context())).Model))))))
		if staged := must(job.finish(t.Context(), prepared)); !bytes.Equal(must(onnxio.Encode(staged.Model)), must(onnxio.Encode(m))) {
			t.Errorf("%s gives other bytes in stages", c.recipe)
		}
	}
}

func TestAFormatThatTheTargetLacksNamesOneThatHasIt(t *testing.T) {
	job := smallJob(2)
	job.Recipe = must(recipe.Load("nvfp4"))
	if _, err := job.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "tensorrt can") {
		t.Errorf("got %v", err)
	}
}
