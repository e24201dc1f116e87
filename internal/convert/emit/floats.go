package emit

import (
	"cmp"

	"qtool/internal/ir"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// storeCoarseScales stores the scales of floats in blocks. For NVFP4, it returns the DequantizeLinear that expands them.
func (b *blockWeight) storeCoarseScales(scales *tensor.Tensor) *ir.Value {
	coarse, global := b.Scheme.Format.SplitScales(scales)
	if coarse.Type != tensor.Float8E8M0 {
		return insertEarly(b.home, b.newNode("DequantizeLinear", b.name, "scale", b.store("block_scale", coarse), b.storeGlobal(b.name, global)))
	}
	if b.TensorRT {
		coarse.Type = tensor.Uint8
	}
	return b.store("scale", coarse)
}

func (b *blockWeight) storeGlobal(name string, scale float32) *ir.Value {
	return b.storeIn(b.home, name+"_global_scale", tensor.Cast(tensor.Scalar(max(scale, b.float.Range().Least())), b.float))
}

// blockDequantizer returns a node that expands codes in blocks along an axis.
func (b *blockWeight) blockDequantizer(name string, axis int, inputs ...*ir.Value) *ir.Node {
	dq := b.newNode("DequantizeLinear", name, "dequantized", inputs...)
	dq.Attrs = []ir.Attr{ir.Int("axis", axis), ir.Int("block_size", b.Scheme.Block)}
	if b.Scheme.Format.Scales == tensor.Float8E8M0 {
		dq.SetAttr(ir.Int("output_dtype", int(b.float)))
		if b.TensorRT {
			b.become(dq, qdq.TensorRTDomain, qdq.MXFP8Dequantize, inputs, dq.Attrs...)
		}
	}
	return dq
}

// inputHeadroom is how many times larger than on any sample an NVFP4 input may be before its block's scale saturates.
// It takes two of the fifteen octaves that such scales span.
const inputHeadroom = 4

// blockInput is a value as the products of one graph read it, in one format.
type blockInput struct {
	valueInGraph
	format quant.Format
}

// quantizeInput makes a product read its input through TensorRT's quantizer.
func (b *blockWeight) quantizeInput(l *Layer) {
	n, format := l.RootNode, b.Scheme.Format
	x, g := n.Input(0), n.Graph()
	key := blockInput{valueInGraph{x, g}, format}
	if b.blockInputs[key] == nil {
		add := func(node *ir.Node) *ir.Value { return g.InsertBefore(n, node).Output(0) }
		op := qdq.BlockQuantizerOf(format.Type, format.Scales)
		q, scales := b.newNode(op, x.Name, "quantized"), b.names.Value(x.Name+"_scale")
		b.become(q, qdq.TensorRTDomain, op, []*ir.Value{x}, ir.Int("axis", -1), ir.Int("block_size", b.Scheme.Block))
		q.SetOutput(1, scales)
		codes := add(q)
		if format.Scales == tensor.Float8E8M0 {
			q.SetAttr(ir.Int("output_dtype", int(format.Type)))
		} else {
			// Without samples the global scale is 1, which suits blocks whose largest value is from 0.1 to 2688.
			peak := cmp.Or(inputHeadroom*l.Weights[0].InputPeak/format.Type.Range().Largest, format.Scales.Range().Largest)
			q.SetInput(1, b.storeGlobal(x.Name, format.GlobalScale(peak)))
			q.SetAttr(ir.Int("scale_type", int(format.Scales)))
			scales = add(b.newNode("DequantizeLinear", scales.Name, "dequantized", scales, q.Input(1)))
		}
		b.blockInputs[key] = add(b.blockDequantizer(x.Name, -1, codes, scales))
	}
	n.SetInput(0, b.blockInputs[key])
}
