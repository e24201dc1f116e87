package rewrite_test

import (
	"testing"

	"qtool/internal/ir"
	"qtool/internal/rewrite"
)

func einsum(equation string, weight ...int) func(*builder, *value) *value {
	return func(b *builder, x *value) *value {
		return b.Op("Einsum", x, b.Weight(weight...), ir.String("equation", equation))
	}
}

func TestProductsGetTheirWeightSecond(t *testing.T) {
	testShapes(t, 17, []int{-1, 4, 16}, []shape{
		{"plain", "MatMul", einsum("...c,dc->...d", 16, 16)},
		{"implicit", "Reshape MatMul", einsum("abc,dcb", 8, 16, 4)},
		{"heads out", "MatMul Reshape Transpose", einsum("abc,cde->adbe", 16, 4, 8)},
		{"a batch", "Transpose MatMul Transpose", einsum("abc,bcd->abd", 4, 16, 8)},
		{"a sum of one operand", "Einsum", einsum("abc,cd->ad", 16, 16)},
		{"a diagonal", "Einsum", einsum("abc,cdd->abd", 16, 4, 4)},
		{"first in an Einsum", "Transpose MatMul Transpose", func(b *builder, x *value) *value {
			return b.Op("Einsum", b.Weight(64, 4), x, ir.String("equation", "db,abc->adc"))
		}},
		{"first in a MatMul", "Transpose MatMul Transpose", func(b *builder, x *value) *value {
			return b.Op("MatMul", b.Weight(2, 1, 64, 4), x)
		}},
		{"first in a Gemm", "Flatten Gemm Transpose", func(b *builder, x *value) *value {
			return b.Op("Gemm", b.Weight(8, 64), b.Op("Flatten", x), b.Weight(8, 1), ir.Int("transB", 1))
		}},
	}, rewrite.NormalizeProducts)
}

func TestPadAxesAreSpeltOut(t *testing.T) {
	m := apply(t, build(18, image, func(b *builder, x *value) *value {
		return b.Op("Pad", x, ints(1, 2, 3, 0), f32(1), ints(-1, 1))
	}), rewrite.SpellOutPadAxes)
	wantOps(t, m, "Pad")
	if m.Graph.Outputs()[0].Producer().Input(3) != nil {
		t.Error("the axes are still there")
	}
}

func TestFoldingAddsNoLargeConstant(t *testing.T) {
	testShapes(t, 17, []int{40, 16}, []shape{
		{"Tile", "Tile Add", func(b *builder, x *value) *value { return b.Op("Add", x, b.Op("Tile", b.Weight(1, 16), ints(40, 1))) }},
		{"Expand", "Expand Add", func(b *builder, x *value) *value { return b.Op("Add", x, b.Op("Expand", b.Weight(16), ints(40, 16))) }},
	}, rewrite.FoldConstants)
}

func TestTwinsAreStoredOnce(t *testing.T) {
	m := build(17, []int{2, 16}, func(b *builder, x *value) *value {
		w := b.Weight(16, 32)
		back := b.Op("MatMul", b.Op("MatMul", x, w), b.Op("Transpose", w))
		return b.Op("MatMul", b.Op("MatMul", back, w.Const.Clone()), b.Weight(32, 16))
	})
	m = apply(t, m, rewrite.FoldConstants, func(c *rewrite.Context) error {
		rewrite.StoreOnce(c, nil)
		return nil
	})
	if got, want := m.ConstantBytes(), 2*4*16*32; got != want {
		t.Errorf("the constants take %d bytes, want %d", got, want)
	}
}

func TestACrossedReaderLooksItsWeightUp(t *testing.T) {
	testShapes(t, 17, []int{2, 64}, []shape{
		{"crossed", "MatMul Range Gather Gemm", func(b *builder, x *value) *value {
			w := b.Weight(64, 80)
			return b.Op("Gemm", b.Op("MatMul", x, w), w, ir.Int("transB", 1))
		}},
		{"alike", "MatMul Gemm", func(b *builder, x *value) *value {
			w := b.Weight(64, 64)
			return b.Op("Gemm", b.Op("MatMul", x, w), w)
		}},
	}, rewrite.LookUpCrossed)
}
