package rewrite_test

import (
	"slices"
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

func dimension(b *builder, x *value, axis int64) *value {
	return b.Op("Gather", b.Op("Shape", x), ints(axis))
}

func TestFoldConstants(t *testing.T) {
	concat := func(b *builder, parts ...any) *value { return b.Op("Concat", append(parts, ir.Int("axis", 0))...) }
	testShapes(t, 13, tokens, []shape{
		{"chain", "MatMul", func(b *builder, x *value) *value {
			w := b.Op("Constant", ir.Attr{Name: "value", Value: b.Random(1, 24)})
			return b.Op("MatMul", x, b.Op("Transpose", b.Op("Reshape", b.Op("Identity", w), ints(-1, 8))))
		}},
		{"copied size", "Reshape", func(b *builder, x *value) *value {
			return b.Op("Reshape", x, concat(b, dimension(b, x, 0), b.Op("Mul", dimension(b, x, 1), ints(2)), ints(-1)))
		}},
		{"moved size", "Reshape", func(b *builder, x *value) *value {
			return b.Op("Reshape", x, concat(b, ints(40), dimension(b, x, 0)))
		}},
		{"two open sizes", "Shape Gather Concat Reshape", func(b *builder, x *value) *value {
			return b.Op("Reshape", x, concat(b, ints(-1), dimension(b, x, 0)))
		}},
		{"constant If", "Neg Add", func(b *builder, x *value) *value {
			taken := func(b *builder) *value { return b.Op("Neg", x) }
			other := func(b *builder) *value { return b.Op("Abs", x) }
			return b.Op("Add", x, branches(b, b.Op("Equal", dimension(b, x, 1), ints(5)), taken, other))
		}},
		{"If that gives a constant", "Add", func(b *builder, x *value) *value {
			constant := func(b *builder) *value { return b.Op("Neg", b.Weight(8)) }
			return b.Op("Add", x, b.Op("Abs", branches(b, tensor.Scalar(false), constant, constant)))
		}},
		{"inside a branch", "Shape Gather Greater If Add Neg", func(b *builder, x *value) *value {
			w := b.Weight(8)
			return branches(b, b.Op("Greater", dimension(b, x, 0), ints(1)),
				func(b *builder) *value { return b.Op("Add", x, b.Op("Neg", w)) }, func(b *builder) *value { return b.Op("Neg", x) })
		}},
		{"quantized weights", "QuantizeLinear DequantizeLinear Transpose MatMul", func(b *builder, x *value) *value {
			w := b.Op("DequantizeLinear", b.Op("QuantizeLinear", b.Weight(3, 8), f32(0.01)), f32(0.01))
			return b.Op("MatMul", x, b.Op("Transpose", w))
		}},
		{"blow-up", "Expand ReduceMax Add", func(b *builder, x *value) *value {
			return b.Op("Add", x, b.Op("ReduceMax", b.Op("Expand", f32(1), ints(300, 300))))
		}},
	}, rewrite.LiftConstants, rewrite.FoldConstants)
}

func TestFoldConstantsSharesStorageAndSparesRandomNodes(t *testing.T) {
	b := irtest.New(13)
	x, w := b.Input("x", tensor.Float32, 4, 4), b.Weight(4, 4)
	m := b.Model(b.Op("Sum", x, b.Op("Transpose", w), b.Op("Transpose", w), b.Op("Unsqueeze", w, ints(0)), b.Op("RandomUniformLike", w)))
	if err := rewrite.FoldConstants(rewrite.NewContext(m)); err != nil {
		t.Fatal(err)
	}
	wantOps(t, m, "RandomUniformLike Sum")
	if in := m.NodesByName()["Sum"].Inputs(); in[1] != in[2] || &in[3].Const.Bytes[0] != &w.Const.Bytes[0] {
		t.Errorf("weights were copied:\n%s", m.Graph)
	}
}

func TestFoldConstantsDistrustsDeclaredSizes(t *testing.T) {
	m := apply(t, build(13, tokens, func(b *builder, x *value) *value {
		stale := b.Op("Relu", x)
		stale.Type = ir.TypeOf(tensor.New(tensor.Float32, 1, 5, 8))
		return b.Op("Neg", b.Op("Shape", stale))
	}), rewrite.FoldConstants)
	wantOps(t, m, "Relu Shape Neg")
}

func TestLiftConstantsLeavesOnlyFeeds(t *testing.T) {
	m := build(9, tokens, func(b *builder, x *value) *value { return b.Op("Add", x, b.Weight(8)) })
	m.Graph.SetInputs(append(m.Graph.Inputs(), m.Graph.Initializers()...)...)
	if got := apply(t, m, rewrite.LiftConstants).Graph.Inputs(); len(got) != 1 {
		t.Errorf("got %d inputs", len(got))
	}
}

func TestRemoveNoOps(t *testing.T) {
	testShapes(t, 15, tokens, []shape{
		{"every kind", "Relu", func(b *builder, x *value) *value {
			x = b.Op("Cast", b.Op("Dropout", b.Op("Identity", x)), ir.Int("to", 1))
			x = b.Op("Transpose", b.Op("Pad", b.Op("Relu", x), ints(0, 0, 0, 0, 0, 0)), ir.Ints("perm", 0, 1, 2))
			x = b.Op("Sub", b.Op("Mul", tensor.Vector[float32](1), b.Op("Reshape", x, ints(0, 5, 8))), f32(0))
			return b.Op("Identity", b.Op("Concat", b.Op("CastLike", x, f32(0)), ir.Int("axis", 0)))
		}},
		{"input to output", "Identity", func(b *builder, x *value) *value { return b.Op("Identity", b.Op("Identity", x)) }},
		{"lookalikes", "Sub Mul Transpose Cast", func(b *builder, x *value) *value {
			x = b.Op("Mul", b.Op("Sub", f32(0), x), tensor.Of([]float32{1}, 1, 1, 1, 1))
			return b.Op("Cast", b.Op("Transpose", x), ir.Int("to", int(tensor.Float64)))
		}},
		{"output of a branch", "Relu If Identity Identity", func(b *builder, x *value) *value {
			outer := b.Op("Relu", x)
			pass := func(b *builder) *value { return b.Op("Identity", outer) }
			return branches(b, tensor.Scalar(true), pass, pass)
		}},
	}, rewrite.RemoveNoOps)
}

func TestDropUnitDilations(t *testing.T) {
	for dilation, kept := range map[int]bool{1: false, 2: true} {
		m := apply(t, build(19, image, func(b *builder, x *value) *value {
			return b.Op("AveragePool", x, ir.Ints("kernel_shape", 2, 2), ir.Ints("dilations", 1, dilation))
		}), rewrite.DropUnitDilations)
		if got := m.NodesByName()["AveragePool"].Attr("dilations") != nil; got != kept {
			t.Errorf("dilation %d: kept is %v", dilation, got)
		}
	}
}

func call(b *builder, function string, args ...any) *value {
	n := b.Node(function, 1, args...)
	n.Domain = "local"
	return n.Output(0)
}

func define(m *ir.Model, name string, body func(b *builder, x *value) *value, defaults ...ir.Attr) {
	f := build(m.Opsets.Version(""), nil, body)
	f.Graph.Inputs()[0].Type = ir.Type{}
	m.Functions = append(m.Functions, &ir.Function{Domain: "local", Name: name, Opsets: f.Opsets, Body: f.Graph, Defaults: defaults})
}

func withFunctions() *ir.Model {
	m := build(12, tokens, func(b *builder, x *value) *value {
		return call(b, "Block", call(b, "Leak", x))
	})
	define(m, "Leak", func(b *builder, x *value) *value {
		return b.Op("ReduceSum", b.Op("LeakyRelu", x, ir.Attr{Name: "alpha", Ref: "slope"}), ir.Ints("axes", 1))
	}, ir.Float("slope", 0.5))
	define(m, "Block", func(b *builder, x *value) *value { return call(b, "Leak", b.Op("Neg", x), ir.Float("slope", 3)) })
	return m
}

func TestInlineFunctions(t *testing.T) {
	m := apply(t, withFunctions(), rewrite.InlineFunctions)
	wantOps(t, m, "LeakyRelu ReduceSum Neg LeakyRelu ReduceSum")
	handles := map[int]bool{}
	for n := range m.Nodes() {
		handles[n.Root().Handle] = true
	}
	inner := m.NodesByName()["Block/Leak/LeakyRelu"]
	if inner == nil || !slices.Contains(inner.Sources, ir.Source{Handle: 1, Name: "Block", Op: "Block"}) || len(handles) != 5 || len(m.Functions) != 0 {
		t.Errorf("got handles %v and %d functions in\n%s", handles, len(m.Functions), m.Graph)
	}
}

func TestKeptCallsStayAndAreUpgraded(t *testing.T) {
	m := apply(t, withFunctions(), keeping("Leak"), rewrite.InlineFunctions, upgradeTo(18))
	wantOps(t, m, "Leak Neg Leak")
	if len(m.Functions) != 1 || m.Functions[0].Opsets.Version("") != 18 {
		t.Errorf("got %v", m.Functions)
	}
}

func TestRecursionIsRefused(t *testing.T) {
	body := func(b *builder, x *value) *value { return call(b, "Self", x) }
	m := build(13, tokens, body)
	define(m, "Self", body)
	if err := rewrite.InlineFunctions(rewrite.NewContext(m)); err == nil || !strings.Contains(err.Error(), "Self calls itself") {
		t.Errorf("got %v", err)
	}
}
