package qdq

import (
	"qtool/internal/ir"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// TensorRT's operators for floats in blocks. ONNX has none that finds the scales of blocks during a run, and TensorRT
// reads powers of two only as uint8, through a DequantizeLinear of its own.
const (
	TensorRTDomain  = "trt"
	NVFP4Quantize   = "TRT_FP4DynamicQuantize"
	MXFP8Quantize   = "TRT_MXFP8DynamicQuantize"
	MXFP8Dequantize = "TRT_MXFP8DequantizeLinear"
)

// BlockQuantizers holds the format that each of TensorRT's quantizers gives.
var BlockQuantizers = map[string]quant.Format{
	NVFP4Quantize: {Type: tensor.Float4E2M1, Symmetric: true, Scales: tensor.Float8E4M3FN},
	MXFP8Quantize: {Type: tensor.Float8E4M3FN, Symmetric: true, Scales: tensor.Float8E8M0},
}

// BlockQuantizerOf returns the operator that gives these types, or "".
func BlockQuantizerOf(codes, scales tensor.DType) string {
	for op, f := range BlockQuantizers {
		if f.Type == codes && f.Scales == scales {
			return op
		}
	}
	return ""
}

// IsBlockQuantize reports whether n is one of the BlockQuantizers. n may be nil.
func IsBlockQuantize(n *ir.Node) bool {
	return n != nil && (n.Op == NVFP4Quantize || n.Op == MXFP8Quantize)
}
