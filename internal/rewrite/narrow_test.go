package rewrite_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// narrowed lists each node with the type of its result.
func narrowed(t *testing.T, m *ir.Model, how rewrite.Narrowing) string {
	t.Helper()
	how.Type = tensor.Float16
	rewrite.Narrow(rewrite.NewContext(m), how)
	if err := m.Check(); err != nil {
		t.Fatal(err)
	}
	var nodes []string
	for n := range m.Nodes() {
		nodes = append(nodes, n.Op+strings.TrimPrefix(n.Output(0).Type.Elem.String(), "float"))
	}
	return strings.Join(nodes, " ")
}

func TestNarrowCastsOnceWhereTypesMeet(t *testing.T) {
	for _, c := range []struct {
		wide, ports bool
		want        string
	}{
		{false, false, "Cast16 MatMul16 Exp16 Add16 Cast32"},
		{true, false, "Cast16 MatMul16 Cast32 Exp32 Cast16 Add16 Cast32"},
		{false, true, "MatMul16 Exp16 Add16"},
	} {
		b := irtest.New(17)
		product := b.Op("MatMul", b.Input("x", tensor.Float32, 1, 4), b.Weight(4, 4))
		power := b.Op("Exp", product)
		m := b.Model(b.Op("Add", product, power))
		how := rewrite.Narrowing{Wide: map[*ir.Node]bool{power.Producer(): c.wide}, Inputs: c.ports, Outputs: c.ports}
		if got := narrowed(t, m, how); got != c.want || m.ConstantBytes() != 32 {
			t.Errorf("got %q with %d bytes, want %q", got, m.ConstantBytes(), c.want)
		}
	}
}

func TestNarrowKeepsMasksFiniteAndScalesSingle(t *testing.T) {
	b := irtest.New(17)
	x := b.Op("Resize", b.Input("x", tensor.Float32, 1, 4), nil, tensor.Vector[float32](1, 1.0001))
	least := b.Const(tensor.Scalar[float32](-math.MaxFloat32))
	mask := b.Op("Mul", b.Input("hidden", tensor.Float32, 1, 4), least)
	m := b.Model(b.Op("Softmax", b.Op("Max", b.Op("Add", x, mask), least)))
	got := narrowed(t, m, rewrite.Narrowing{Wide: map[*ir.Node]bool{mask.Producer(): true}})
	if want := "Cast16 Resize16 Mul32 Clip32 Cast16 Add16 Max16 Softmax16 Cast32"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if x.Producer().Input(2).Const.Type != tensor.Float32 {
		t.Error("the scales of Resize were narrowed")
	}
	for _, v := range m.Graph.Initializers() {
		if slices.ContainsFunc(v.Const.Floats(), func(x float32) bool { return math.IsInf(float64(x), 0) }) {
			t.Errorf("%s is infinite", v.Name)
		}
	}
}
