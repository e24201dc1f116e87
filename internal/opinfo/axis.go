package opinfo

import "qtool/internal/ir"

// ChannelAxis returns the axis of a product's second input that counts its output channels, whatever the rank of
// that input. It is from the end when negative, and -1 for other operators.
func ChannelAxis(n *ir.Node) int {
	if Is(n, MatrixProduct) {
		return WeightLayout(n, []int{1, 1}).Axis - 2
	}
	return WeightLayout(n, []int{1, 1, 1}).Axis
}
