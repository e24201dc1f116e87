package cost

import (
	"slices"
	"testing"

	"qtool/internal/backend"
	"qtool/internal/dataset"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

type (
	row   = backend.CostRow
	when  = backend.CostConditions
	terms = backend.Terms
)

var static = []plan.Mode{plan.Static}

func zeros(shape ...int) []*tensor.Tensor {
	return []*tensor.Tensor{tensor.New(tensor.Float32, shape...)}
}

func traced(t *testing.T, m *ir.Model, samples ...[]*tensor.Tensor) *Shapes {
	t.Helper()
	infer.Types(m)
	shapes, err := Trace(t.Context(), m, dataset.FromTensors(samples), 1)
	if err != nil {
		t.Fatal(err)
	}
	return shapes
}

func tableOf(rows ...row) *backend.CostTable { return &backend.CostTable{Rows: rows} }

func shipped(t *testing.T, name string) *backend.CostTable {
	t.Helper()
	b, err := backend.Load(name)
	if err != nil {
		t.Fatal(err)
	}
	return b.CostTable()
}

// layerOf makes a layer of the node that computes v.
func layerOf(v *ir.Value, mode plan.Mode) plan.Layer {
	name := v.Producer().Name
	l := plan.Layer{Root: name, Nodes: []string{name}, Mode: mode, Operands: []plan.Operand{{Input: plan.Input{Node: name}, Role: plan.ActivationRole}}}
	if mode == plan.Static {
		l.Output, l.Activation.Format = plan.Own, quant.NewFormat(tensor.Uint8, false)
	}
	return l
}

func TestShapesAreInferredUnlessTheyDependOnValues(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, -1, 4)
	joined := b.Op("Concat", x, x, ir.Int("axis", 0))
	// A run would fail on this index.
	beyond := b.Op("Gather", joined, tensor.Vector[int64](100))
	if got := traced(t, b.Model(beyond), zeros(2, 4), zeros(4, 4)).Of(joined); !slices.Equal(got, []int{6, 4}) {
		t.Errorf("the mean shape is %v", got)
	}

	b = irtest.New(17)
	found := b.Op("NonZero", b.Input("x", tensor.Float32, 4))
	if got := traced(t, b.Model(found), []*tensor.Tensor{tensor.Vector[float32](1, 0, 1, 1)}).Of(found); !slices.Equal(got, []int{1, 3}) {
		t.Errorf("NonZero gives %v", got)
	}
}

func TestAmountsOfWork(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 1, 6, 10, 10)
	conv := b.Op("Conv", x, b.Weight(4, 6, 3, 3))
	attention := b.Op("MatMul", conv, conv)
	vector := b.Op("MatMul", conv, b.Weight(8))
	lookup := b.Op("Gather", b.Weight(100, 5), tensor.New(tensor.Int64, 3))
	m := b.Model(attention, vector, lookup)
	shapes := traced(t, m, zeros(1, 6, 10, 10))
	for _, c := range []struct {
		value *ir.Value
		tile  int
		want  terms
	}{
		{conv, 0, terms{Call: 1, MultiplyAdd: 256 * 54, Input: 600, Output: 256, Weight: 216, Tap: 64 * 9, Position: 64}},
		{conv, 8, terms{Call: 1, MultiplyAdd: 512 * 54, Input: 600, Output: 512, Weight: 216, Tap: 64 * 9, Position: 64}},
		{attention, 0, terms{Call: 1, MultiplyAdd: 256 * 8, Input: 512, Output: 256, Tap: 32, Position: 32}},
		{vector, 0, terms{Call: 1, MultiplyAdd: 32 * 8, Input: 256, Output: 32, Weight: 8, Tap: 4, Position: 4}},
		{lookup, 0, terms{Call: 1, Output: 15, Position: 3}},
	} {
		prices := New(m, shapes, tableOf(row{Tile: c.tile}))
		if got := prices.Amounts([]plan.Layer{layerOf(c.value, plan.Float)})[0]; got != c.want {
			t.Errorf("%s with tile %d:\n got %+v\nwant %+v", c.value.Name, c.tile, got, c.want)
		}
	}
}

func TestTheFirstRowThatMatchesWins(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 1, 8, 6, 6)
	depthwise := b.Op("Conv", x, b.Weight(8, 1, 3, 3), ir.Int("group", 8))
	pointwise := b.Op("Conv", depthwise, b.Weight(6, 8, 1, 1))
	fused := b.Op("Relu", pointwise)
	pooled := b.Op("GlobalAveragePool", fused)
	gate := b.Op("Conv", pooled, b.Weight(6, 6, 1, 1))
	excited := b.Op("Mul", fused, gate)
	scaled := b.Op("Mul", excited, tensor.Scalar(float32(2)))
	flat := b.Op("Relu", b.Op("Transpose", scaled))
	m := b.Model(flat)
	table := tableOf(
		row{When: when{Depthwise: true}},
		row{Ops: []string{"Conv"}, When: when{Multiple: 4, Taps: backend.Bounds{Max: 1}}},
		row{When: when{After: []string{"Conv"}, Tensors: 1}},
		row{Ops: []string{"Conv"}, When: when{Positions: backend.Bounds{Max: 1}, Channels: backend.Bounds{Min: 6}}},
		row{When: when{Broadcast: true}},
		row{When: when{Spatial: true, Before: []string{"Transpose"}}},
		row{},
		row{Modes: static, When: when{Wide: true}},
		row{Modes: static, Ops: []string{"Conv"}},
	)
	for i := range table.Rows {
		table.Rows[i].Nanoseconds.Call = float64(i + 1)
	}
	prices := New(m, traced(t, m, zeros(1, 8, 6, 6)), table)
	wide := layerOf(gate, plan.Static)
	wide.Activation.Format = quant.NewFormat(tensor.Uint16, false)
	for i, l := range []plan.Layer{
		layerOf(depthwise, plan.Float), layerOf(pointwise, plan.Dynamic), layerOf(fused, plan.Float),
		layerOf(gate, plan.Float), layerOf(excited, plan.Float), layerOf(scaled, plan.Static),
		layerOf(flat, plan.Float), wide, layerOf(depthwise, plan.Static),
	} {
		if got := prices.Layer(&l); got != float64(i+1) {
			t.Errorf("%s in mode %s takes row %g, want %d", l.Root, l.Mode, got, i+1)
		}
	}
}

