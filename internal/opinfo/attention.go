package opinfo

import "qtool/internal/ir"

// AttentionHead reports whether n is one of the two products of written-out attention, and gives the size of its heads, or
// -1 if that is unknown.
func AttentionHead(n *ir.Node) (size int, ok bool) {
	if !n.Is("MatMul") || n.Input(0) == nil || n.Input(1) == nil || n.Output(0) == nil || n.Input(0).IsConst() || n.Input(1).IsConst() {
		return 0, false
	}
	if weighsValues(n) {
		return lastSize(n.Input(1)), true
	}
	next := n.Output(0).SoleReader()
	for next.Is("Mul", "Div", "Add", "Where", "Cast", "Max", "Reshape") && next.Output(0) != nil {
		next = next.Output(0).SoleReader()
	}
	return lastSize(n.Input(0)), next.Is("Softmax")
}

func weighsValues(n *ir.Node) bool {
	before := n.Input(0).Producer()
	for before.Is("Cast", "Reshape") {
		before = before.Input(0).Producer()
	}
	return before.Is("Softmax")
}

func lastSize(v *ir.Value) int {
	if rank := v.Type.Rank(); rank > 0 {
		return v.Type.Shape[rank-1].Size
	}
	return -1
}

// The inputs of GroupQueryAttention that hold the past keys and their scale. Those of the values follow each.
const (
	GroupPast   = 3
	GroupScales = 12
)

// IsGroupAttention reports whether n is ONNX Runtime's GroupQueryAttention.
func IsGroupAttention(n *ir.Node) bool {
	return n.Domain == ir.MicrosoftDomain && n.Op == "GroupQueryAttention"
}
