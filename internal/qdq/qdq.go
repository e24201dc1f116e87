// Package qdq is the one reader of the quantization that a graph already holds: QuantizeLinear and DequantizeLinear
// nodes, integer operators and clamps.
package qdq

import (
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// IsQuantize reports whether n is a QuantizeLinear, ONNX's or ONNX Runtime's. n may be nil.
func IsQuantize(n *ir.Node) bool { return n != nil && n.Op == "QuantizeLinear" }

// IsDequantize reports whether n is a DequantizeLinear, ONNX's or a runtime's. n may be nil.
func IsDequantize(n *ir.Node) bool {
	return n != nil && (n.Op == "DequantizeLinear" || n.Op == MXFP8Dequantize)
}

// MakesCodes reports whether n quantizes, with parameters that it is given or that it finds during the run.
func MakesCodes(n *ir.Node) bool {
	return IsQuantize(n) || n.Is("DynamicQuantizeLinear") || IsBlockQuantize(n)
}

// IsConversion reports whether all that n does is to quantize or to dequantize.
func IsConversion(n *ir.Node) bool { return MakesCodes(n) || IsDequantize(n) }

// Dequantizer returns the DequantizeLinear that computes v, or nil. A float model has them when it was
// trained with quantization.
func Dequantizer(v *ir.Value) *ir.Node {
	if n := v.Producer(); IsDequantize(n) {
		return n
	}
	return nil
}

// SoleQuantizer returns the QuantizeLinear that alone reads v, or nil.
func SoleQuantizer(v *ir.Value) *ir.Node {
	if n := v.SoleReader(); IsQuantize(n) {
		return n
	}
	return nil
}

// Stored returns the constant that v holds, directly or through a DequantizeLinear, or nil.
func Stored(v *ir.Value) *tensor.Tensor {
	if dq := Dequantizer(v); dq != nil && dq.Input(1).IsConst() {
		v = dq.Input(0)
	}
	return Initializer(v)
}

// Constants returns the tensor that a value holds before the run, or nil. The value may be nil.
type Constants func(*ir.Value) *tensor.Tensor

// Initializer is the Constants of a graph whose constants have been folded.
func Initializer(v *ir.Value) *tensor.Tensor {
	if !v.IsConst() {
		return nil
	}
	return v.Const
}
