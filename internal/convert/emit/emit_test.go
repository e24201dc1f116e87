package emit_test

import (
	"strings"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/ir/irtest"
	"qtool/internal/pipeline"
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

// written quantizes three convolutions in a row, with other settings for the middle one, and lists the operators
// that are not Q or DQ.
func written(t *testing.T, form plan.Form, middle recipe.Settings, change func(*backend.Backend)) string {
	b := irtest.New(17)
	v := b.Input("x", tensor.Float32, 1, 4, 4, 4)
	for range 3 {
		v = b.Op("Relu", b.Op("Conv", v, b.Weight(4, 4, 1, 1), b.Weight(4)))
	}
	job := pipeline.Job{
		Model: b.Model(v), Backend: must(backend.Load("onnxruntime")), Form: form,
		Recipe: &recipe.Recipe{Default: recipe.Settings{Mode: plan.Static}, Rules: []recipe.Rule{{Name: "Conv_1", Settings: middle}}},
		Data:   dataset.FromTensors([][]*tensor.Tensor{{b.Random(1, 1, 4, 4, 4)}}),
	}
	if change != nil {
		change(job.Backend)
	}
	var ops []string
	for n := range must(job.Run(t.Context())).Model.Nodes() {
		if !n.Is("QuantizeLinear", "DequantizeLinear") {
			ops = append(ops, n.Op)
		}
	}
	return strings.Join(ops, " ")
}

func TestWhatEachFormAndModeWrites(t *testing.T) {
	float, storage := recipe.Settings{Float: new(true)}, recipe.Settings{Mode: plan.Storage}
	unshielded := func(b *backend.Backend) { b.Workarounds = nil }
	for name, c := range map[string]struct{ got, want string }{
		"ranges absorb the clamps":      {written(t, plan.QDQ, recipe.Settings{}, nil), "Conv Conv Conv"},
		"operators":                     {written(t, plan.QOperator, recipe.Settings{}, nil), "QLinearConv QLinearConv QLinearConv"},
		"a float layer is shielded":     {written(t, plan.QDQ, float, nil), "Conv Sum Conv Relu Conv"},
		"only where the backend asks":   {written(t, plan.QDQ, float, unshielded), "Conv Conv Relu Conv"},
		"stored weights are shielded":   {written(t, plan.QOperator, storage, nil), "QLinearConv Cast Mul Sum Conv Relu QLinearConv"},
		"fakequant keeps weights float": {written(t, plan.FakeQuant, storage, unshielded), "Conv Conv Relu Conv"},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %s, want %s", name, c.got, c.want)
		}
	}
}
