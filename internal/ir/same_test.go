package ir_test

import (
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func TestSameAsSeesWhatChangesAResult(t *testing.T) {
	type parts struct {
		opset         int
		op            string
		alpha, addend float32
	}
	build := func(p parts) *ir.Model {
		b := irtest.New(p.opset)
		x := b.Input("x", tensor.Float32, 1)
		branch := func(b *irtest.Builder) []*ir.Value {
			return []*ir.Value{b.Op("Add", b.Op(p.op, x, ir.Float("alpha", p.alpha)), b.Const(tensor.Scalar(p.addend)))}
		}
		return b.Model(b.Op("If", b.Input("which", tensor.Bool), b.Subgraph("then_branch", branch), b.Subgraph("else_branch", branch)))
	}
	usual := parts{17, "Elu", 1, 2}
	m, annotated := build(usual), build(usual)
	if annotated.SetMeta("key", "value"); !m.SameAs(m.Clone()) || !m.SameAs(annotated) {
		t.Error("equal models differ")
	}
	for _, other := range []parts{{18, "Elu", 1, 2}, {17, "Celu", 1, 2}, {17, "Elu", 3, 2}, {17, "Elu", 1, 3}} {
		if m.SameAs(build(other)) {
			t.Errorf("%v is the same as %v", other, usual)
		}
	}
}
