package rewrite

import (
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// FoldBatchNorm folds each BatchNormalization into the Conv, ConvTranspose, Gemm or MatMul that feeds it alone.
func FoldBatchNorm(c *Context) error { return c.foldIntoProducers("BatchNormalization") }

// FoldBias makes an Add of one constant for each channel the bias of the Conv, ConvTranspose or Gemm before it.
func FoldBias(c *Context) error { return c.foldIntoProducers("Add") }

func (c *Context) foldIntoProducers(op string) error {
	infer.Types(c.Model)
	for n := range c.Model.Nodes() {
		if n.Is(op) && !c.kept(n) {
			c.foldIntoProducer(affineOf(n), c.linearOf)
		}
	}
	return nil
}

// foldIntoProducer folds a, which may be nil, into the linear node that feeds it alone, and reports whether it did.
func (c *Context) foldIntoProducer(a *affine, recognise func(*ir.Node) *Linear) bool {
	if a == nil {
		return false
	}
	l := producerOf(a.in, recognise)
	if l == nil || soleReader(a.in) != a.node || !a.suits(l.outAxis, l.Outputs()) || !c.mapOutput(l, a.channelMap) {
		return false
	}
	l.last().Absorb(a.node)
	dissolve(a.node, a.in)
	return true
}

// PartWideningBias writes as Sum the Add of a constant that may have more axes than the product before it.
// ONNX Runtime would fuse an Add into the integer product, and lose those axes.
func PartWideningBias(c *Context) error {
	infer.Types(c.Model)
	for n := range c.Model.Nodes() {
		if !n.Is("Add") || !wellFormed(n, 2) || c.kept(n) {
			continue
		}
		for i := range 2 {
			product, bias := n.Input(i), n.Input(1-i)
			if product.Producer().Is("MatMul", "Gemm") && isWeight(bias) && bias.Const.Rank() > max(product.Type.Rank(), 1) {
				n.Op = "Sum"
			}
		}
	}
	return nil
}

// FoldPad makes a Pad with zeros on the spatial axes part of the padding of each Conv that reads it.
func FoldPad(c *Context) error {
	for conv := range c.Model.Nodes() {
		pad := conv.Input(0).Producer()
		if !conv.Is("Conv") || !pad.Is("Pad") || c.kept(conv, pad) {
			continue
		}
		extra, pads, mode := spatialPadding(pad), conv.Ints("pads"), conv.Text("auto_pad", "NOTSET")
		if extra == nil || mode != "NOTSET" && mode != "VALID" || pads != nil && len(pads) != len(extra) {
			continue
		}
		for i, p := range pads {
			extra[i] += p
		}
		conv.DeleteAttrs("auto_pad")
		conv.SetAttr(ir.Ints("pads", extra...))
		conv.SetInput(0, pad.Input(0))
		conv.Absorb(pad)
	}
	return nil
}

// spatialPadding returns, in Conv's form, the zeros that a Pad adds, or nil if it does anything else.
func spatialPadding(pad *ir.Node) []int {
	pads, known := integers(pad, "pads", 1)
	rank := len(pads) / 2
	if !known || rank < 3 || len(pads) != 2*rank || slices.Min(pads) < 0 || pad.Input(0) == nil || pad.Input(3) != nil ||
		pad.Text("mode", "constant") != "constant" || !padsWithZero(pad) ||
		!allEqual(slices.Concat(pads[:2], pads[rank:][:2]), 0) {
		return nil
	}
	return slices.Concat(pads[2:rank], pads[rank+2:])
}

func padsWithZero(pad *ir.Node) bool {
	value, ok := number(pad.Input(2))
	return pad.Float("value", 0) == 0 && (pad.Input(2) == nil || ok && value == 0)
}

// NormalizeGemm folds alpha and beta into a Gemm's constants, and gives a bias that is the same for every
// row the shape [N]. Fused integer kernels assume both.
func NormalizeGemm(c *Context) error {
	for n := range c.Model.Nodes() {
		if !n.Is("Gemm") || !wellFormed(n, 2) || c.kept(n) {
			continue
		}
		c.foldFactor(n, "alpha", 1)
		c.foldFactor(n, "beta", 2)
		if n.Input(2) == nil {
			n.DeleteAttrs("beta")
		}
		c.flattenBias(n)
	}
	return nil
}

func (c *Context) foldFactor(n *ir.Node, attr string, input int) {
	factor, v := n.Float(attr, 1), n.Input(input)
	if factor == 1 || !isWeight(v) {
		return
	}
	scaled := slices.Clone(floats(v))
	for i := range scaled {
		scaled[i] *= factor
	}
	if representable(scaled, v.Const.Type) {
		c.setConstant(n, input, attr, tensor.Cast(tensor.Of(scaled, v.Const.Shape...), v.Const.Type))
		n.DeleteAttrs(attr)
	}
}

func (c *Context) flattenBias(n *ir.Node) {
	weight, bias := n.Input(1), n.Input(2)
	if !isWeight(weight) || !isWeight(bias) || weight.Const.Rank() != 2 {
		return
	}
	t, columns := bias.Const, weight.Const.Shape[1]
	if n.Int("transB", 0) != 0 {
		columns = weight.Const.Shape[0]
	}
	if slices.Equal(t.Shape, []int{columns}) || t.Len() != 1 && !slices.Equal(t.Shape, []int{1, columns}) {
		return
	}
	c.setConstant(n, 2, "bias", &tensor.Tensor{Type: t.Type, Shape: []int{columns}, Bytes: slices.Repeat(t.Bytes, columns/t.Len())})
}