func TestConversionsArePaidOnceWhereModesMeet(t *testing.T) {
	b := irtest.New(17)
	first := b.Op("Sigmoid", b.Input("x", tensor.Float32, 1))
	left, right := b.Op("Sigmoid", first), b.Op("Sigmoid", first)
	m := b.Model(left, right)
	prices := New(m, traced(t, m, zeros(1)), tableOf(
		row{Ops: []string{"QuantizeLinear"}, Nanoseconds: terms{Output: 100}},
		row{Ops: []string{"DequantizeLinear"}, When: when{After: []string{"Sigmoid"}}, Nanoseconds: terms{Output: 1000}},
		row{Modes: static, Nanoseconds: terms{Call: 10}},
		row{Nanoseconds: terms{Call: 1}},
	))
	if q, dq := prices.Quantize(first), prices.Dequantize(first); q != 100 || dq != 1000 {
		t.Errorf("quantizing takes %g and dequantizing %g", q, dq)
	}
	const f, s = plan.Float, plan.Static
	for modes, want := range map[[3]plan.Mode]float64{
		{f, f, f}: 3, {s, s, s}: 2130, {s, f, f}: 1112, {f, s, s}: 2121, {s, s, f}: 2121, {plan.Dynamic, s, f}: 1112,
	} {
		layers := []plan.Layer{layerOf(first, modes[0]), layerOf(left, modes[1]), layerOf(right, modes[2])}
		if got := prices.Total(layers); got != want || prices.Float(layers) != 3 {
			t.Errorf("%v take %g, and %g in float; want %g and 3", modes, got, prices.Float(layers), want)
		}
	}
	layers := []plan.Layer{layerOf(first, s), layerOf(left, f), layerOf(right, f)}
	layers[0].Output = plan.Optional
	if got := prices.Total(layers); got != 112 {
		t.Errorf("with a static layer that writes floats, the total is %g, want 112", got)
	}
}

func TestAWrittenOutGeluIsOneOperator(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 2, 5)
	erf := b.Op("Erf", b.Op("Div", x, tensor.Scalar(float32(1.4142135))))
	m := b.Model(b.Op("Mul", b.Op("Mul", x, b.Op("Add", erf, tensor.Scalar(float32(1)))), tensor.Scalar(float32(0.5))))
	table := tableOf(row{Ops: []string{"Gelu"}, Nanoseconds: terms{Output: 1}}, row{Nanoseconds: terms{Call: 1000}})
	if got := New(m, traced(t, m, zeros(2, 5)), table).Unplanned(); got != 10 {
		t.Errorf("it takes %g, want 10", got)
	}
}

func TestShapesAndRunsAreMeansOverSamples(t *testing.T) {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, -1)
	var taken, skipped *ir.Value
	branch := func(name string, result **ir.Value) ir.Attr {
		return b.Subgraph(name, func(b *irtest.Builder) []*ir.Value {
			*result = b.Op("Sigmoid", x)
			return []*ir.Value{*result}
		})
	}
	long := b.Op("Greater", b.Op("Size", x), tensor.Scalar(int64(3)))
	m := b.Model(b.Op("If", long, branch("then_branch", &taken), branch("else_branch", &skipped)))
	table := tableOf(row{Ops: []string{"Sigmoid"}, Nanoseconds: terms{Call: 100, Output: 1}})
	for _, c := range []struct {
		lengths        [2]int
		taken, skipped float64
	}{{[2]int{4, 8}, 106, 0}, {[2]int{2, 8}, 54, 51}} {
		prices := New(m, traced(t, m, zeros(c.lengths[0]), zeros(c.lengths[1])), table)
		then, otherwise := layerOf(taken, plan.Float), layerOf(skipped, plan.Float)
		if a, b := prices.Layer(&then), prices.Layer(&otherwise); a != c.taken || b != c.skipped {
			t.Errorf("lengths %v: the branches take %g and %g, want %g and %g", c.lengths, a, b, c.taken, c.skipped)
		}
	}
}

func TestWhatPaysUnderTheShippedTables(t *testing.T) {
	for _, c := range []struct {
		backend  string
		channels int
		pays     bool
	}{
		{"onnxruntime-avx2", 3, false}, {"onnxruntime-avx2", 128, true},
		{"onnxruntime-vnni", 3, false}, {"onnxruntime-vnni", 128, true},
		{"tensorrt", 3, true},
	} {
		b := irtest.New(17)
		conv := b.Op("Conv", b.Input("x", tensor.Float32, 1, c.channels, 16, 16), b.Weight(c.channels, c.channels, 3, 3))
		m := b.Model(conv)
		prices := New(m, traced(t, m, zeros(1, c.channels, 16, 16)), shipped(t, c.backend))
		layers := []plan.Layer{layerOf(conv, plan.Static)}
		if speed := prices.Float(layers) / prices.Total(layers); speed > 1 != c.pays || prices.Nominal() != (c.backend == "tensorrt") {
			t.Errorf("%s, %d channels: speed %.2f, nominal %t", c.backend, c.channels, speed, prices.Nominal())
		}
	}
}
