package remainder

import (
	"math"
	"slices"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

func TestWhatStaysFloat32(t *testing.T) {
	scalar := tensor.Scalar[float32]
	for _, c := range []struct {
		name    string
		hasData bool
		body    func(b *irtest.Builder, x *ir.Value) *ir.Value
		want    []string
	}{
		{"a power that fits", true, func(b *irtest.Builder, x *ir.Value) *ir.Value { return b.Op("Pow", x, scalar(2)) }, nil},
		{"a power without data", false, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Tanh", b.Op("Sqrt", b.Op("Pow", x, scalar(2))))
		}, []string{"Pow", "Sqrt", "Tanh"}},
		{"an overflow", true, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Relu", b.Op("Div", b.Op("Mul", b.Op("Neg", x), scalar(6e4)), scalar(6e4)))
		}, []string{"Mul", "Div"}},
		{"an epsilon", true, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Relu", b.Op("Div", x, b.Op("Add", b.Op("Abs", x), scalar(1e-12))))
		}, []string{"Add", "Div"}},
		{"a mask", true, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Softmax", b.Op("Where", b.Op("IsNaN", x), scalar(-math.MaxFloat32), x))
		}, nil},
		{"a size", true, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Div", x, b.Op("Sqrt", b.Op("Cast", b.Op("Size", x), ir.Int("to", int(tensor.Float32)))))
		}, []string{"Cast", "Sqrt"}},
		{"a cancellation", true, func(b *irtest.Builder, x *ir.Value) *ir.Value {
			return b.Op("Tanh", b.Op("Sub", b.Op("Add", b.Op("Neg", x), scalar(512)), scalar(512)))
		}, []string{"Add", "Sub"}},
	} {
		b := irtest.New(17)
		m := b.Model(c.body(b, b.Input("x", tensor.Float32, 4, 64)))
		m.Identify()
		p, opts := &plan.Plan{Remainder: &plan.Remainder{Type: tensor.Float16}}, Options{Asked: func(*ir.Node) *bool { return nil }}
		if c.hasData {
			opts.Data = dataset.FromTensors([][]*tensor.Tensor{{b.Random(1, 4, 64)}, {b.Random(1, 4, 64)}})
		}
		if err := Choose(t.Context(), m, p, opts); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, n := range p.Remainder.Wide {
			got = append(got, n.Op)
		}
		if !slices.Equal(got, c.want) || c.hasData && p.Remainder.SQNR < 53 || c.hasData != (p.Warnings == nil) {
			t.Errorf("%s: %v stay float32 at %.1f dB with the warnings %q, want %v", c.name, got, p.Remainder.SQNR, p.Warnings, c.want)
		}
	}
}
