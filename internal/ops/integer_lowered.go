package ops

import (
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// IntegerConv and IntegerMatMul are operators in FusedDomain that stand for a Conv, or a Gemm or MatMul, of two
// dequantized tensors. Their inputs are the three of each DequantizeLinear, and then a float bias.
// The result is float32.
const (
	IntegerConv   = "IntegerConv"
	IntegerMatMul = "IntegerMatMul"
)

var loweredInputs = integerInputs{xScale: 1, xZero: 2, weights: 3, weightScale: 4, weightZero: 5, bias: 6}

// maxIntegerDepth is the longest sum of products of bytes that cannot overflow int32.
const maxIntegerDepth = 1 << 15

// IntegersAreFaster reports whether a Conv, Gemm or MatMul with these constant weights, quantized with the given
// zero points or none, can run on integers and gains by it.
func IntegersAreFaster(n *ir.Node, weights, zeros *tensor.Tensor) bool {
	if !isByteType(weights.Type) || weights.Len() == 0 || zeros != nil && (zeros.Type != weights.Type || zeros.Len() == 0) {
		return false
	}
	var b kernels.Bytes
	switch points := zeroPoints(&Call{Memory: heap{}}, zeros); {
	// Fewer input channels than this would leave much of each word empty.
	case n.Op == "Conv" && weights.Rank() > 2 && weights.Shape[1] >= 8:
		b = filterBytes(weights, points)
	case n.Op != "Conv" && weights.Rank() == 2:
		b = columnBytes(weights, points, n.Int("transB", 0) != 0)
	default:
		return false
	}
	return b.Depth <= maxIntegerDepth && b.FasterThanFloats()
}
