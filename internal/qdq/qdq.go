// Package qdq is the one reader of the quantization that a graph already holds: QuantizeLinear and DequantizeLinear
// nodes, integer operators and clamps.
package qdq

import (
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// Dequantizer returns the DequantizeLinear that computes v, or nil. A float model has them when it was
// trained with quantization.
func Dequantizer(v *ir.Value) *ir.Node {
	if n := v.Producer(); n != nil && n.Op == "DequantizeLinear" {
		return n
	}
	return nil
}

// SoleQuantizer returns the QuantizeLinear that alone reads v, or nil.
func SoleQuantizer(v *ir.Value) *ir.Node {
	if n := v.SoleReader(); n != nil && n.Op == "QuantizeLinear" {
		return n
	}
	return nil
}

// Stored returns the constant that v holds, directly or through a DequantizeLinear, or nil.
func Stored(v *ir.Value) *tensor.Tensor {
	if dq := Dequantizer(v); dq != nil && dq.Input(1).IsConst() {
		v = dq.Input(0)
	}
	if v == nil {
		return nil
	}
	return v.Const
}
