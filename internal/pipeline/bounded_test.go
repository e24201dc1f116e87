package pipeline

import (
	"sync/atomic"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/ir/irtest"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

// Only calibration can be sharded, so whatever else a recipe takes from the data must not grow with it.
func TestOnlyCalibrationGrowsWithTheSamples(t *testing.T) {
	for _, c := range []struct{ backend, recipe string }{
		{"onnxruntime", "int8"}, {"onnxruntime", "int16-activations"}, {"onnxruntime", "dynamic"}, {"onnxruntime", "float16"},
		{"openvino", "bfloat16"}, {"tensorrt", "int8"}, {"tensorrt", "float8"}, {"tensorrt", "nvfp4"},
	} {
		b := irtest.New(17)
		hidden := b.Op("Relu", b.Op("MatMul", b.Input("x", tensor.Float32, 8, 32), b.Weight(32, 32)))
		job := Job{Model: b.Model(b.Op("MatMul", hidden, b.Weight(32, 32))), Backend: must(backend.Load(c.backend)), Recipe: must(recipe.Load(c.recipe))}
		job.Recipe.Default.Rounding = "nearest"
		feed := []*tensor.Tensor{b.Random(1, 8, 32)}
		uncalibrated := func(samples int) int {
			var reads atomic.Int64
			job.Data = dataset.Computed(make([]string, samples), nil, func(int) ([]*tensor.Tensor, error) {
				reads.Add(1)
				return feed, nil
			})
			if prepared := must(job.Prepare(t.Context())); len(prepared.Plan.Observed) > 0 {
				must(job.Calibrate(t.Context(), prepared))
				return int(reads.Load()) - samples
			}
			return int(reads.Load())
		}
		if few, many := uncalibrated(1000), uncalibrated(3000); few != many {
			t.Errorf("%s for %s reads %d samples of 1000 outside calibration, and %d of 3000", c.recipe, c.backend, few, many)
		}
	}
}
