package numsuite_test

import (
	"math"
	"slices"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/numsuite"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/recipe"
	"qtool/internal/tensor"
)

var allViews = numsuite.Options{Weights: true, Propagation: true, Shadows: true}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// positive returns values from 0.2 to about 5.
func positive(b *irtest.Builder, n int) *tensor.Tensor {
	t := b.Random(0.6, n)
	for i, v := range t.Floats() {
		t.Floats()[i] = float32(math.Exp(float64(v)))
	}
	return t
}

// network has Conv, Conv_1 (depthwise), Conv_2, Add, MaxPool and Gemm, with normalisations to fold and channels to equalise.
func network() (*ir.Model, *dataset.Set) {
	b := irtest.New(13)
	normalised := func(x *ir.Value) *ir.Value {
		return b.Op("BatchNormalization", x, positive(b, 8), b.Random(0.2, 8), b.Random(0.2, 8), positive(b, 8))
	}
	pads := ir.Ints("pads", 1, 1, 1, 1)
	first := b.Op("Relu", normalised(b.Op("Conv", b.Input("x", tensor.Float32, 1, 3, 8, 8), b.Weight(8, 3, 3, 3), pads)))
	y := b.Op("Relu", normalised(b.Op("Conv", first, b.Weight(8, 1, 3, 3), pads, ir.Int("group", 8))))
	y = b.Op("Relu", b.Op("Add", b.Op("Conv", y, b.Weight(8, 8, 1, 1), b.Weight(8)), first))
	y = b.Op("Flatten", b.Op("MaxPool", y, ir.Ints("kernel_shape", 2, 2), ir.Ints("strides", 2, 2)))
	m := b.Model(b.Op("Gemm", y, b.Weight(10, 128), b.Weight(10), ir.Int("transB", 1)))
	return m, samples(b, 24, 1, 3, 8, 8)
}

// perceptron has MatMul, MatMul_1 and MatMul_2 side by side, and MatMul_3 after them.
func perceptron() (*ir.Model, *dataset.Set) {
	b := irtest.New(13)
	x := b.Input("x", tensor.Float32, 1, 6, 32)
	linear := func(x *ir.Value) *ir.Value { return b.Op("Add", b.Op("MatMul", x, b.Weight(32, 32)), b.Weight(32)) }
	y := b.Op("Add", b.Op("Mul", b.Op("Tanh", linear(x)), linear(x)), linear(x))
	return b.Model(linear(b.Op("Tanh", y))), samples(b, 16, 1, 6, 32)
}

func samples(b *irtest.Builder, n int, shape ...int) *dataset.Set {
	feeds := make([][]*tensor.Tensor, n)
	for i := range feeds {
		feeds[i] = []*tensor.Tensor{b.Random(1, shape...)}
	}
	return dataset.FromTensors(feeds)
}

func quantize(t *testing.T, m *ir.Model, data *dataset.Set, format plan.Form, recipe recipe.Recipe) *ir.Model {
	t.Helper()
	return must(pipeline.Job{Model: m, Backend: must(backend.Load("onnxruntime-vnni")), Recipe: &recipe, Data: data, Form: format}.Run(t.Context())).Model
}

func rules(list ...recipe.Rule) recipe.Recipe { return recipe.Recipe{Rules: list} }

func compare(t *testing.T, ref, cand *ir.Model, data *dataset.Set, opts numsuite.Options) *numsuite.Report {
	t.Helper()
	r, err := numsuite.Compare(t.Context(), ref, cand, data, opts)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func layerNamed(t *testing.T, r *numsuite.Report, name string) *numsuite.Layer {
	t.Helper()
	i := slices.IndexFunc(r.Layers, func(l numsuite.Layer) bool { return l.Name == name })
	if i < 0 {
		t.Fatalf("no layer %s among %v", name, layerNames(r))
	}
	return &r.Layers[i]
}

func layerNames(r *numsuite.Report) (names []string) {
	for _, l := range r.Layers {
		names = append(names, l.Name)
	}
	return names
}

// anonymous returns m as a tool that keeps no name and no handle would write it.
func anonymous(m *ir.Model) *ir.Model {
	for n := range m.Nodes() {
		n.Name, n.Sources = "", nil
	}
	return renamed(m)
}

func renamed(m *ir.Model) *ir.Model {
	names := ir.NewNames(m)
	for v := range m.Values() {
		v.Name = names.Fresh("v")
	}
	return m
}

// fakeQuantized passes x through uint8.
func fakeQuantized(b *irtest.Builder, x *ir.Value, scale float32, zero uint8) *ir.Value {
	s, z := b.Const(tensor.Scalar(scale)), b.Const(tensor.Scalar(zero))
	return b.Op("DequantizeLinear", b.Op("QuantizeLinear", x, s, z), s, z)
}

func near(t *testing.T, what string, got, want, within float64) {
	t.Helper()
	if !(math.Abs(got-want) <= within) {
		t.Errorf("%s is %.4f, want %.4f within %g", what, got, want, within)
	}
}
