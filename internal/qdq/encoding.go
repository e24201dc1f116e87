package qdq

import (
	"cmp"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Operand is a quantized tensor as a graph holds it. Scale and Zero may be nil.
type Operand struct{ Codes, Scale, Zero *ir.Value }

// Quantized is an operand with as much of its encoding as is known before the run.
type Quantized struct {
	Operand
	// Params is empty when neither scales nor zero points are known. Format spans the whole of an integer type.
	quant.Encoding
	// KnownScale and KnownZero say which fields of Params hold. An absent zero point is known to be 0.
	KnownScale, KnownZero bool
}

// Read describes the codes that a QuantizeLinear writes or a DequantizeLinear reads.
func Read(n *ir.Node) Quantized { return Constants(Initializer).Read(n) }

// Read is the function Read for a graph that computes some of its constants.
func (c Constants) Read(n *ir.Node) Quantized {
	o := Operand{n.Input(0), n.Input(1), n.Input(2)}
	if MakesCodes(n) {
		o.Codes = n.Output(0)
	}
	axis := n.Int("axis", 1)
	if axis < 0 {
		axis += max(rankOf(n.Input(0)), 0)
	}
	q := c.read(o, axis)
	if block := n.Int("block_size", 0); block > 0 {
		q.Scheme = q.Format.PerBlock(axis, block)
	}
	return q
}

// Read describes an operand whose parameters, if it has several, lie along axis.
func (o Operand) Read(axis int) Quantized { return Constants(Initializer).read(o, axis) }

func (c Constants) read(o Operand, axis int) Quantized {
	var scales []float32
	if t := c(o.Scale); t != nil && t.Type.IsFloat() {
		scales = t.Floats()
	}
	var zeros []int64
	if o.Zero == nil {
		zeros = []int64{0}
	} else if t := c(o.Zero); t != nil && tensor.Castable(t.Type) {
		zeros = t.Int64s()
	}
	params := make([]quant.Params, max(len(scales), len(zeros)))
	for i := range params {
		if len(scales) > 0 {
			params[i].Scale = scales[i%len(scales)]
		}
		if len(zeros) > 0 {
			params[i].Zero = int32(zeros[i%len(zeros)])
		}
	}
	format := formatOf(cmp.Or(elemOf(o.Codes), elemOf(o.Zero)))
	scheme := format.PerTensor()
	if len(params) > 1 {
		scheme = format.PerChannel(axis)
	}
	return Quantized{o, quant.Encoding{Scheme: scheme, Params: params}, len(scales) > 0, len(zeros) > 0}
}

func formatOf(t tensor.DType) quant.Format {
	if t.IsInteger() && t.Bits() <= 32 || t.IsMinifloat() {
		return quant.NewFormat(t, false)
	}
	return quant.Format{Type: t}
}

func elemOf(v *ir.Value) tensor.DType {
	switch {
	case v == nil:
		return tensor.Undefined
	case v.IsConst():
		return v.Const.Type
	}
	return v.Type.Elem
}

// rankOf is negative when the rank is unknown.
func rankOf(v *ir.Value) int {
	switch {
	case v == nil:
		return -1
	case v.IsConst():
		return v.Const.Rank()
	}
	return v.Type.Rank()
}

// Known reports whether the whole encoding is known.
func (q Quantized) Known() bool { return q.KnownScale && q.KnownZero }

// Fixed reports whether one known scale and zero point serve the whole tensor.
func (q Quantized) Fixed() bool { return q.Known() && len(q.Params) == 1 }

// SameAs reports whether both are Fixed, with one type and the same parameters.
func (q Quantized) SameAs(other Quantized) bool {
	return q.Fixed() && other.Fixed() && q.Format.Type == other.Format.Type && q.Params[0] == other.Params[0]
}

// Symmetric reports whether no zero point is known to differ from 0.
func (q Quantized) Symmetric() bool {
	return !slices.ContainsFunc(q.Params, func(p quant.Params) bool { return p.Zero != 0 })
}

// IsWeight reports whether the codes and their encoding are constants that fit each other, per tensor or per channel.
func (q Quantized) IsWeight() bool {
	if !q.Codes.IsConst() || !q.Known() || !q.Scale.IsConst() || q.Granularity == quant.PerBlock {
		return false
	}
	shape := q.Codes.Const.Shape
	return q.Granularity == quant.PerTensor || q.Axis >= 0 && q.Axis < len(shape) && slices.Equal(q.Scale.Const.Shape, shape[q.Axis:q.Axis+1])
}
