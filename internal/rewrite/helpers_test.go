package rewrite_test

import (
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/rewrite"
	"qtool/internal/rewrite/rewritetest"
	"qtool/internal/tensor"
)

type (
	pass    = func(*rewrite.Context) error
	builder = irtest.Builder
	value   = ir.Value
)

var (
	f32  = tensor.Scalar[float32]
	ints = tensor.Vector[int64]

	build   = rewritetest.Build
	apply   = rewritetest.Apply
	wantOps = rewritetest.WantOps
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func conv(b *builder, x *value, out, in int, attrs ...any) *value {
	return b.Op("Conv", append([]any{x, b.Weight(out, in, 3, 3), b.Weight(out)}, attrs...)...)
}

func linear(b *builder, x *value, in, out int) *value {
	return b.Op("Add", b.Weight(out), b.Op("MatMul", x, b.Weight(in, out)))
}

func batchNorm(b *builder, x *value, channels int) *value {
	variance := tensor.Vector(slices.Repeat([]float32{0.7}, channels)...)
	return b.Op("BatchNormalization", x, b.Weight(channels), b.Weight(channels), b.Weight(channels), variance)
}

var padded = ir.Ints("pads", 1, 1, 1, 1)

// shape is a model and the operators that passes must leave of it.
type shape struct {
	name, want string
	body       func(b *builder, x *value) *value
}

func testShapes(t *testing.T, opset int, input []int, cases []shape, passes ...pass) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { wantOps(t, apply(t, build(opset, input, c.body), passes...), c.want) })
	}
}

func keeping(op string) pass {
	return func(c *rewrite.Context) error {
		c.Keep = func(n *ir.Node) bool { return n.Op == op }
		return nil
	}
}

func upgradeTo(opset int) pass {
	return func(c *rewrite.Context) error { return rewrite.UpgradeOpset(c, opset) }
}

// toHalf turns a float32 model into a float16 one.
func toHalf(m *ir.Model) *ir.Model {
	for v := range m.Values() {
		if v.Type.Elem == tensor.Float32 {
			if v.Type.Elem = tensor.Float16; v.IsConst() {
				v.Const = tensor.Cast(v.Const, tensor.Float16)
			}
		}
	}
	return m
}

var (
	image  = []int{-1, 4, 6, 6}
	tokens = []int{-1, 5, 8}
)

func branches(b *builder, condition any, then, otherwise func(*builder) *value) *value {
	branch := func(name string, body func(*builder) *value) ir.Attr {
		return b.Subgraph(name, func(b *builder) []*value { return []*value{body(b)} })
	}
	return b.Op("If", condition, branch("then_branch", then), branch("else_branch", otherwise))
}

// everywhere makes a pass of a rewrite for static nodes, as if all were.
func everywhere(run func(*rewrite.Context, func(*ir.Node) bool) bool) pass {
	return func(c *rewrite.Context) error {
		run(c, func(*ir.Node) bool { return true })
		return nil
	}
}
