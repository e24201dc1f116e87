package rewrite_test

import (
	"math"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/rewrite"
)

func TestBoundActivations(t *testing.T) {
	after := func(activation func(b *builder, y *value) *value) func(b *builder, x *value) *value {
		return func(b *builder, x *value) *value { return activation(b, b.Op("Conv", x, b.Random(2, 4, 4, 3, 3))) }
	}
	alone := func(op string) shape {
		return shape{op, "Conv Clip " + op, after(func(b *builder, y *value) *value { return b.Op(op, y) })}
	}
	gated := func(op string, attrs ...any) func(b *builder, x *value) *value {
		return after(func(b *builder, y *value) *value { return b.Op("Mul", y, b.Op(op, append([]any{y}, attrs...)...)) })
	}
	testShapes(t, 20, image, []shape{
		alone("Gelu"), alone("HardSwish"), alone("Sigmoid"), alone("Tanh"),
		{"SiLU", "Conv Clip Sigmoid Mul", gated("Sigmoid")},
		{"hard gate", "Conv Clip HardSigmoid Mul", gated("HardSigmoid")},
		{"falling gate", "Conv HardSigmoid Mul", gated("HardSigmoid", ir.Float("alpha", -1))},
		{"clipped gate", "Conv Clip Add Clip Mul", after(func(b *builder, y *value) *value {
			return b.Op("Mul", y, b.Op("Clip", b.Op("Add", y, f32(3)), f32(0), f32(6)))
		})},
		{"written Gelu", "Conv Clip Div Erf Add Mul Mul", after(func(b *builder, y *value) *value {
			return b.Op("Mul", b.Op("Mul", y, b.Op("Add", b.Op("Erf", b.Op("Div", y, f32(math.Sqrt2))), f32(1))), f32(0.5))
		})},
		{"another reader", "Conv Sigmoid Add", after(func(b *builder, y *value) *value { return b.Op("Add", y, b.Op("Sigmoid", y)) })},
	}, everywhere(rewrite.BoundActivations))
}
