package opinfo

import (
	"testing"

	"qtool/internal/ir"
)

func TestLayoutsAndArithmetic(t *testing.T) {
	for _, c := range []struct {
		node            *ir.Node
		input           int
		shape           []int
		want            Layout
		inputs, outputs float64
		multiplyAdds    float64
	}{
		{node("Conv", ir.Int("group", 2)), 1, []int{8, 3, 3, 3}, Layout{0, 6, 8, 216, 2, 9, 1}, 600, 800, 800 * 27},
		{node("ConvTranspose", ir.Int("group", 2)), 1, []int{8, 3, 2, 2}, Layout{1, 8, 6, 96, 2, 4, 1}, 80, 240, 80 * 12},
		{node("Gemm", ir.Int("transB", 1), ir.Int("transA", 1)), 1, []int{5, 7}, Layout{0, 7, 5, 35, 1, 1, 0}, 14, 10, 70},
		{node("MatMul"), 1, []int{5, 7}, Layout{1, 5, 7, 35, 1, 1, -1}, 10, 14, 70},
		{node("Gather"), 0, []int{100, 8}, Layout{0, 8, 100, 800, 1, 1, -1}, 800, 16, 0},
		{node("Gather", ir.Int("axis", 1)), 0, []int{100, 8}, Layout{-1, 800, 800, 800, 1, 1, -1}, 800, 16, 0},
		// Ten steps in two directions, with four units.
		{node("LSTM", ir.Int("hidden_size", 4)), 1, []int{2, 16, 3}, Layout{1, 3, 16, 96, 1, 1, -1}, 30, 80, 10 * 96},
		{node("Mul"), 1, []int{4}, Layout{-1, 4, 4, 4, 1, 1, -1}, 4, 4, 0},
	} {
		got := LayoutOf(ir.Use{Node: c.node, Index: c.input}, c.shape)
		if got != c.want {
			t.Errorf("%s: the layout is %+v, want %+v", c.node.Op, got, c.want)
		}
		if work := MultiplyAdds(c.node, got, c.inputs, c.outputs); work != c.multiplyAdds {
			t.Errorf("%s: %g multiply-adds, want %g", c.node.Op, work, c.multiplyAdds)
		}
	}
}

func node(op string, attrs ...ir.Attr) *ir.Node { return ir.NewNode(op, op, nil, nil, attrs...) }

func TestAnOperatorOfAnotherDomainIsNotInTheTable(t *testing.T) {
	foreign := node("Conv")
	foreign.Domain = "com.example"
	if !IsProduct(node("Conv")) || IsProduct(foreign) || IsProduct(nil) {
		t.Error("only the standard Conv is a product")
	}
}
