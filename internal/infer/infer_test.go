package infer

import (
	"math"
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

var ints = tensor.Vector[int64]

func input(b *irtest.Builder) *ir.Value {
	x := b.Input("x", tensor.Float16, -1, 4, 7, 6)
	x.Type.Shape[0].Symbol = "n"
	return x
}

func TestOperators(t *testing.T) {
	half := func(shape ...int) *tensor.Tensor { return tensor.New(tensor.Float16, shape...) }
	window := ir.Ints("kernel_shape", 2, 2)
	for _, c := range []struct {
		op, want string
		args     []any
	}{
		{"Conv", "float16[n,8,4,2]", []any{half(8, 4, 3, 3), ir.Ints("strides", 2, 2), ir.Ints("pads", 1, 0, 1, 0)}},
		{"Conv", "float16[n,8,4,6]", []any{half(8, 4, 3, 3), ir.Ints("strides", 2, 1), ir.String("auto_pad", "SAME_UPPER")}},
		{"ConvTranspose", "float16[n,6,15,8]", []any{half(4, 3, 3, 3), ir.Ints("strides", 2, 1), ir.Int("group", 2)}},
		{"MaxPool", "float16[n,4,?,3]", []any{window, ir.Ints("strides", 2, 2), ir.Int("ceil_mode", 1)}},
		{"GlobalAveragePool", "float16[n,4,1,1]", nil},
		{"MatMul", "float16[n,4,7,2]", []any{half(6, 2)}},
		{"MatMul", "float16[n,4,7]", []any{half(6)}},
		{"Less", "bool[5,n,4,7,6]", []any{half(5, 1, 1, 1, 6)}},
		{"Reshape", "float16[n,84,2]", []any{ints(0, -1, 2)}},
		{"Reshape", "float16[?,2]", []any{ints(-1, 2)}},
		{"Flatten", "float16[n,168]", nil},
		{"Transpose", "float16[6,7,4,n]", nil},
		{"Squeeze", "float16", nil},
		{"Unsqueeze", "float16[n,1,4,7,6,1]", []any{ints(-1, 1)}},
		{"Slice", "float16[n,4,3,6]", []any{ints(1, -1), ints(math.MaxInt64, math.MinInt64), ints(2, 3), ints(2, -1)}},
		{"Slice", "float16[?,4,7,6]", []any{ints(0), ints(2)}},
		{"Gather", "float16[n,2,3,7,6]", []any{tensor.New(tensor.Int64, 2, 3), ir.Int("axis", 1)}},
		{"Concat", "float16[n,4,7,7]", []any{half(1, 4, 7, 1), ir.Int("axis", -1)}},
		{"Pad", "float16[n,4,10,5]", []any{ints(0, 0, 1, 0, 0, 0, 2, -1)}},
		{"ReduceSum", "float16[n,7]", []any{ints(1, -1), ir.Int("keepdims", 0)}},
		{"ArgMax", "int64[1,4,7,6]", nil},
		{"Resize", "float16[n,4,14,?]", []any{nil, tensor.Vector[float32](1, 1, 2, 0.7)}},
		{"Tile", "float16[n,8,7,6]", []any{ints(1, 2, 1, 1)}},
		{"DepthToSpace", "float16[n,1,14,12]", []any{ir.Int("blocksize", 2)}},
		{"QuantizeLinear", "int8[n,4,7,6]", []any{half(), tensor.Scalar[int8](0)}},
		{"Shape", "int64[2]", []any{ir.Int("start", -2)}},
		{"Unheard", "undefined", nil},
	} {
		b := irtest.New(21)
		y := b.Op(c.op, append([]any{input(b)}, c.args...)...)
		if Types(b.Model(y)); y.Type.String() != c.want {
			t.Errorf("%s%v: got %s, want %s", c.op, c.args, y.Type, c.want)
		}
	}
}

func TestComputedShapes(t *testing.T) {
	b := irtest.New(13)
	x := input(b)
	shape := b.Op("Cast", b.Op("Shape", x), ir.Int("to", int(tensor.Int32)))
	batch := b.Op("Unsqueeze", b.Op("Gather", shape, tensor.Scalar[int64](0)), ints(0))
	width := b.Op("Div", b.Op("Slice", shape, ints(-1), ints(9)), tensor.Vector[int32](2))
	target := b.Op("Concat", batch, tensor.Vector[int32](-1), width, ir.Int("axis", 0))
	y := b.Op("Reshape", x, b.Op("Cast", target, ir.Int("to", int(tensor.Int64))))
	facts := Run(b.Model(y))
	if got := facts.ReshapeTarget(y.Producer()); y.Type.String() != "float16[n,56,3]" || !slices.Equal(got, []int64{0, -1, 3}) {
		t.Errorf("got %s and the target %v", y.Type, got)
	}
	if got := facts.Constant(width); got == nil || got.String() != "int32[1]" || got.Ints()[0] != 3 || facts.Constant(target) != nil {
		t.Errorf("got the width %v and the target %v", got, facts.Constant(target))
	}
}

func TestEqualSymbolsProveNothing(t *testing.T) {
	b := irtest.New(13)
	x, other := input(b), input(b)
	y := b.Op("Relu", x)
	if facts := Run(b.Model(y)); !facts.SameShape(x, y) || facts.SameShape(x, other) {
		t.Errorf("got %v and %v", facts.SameShape(x, y), facts.SameShape(x, other))
	}
}

func TestDeclaredTypesFillGapsAndYieldToFacts(t *testing.T) {
	b := irtest.New(13)
	x := input(b)
	unknown, stale := b.Op("Unheard", x), b.Op("Relu", x)
	unknown.Type = ir.TypeOf(tensor.New(tensor.Int8, 2, 3))
	stale.Type = unknown.Type
	after := b.Op("Neg", unknown)
	Types(b.Model(after, stale))
	for v, want := range map[*ir.Value]string{unknown: "int8[2,3]", after: "int8[?,?]", stale: "float16[n,4,7,6]"} {
		if v.Type.String() != want {
			t.Errorf("%s: got %s, want %s", v.Name, v.Type, want)
		}
	}
}

func TestControlFlow(t *testing.T) {
	b := irtest.New(13)
	x := input(b)
	branch := func(name, op string, args ...any) ir.Attr {
		return b.Subgraph(name, func(b *irtest.Builder) []*ir.Value { return []*ir.Value{b.Op(op, append([]any{x}, args...)...)} })
	}
	condition := b.Input("c", tensor.Bool)
	sameRank := b.Op("If", condition, branch("then_branch", "Relu"), branch("else_branch", "GlobalMaxPool"))
	otherRank := b.Op("If", condition, branch("then_branch", "Relu"), branch("else_branch", "Flatten"))
	looped := b.Op("Loop", nil, condition, x, b.Subgraph("body", func(b *irtest.Builder) []*ir.Value {
		i, more, state := b.Input("i", 0), b.Input("more", 0), b.Input("state", 0)
		i.Type, more.Type, state.Type = ir.Type{}, ir.Type{}, ir.Type{}
		return []*ir.Value{more, b.Op("Concat", state, state, ir.Int("axis", 1))}
	}))
	Types(b.Model(sameRank, otherRank, looped))
	for v, want := range map[*ir.Value]string{sameRank: "float16[n,4,?,?]", otherRank: "float16", looped: "float16"} {
		if v.Type.String() != want {
			t.Errorf("%s: got %s, want %s", v.Name, v.Type, want)
		}
	}
}

// TestMalformedNodes gives every rule inputs and attributes that no valid model has.
func TestMalformedNodes(t *testing.T) {
	operands := []any{nil, ints(), ints(0), ints(-9, math.MaxInt64), ints(math.MinInt64), tensor.Scalar[int64](-1), tensor.New(tensor.Float32, 0, 1, 2)}
	for op := range rules {
		for i := range len(operands) * len(operands) * len(operands) {
			b, size := irtest.New(13), []int{0, -70, math.MaxInt64, math.MinInt64, 1}[i%5]
			first, second, third := operands[i%len(operands)], operands[i/len(operands)%len(operands)], operands[i/len(operands)/len(operands)]
			n := b.Node(op, 1+i%2, first, second, third, operands[i%3], third)
			for _, name := range []string{"axis", "blocksize", "group", "start", "batch_dims"} {
				n.SetAttr(ir.Int(name, size))
			}
			n.Attrs = append(n.Attrs, ir.Ints("strides", size), ir.Ints("kernel_shape", size), ir.Ints("perm", size))
			Types(b.Model(n.Output(0)))
			if slices.ContainsFunc(n.Output(0).Type.Shape, func(d ir.Dim) bool { return d.Size < -1 }) {
				t.Fatalf("%s: got %v", op, n.Output(0).Type.Shape)
			}
		}
	}
}
