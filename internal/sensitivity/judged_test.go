package sensitivity

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func TestJudged(t *testing.T) {
	b := irtest.New(17)
	x, image := b.Input("x", tensor.Float32, 1, 4), b.Input("image", tensor.Float32, 1, 4, 2, 2)
	past := b.Input("past", tensor.Float32, 1, 4, -1, 2)
	scores := b.Op("Add", b.Op("MatMul", x, b.Weight(4, 3)), b.Weight(3))
	pooled := func(side int) *ir.Value {
		return b.Op("Flatten", b.Op("GlobalAveragePool", b.Op("Conv", image, b.Weight(3, 4, side, side))))
	}
	present := b.Op("Relu", image)
	present.Name, present.Type = "present.0.key", image.Type
	label := b.Op("ArgMax", x)
	label.Type.Elem = tensor.Int64
	for name, c := range map[string]struct {
		outputs []*ir.Value
		// want has the first output for its value unless it names another.
		want Output
	}{
		"probabilities":      {[]*ir.Value{b.Op("Identity", b.Op("Softmax", x, ir.Int("axis", 1)))}, Output{Value: x, Centred: true}},
		"softmax by channel": {[]*ir.Value{b.Op("Softmax", image, ir.Int("axis", 1))}, Output{}},
		"scores and a label": {[]*ir.Value{scores, label}, Output{Centred: true, ReadsOffset: true}},
		"scores by position": {[]*ir.Value{b.Op("MatMul", image, b.Weight(2, 3))}, Output{Centred: true}},
		"one score":          {[]*ir.Value{b.Op("Gemm", x, b.Weight(1, 4), ir.Int("transB", 1))}, Output{}},
		"pooled scores":      {[]*ir.Value{pooled(1)}, Output{Centred: true, ReadsOffset: true}},
		"pooled features":    {[]*ir.Value{pooled(2)}, Output{}},
		"a cache":            {[]*ir.Value{scores, b.Op("Concat", past, image, ir.Int("axis", 2))}, Output{Centred: true, ReadsOffset: true}},
		"a first cache":      {[]*ir.Value{scores, present}, Output{Centred: true, ReadsOffset: true}},
		"a label alone":      {[]*ir.Value{label}, Output{}},
	} {
		if c.want.Value == nil {
			c.want.Value = c.outputs[0]
		}
		if got := Judged(b.Model(c.outputs...)); !slices.Equal(got, []Output{c.want}) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestYardstickFindsQuantizedLogits(t *testing.T) {
	build := func(last func(b *irtest.Builder, x *ir.Value) *ir.Value) *ir.Model {
		b := irtest.New(17)
		y := last(b, b.Input("x", tensor.Float32, 2))
		y.Name = "y"
		m := b.Model(y)
		m.Opsets.Set(ir.MicrosoftDomain, 1)
		return m
	}
	scale, zero := tensor.Scalar[float32](2), tensor.Scalar[uint8](9)
	float := build(func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Softmax", x) })
	pairs := build(func(b *irtest.Builder, x *ir.Value) *ir.Value {
		pair := func(v *ir.Value) *ir.Value {
			return b.Op("DequantizeLinear", b.Op("QuantizeLinear", v, scale, zero), scale, zero)
		}
		return pair(b.Op("Softmax", pair(x)))
	})
	integers := build(func(b *irtest.Builder, x *ir.Value) *ir.Value {
		n := b.Node("QLinearSoftmax", 1, b.Op("QuantizeLinear", x, scale, zero), scale, zero, scale, zero, ir.Int("opset", 13))
		n.Domain = ir.MicrosoftDomain
		return b.Op("DequantizeLinear", n.Output(0), scale, zero)
	})
	data := dataset.FromTensors([][]*tensor.Tensor{{tensor.Vector[float32](0, 2.5)}, {tensor.Vector[float32](4, -2)}})
	defer func(old int64) { maxRemembered = old }(maxRemembered)
	for _, maxRemembered = range []int64{1 << 10, 8, 0} {
		for _, candidate := range []*ir.Model{pairs, integers} {
			got := noiseOf(t, float, candidate, data)
			expectNear(t, append(got.Samples, got.Total), 1e-5, 0.25/6.25, 0, 0.25/(6.25+36))
		}
	}
	broken := build(func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Softmax", b.Op("Sqrt", x)) })
	if got := noiseOf(t, float, broken, data).Total; !math.IsInf(got, 1) {
		t.Errorf("NaN has the noise %v", got)
	}
}

func TestAnOffsetCountsByHalfInScoresThatTheUserReads(t *testing.T) {
	build := func(offset float32) *ir.Model {
		b := irtest.New(17)
		y := b.Op("Gemm", b.Input("x", tensor.Float32, 1, 1), tensor.Of([]float32{1, 3}, 1, 2), tensor.Vector(offset, offset))
		y.Name = "y"
		return b.Model(y)
	}
	data := dataset.FromTensors([][]*tensor.Tensor{{tensor.Of([]float32{1}, 1, 1)}})
	expectNear(t, []float64{noiseOf(t, build(5), build(6), data).Total}, 1e-6, 0.25)
}

func TestPaddedPositionsDoNotCount(t *testing.T) {
	b := irtest.New(17)
	x, mask := b.Input("x", tensor.Float32, 1, 3, 1), b.Input("mask", tensor.Int64, 1, 3)
	m, dir := b.Model(b.Op("Neg", x)), t.TempDir()
	arrays, err := dataset.NewNPZWriter(dir, []string{x.Name, mask.Name})
	must(t, err)
	defer func() { must(t, arrays.Close()) }()
	must(t, arrays.Add(0, 0, tensor.Of([]float32{100, 2, 100}, 1, 3, 1)))
	must(t, arrays.Add(0, 1, tensor.Of([]int64{0, 1, 0}, 1, 3)))
	file, err := os.Create(filepath.Join(dir, "data.npz"))
	must(t, err)
	must(t, arrays.Write(file))
	must(t, file.Close())
	data, err := dataset.Open(file.Name(), m.Graph.Feeds(), dataset.Options{})
	must(t, err)
	defer func() { must(t, data.Close()) }()
	fixed := func(dst []float32, _ *tensor.Tensor) { copy(dst, []float32{7, 1, 9}) }
	expectNear(t, measure(t, m, data, Options{}, Source{{Value: x, Error: fixed}}), 1e-6, 0.25)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
