package qdq_test

import (
	"slices"
	"testing"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

func TestReadGivesTheEncoding(t *testing.T) {
	b := irtest.New(21)
	codes, int8s := tensor.New(tensor.Int8, 2, 3), quant.NewFormat(tensor.Int8, false)
	for name, c := range map[string]struct {
		value  *ir.Value
		want   quant.Encoding
		weight bool
	}{
		"an activation": {
			b.Op("QuantizeLinear", b.Input("x", tensor.Float32, 4), tensor.Scalar[float32](0.5), tensor.Scalar[uint8](7)),
			quant.NewFormat(tensor.Uint8, false).PerTensor().With(quant.Params{Scale: 0.5, Zero: 7}), false,
		},
		"an axis from the end, and no zero point": {
			b.Op("DequantizeLinear", codes, tensor.Vector[float32](1, 2, 3), ir.Int("axis", -1)),
			int8s.PerChannel(1).With(quant.Params{Scale: 1}, quant.Params{Scale: 2}, quant.Params{Scale: 3}), true,
		},
		"scales that do not fit their axis": {
			b.Op("DequantizeLinear", codes, tensor.Vector[float32](1, 2), tensor.Vector[int8](3, 4)),
			int8s.PerChannel(1).With(quant.Params{Scale: 1, Zero: 3}, quant.Params{Scale: 2, Zero: 4}), false,
		},
		"blocks": {
			b.Op("DequantizeLinear", codes, tensor.Of([]float32{1, 2}, 2, 1), ir.Int("block_size", 4)),
			int8s.PerBlock(1, 4).With(quant.Params{Scale: 1}, quant.Params{Scale: 2}), false,
		},
	} {
		if q := qdq.Read(c.value.Producer()); !q.Known() || !q.Equal(c.want) || q.IsWeight() != c.weight {
			t.Errorf("%s: got %+v, a weight: %v", name, q.Encoding, q.IsWeight())
		}
	}
}

func TestAComputedScaleIsKnownOnlyToThoseWhoComputeIt(t *testing.T) {
	b := irtest.New(13)
	scale := b.Op("Identity", tensor.Scalar[float32](2))
	n := b.Op("DequantizeLinear", tensor.New(tensor.Int8, 2), scale).Producer()
	if q := qdq.Read(n); q.KnownScale || !q.KnownZero || q.Fixed() || q.SameAs(q) {
		t.Errorf("got %+v", q)
	}
	folding := qdq.Constants(func(v *ir.Value) *tensor.Tensor { return v.Producer().Input(0).Const })
	if q := folding.Read(n); !q.Fixed() || q.Params[0].Scale != 2 {
		t.Errorf("with folding: %+v", q)
	}
}

func TestClamp(t *testing.T) {
	b := irtest.New(13)
	x, open := b.Input("x", tensor.Float32, 1), qdq.Unbounded
	for name, c := range map[string]struct {
		value *ir.Value
		want  quant.Extent
		known bool
	}{
		"Relu":             {b.Op("Relu", x), quant.Extent{Hi: open.Hi}, true},
		"inputs":           {b.Op("Clip", x, tensor.Scalar[float32](-1), tensor.Scalar[float32](6)), quant.Extent{Lo: -1, Hi: 6}, true},
		"one attribute":    {b.Op("Clip", x, ir.Float("max", 6)), quant.Extent{Lo: open.Lo, Hi: 6}, true},
		"a computed bound": {b.Op("Clip", x, tensor.Scalar[float32](0), x), open, false},
		"no clamp":         {b.Op("Tanh", x), open, false},
	} {
		if got, known := qdq.Clamp(c.value.Producer()); got != c.want || known != c.known {
			t.Errorf("%s: got %v, %v", name, got, known)
		}
	}
}

func TestLoweringKeepsTheResult(t *testing.T) {
	scale, zero := tensor.Scalar[float32](0.25), tensor.Scalar[uint8](128)
	weights, scales, zeros := []int8{1, -2, 3, 4}, tensor.Vector[float32](1, 2), tensor.Vector[int8](0, 0)
	quantized := func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("QuantizeLinear", x, scale, zero) }
	for name, body := range map[string]func(*irtest.Builder, *ir.Value) *ir.Value{
		"QLinearConv": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			y := b.Op("QLinearConv", quantized(b, x), scale, zero, tensor.Of(weights, 2, 2, 1), scales, zeros, scale, zero, tensor.Vector[int32](3, -1))
			return b.Op("DequantizeLinear", b.Op("Transpose", y), scale, zero)
		},
		"QLinearMatMul": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			y := b.Op("QLinearMatMul", quantized(b, x), scale, zero, tensor.Of(weights, 2, 2), scales, zeros, scale, zero)
			return b.Op("DequantizeLinear", y, scale, zero)
		},
		"MatMulInteger": func(b *irtest.Builder, x *ir.Value) *ir.Value {
			y := b.Op("MatMulInteger", quantized(b, x), tensor.Of(weights, 2, 2), zero, zeros)
			return b.Op("Mul", b.Op("Cast", y, ir.Int("to", int(tensor.Float32))), b.Op("Mul", scale, scales))
		},
	} {
		b := irtest.New(13)
		m := b.Model(body(b, b.Input("x", tensor.Float32, 1, 2, 2)))
		want := run(t, m)
		qdq.Lower(m)
		if got := run(t, m); !slices.Equal(got, want) || slices.ContainsFunc(slices.Collect(m.Nodes()), qdq.IsIntegerOperator) {
			t.Errorf("%s gives %v, want %v without an integer operator", name, got, want)
		}
	}
}

func run(t *testing.T, m *ir.Model) []float32 {
	t.Helper()
	program, err := engine.Compile(m, engine.Options{})
	if err != nil {
		t.Fatal(err)
	}
	results, err := program.NewWorker().Run([]*tensor.Tensor{tensor.Of([]float32{0.5, -1, 0.25, 2}, 1, 2, 2)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return results[0].Floats()
}
