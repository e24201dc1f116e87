package rewrite

import (
	"slices"
	"strings"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// unfusers open up the operators in which ONNX Runtime's optimisers enclose a weighted node.
// Each reports whether it could.
var unfusers = map[string]func(*Context, *ir.Node) bool{
	"FusedConv":               unfuseConv,
	"FusedGemm":               unfuseGemm,
	"FusedMatMul":             unfuseMatMul,
	"Attention":               unfuseAttention,
	"EmbedLayerNormalization": unfuseEmbedding,
}

// UnfuseWeighted rewrites ONNX Runtime's fused operators so that each weight belongs to a standard Conv, Gemm,
// MatMul or Gather, which a backend can quantize. The opset must be at least 13.
func UnfuseWeighted(c *Context) error {
	fused := slices.DeleteFunc(slices.Collect(c.Model.Nodes()), func(n *ir.Node) bool {
		return n.Domain != ir.MicrosoftDomain || unfusers[n.Op] == nil || !wellFormed(n, 1) || c.kept(n)
	})
	if len(fused) == 0 {
		return nil
	}
	infer.Types(c.Model)
	changed := false
	for _, n := range fused {
		changed = unfusers[n.Op](c, n) || changed
	}
	if !changed {
		return nil
	}
	return FoldConstants(c)
}

// activationParams names the attributes of each activation that a fused operator can end in.
var activationParams = map[string][]string{
	"Relu": nil, "Sigmoid": nil, "Tanh": nil, "Softplus": nil, "Softsign": nil,
	"LeakyRelu": {"alpha"}, "ThresholdedRelu": {"alpha"}, "Elu": {"alpha"},
	"HardSigmoid": {"alpha", "beta"}, "Selu": {"alpha", "gamma"},
}

func unfuseConv(c *Context, n *ir.Node) bool {
	activation, params := n.Text("activation", ""), ir.AttrOr[[]float32](n, "activation_params", nil)
	names, known := activationParams[activation]
	clips := activation == "Clip" && len(params) == 2
	if !isWeight(n.Input(1)) || !known && !clips && activation != "" {
		return false
	}
	last, addend, elem := n, n.Input(3), n.Input(1).Const.Type
	n.Domain, n.Op = "", "Conv"
	n.DeleteAttrs("activation", "activation_params")
	n.SetInputs(slices.Clone(n.Inputs()[:min(len(n.Inputs()), 3)])...)
	if addend != nil {
		last = c.after(last, "Add", addend)
	}
	if clips {
		c.after(last, "Clip", c.scalar(n, "min", params[0], elem), c.scalar(n, "max", params[1], elem))
	} else if known {
		last = c.after(last, activation)
		for i, name := range names[:min(len(names), len(params))] {
			last.SetAttr(ir.Float(name, params[i]))
		}
	}
	return true
}

func unfuseGemm(c *Context, n *ir.Node) bool {
	activation := n.Text("activation", "")
	names, known := activationParams[activation]
	if !known {
		return false
	}
	last := c.after(n, activation)
	for _, name := range names {
		if n.Attr("activation_"+name) != nil {
			last.SetAttr(ir.Float(name, n.Float("activation_"+name, 0)))
		}
	}
	n.Domain, n.Op = "", "Gemm"
	n.Attrs = slices.DeleteFunc(n.Attrs, func(a ir.Attr) bool { return strings.HasPrefix(a.Name, "activation") })
	return true
}

func unfuseMatMul(c *Context, n *ir.Node) bool {
	w := n.Input(1)
	if !isWeight(w) || w.Const.Rank() != 2 || n.Int("transA", 0)|n.Int("transBatchA", 0)|n.Int("transBatchB", 0) != 0 {
		return false
	}
	elem := w.Const.Type
	if n.Int("transB", 0) != 0 {
		w = c.before(n, "Transpose", values(w))
	}
	if alpha := n.Float("alpha", 1); alpha != 1 {
		w = c.before(n, "Mul", values(w, c.scalar(n, "alpha", alpha, elem)))
	}
	n.Domain = ""
	become(n, "MatMul", values(n.Input(0), w))
	return true
}

func (c *Context) integers(n *ir.Node, role string, list ...int64) *ir.Value {
	return c.constant(n, role, tensor.Vector(list...))
}

func (c *Context) index(n *ir.Node, role string, i int64) *ir.Value {
	return c.constant(n, role, tensor.Scalar(i))
}

// unfuseAttention takes the projections out of an Attention, and leaves a MultiHeadAttention.
func unfuseAttention(c *Context, n *ir.Node) bool {
	x, w, bias, mask, past, present := n.Input(0), n.Input(1), n.Input(2), n.Input(3), n.Input(4), n.Output(1)
	if !isWeight(w) || w.Const.Rank() != 2 || !isPlainMask(mask) || (past == nil) != (present == nil) ||
		n.Int("do_rotary", 0)|n.Int("past_present_share_buffer", 0) != 0 {
		return false
	}
	widths := n.Ints("qkv_hidden_sizes")
	if len(widths) != 3 {
		widths = slices.Repeat([]int{w.Const.Shape[1] / 3}, 3)
	}
	var inputs []*ir.Value
	start := 0
	for _, width := range widths {
		columns := values(c.integers(n, "start", int64(start)), c.integers(n, "end", int64(start+width)), c.integers(n, "axis", -1))
		projected := c.before(n, "MatMul", values(x, c.before(n, "Slice", append(values(w), columns...))))
		if bias != nil {
			projected = c.before(n, "Add", values(projected, c.before(n, "Slice", append(values(bias), columns...))))
		}
		inputs, start = append(inputs, projected), start+width
	}
	inputs = append(inputs, nil, mask, n.Input(5))
	if past != nil {
		inputs = append(inputs, c.unstackCache(n, past)...)
	}
	n.Op = "MultiHeadAttention"
	n.DeleteAttrs("qkv_hidden_sizes", "do_rotary", "past_present_share_buffer", "rotary_embedding_dim")
	n.SetInputs(inputs...)
	return true
}

// isPlainMask reports whether MultiHeadAttention reads a mask as Attention does. Attention also takes
// a vector of both ends and starts, which only its producer tells from a vector of lengths.
func isPlainMask(mask *ir.Value) bool {
	if mask == nil || mask.Type.Rank() == 2 || mask.Type.Rank() == 3 {
		return true
	}
	producer := mask.Producer()
	return producer.Is("ReduceSum") || producer != nil && producer.Op == "EmbedLayerNormalization"
}

// unstackCache returns the keys and the values of a stacked cache, and makes n's second output a stack of two new ones.
func (c *Context) unstackCache(n *ir.Node, past *ir.Value) []*ir.Value {
	present, stack := n.Output(1), ir.NewNode(c.Names.Fresh(n.Name+"_Concat"), "Concat", nil, nil, ir.Int("axis", 0))
	stack.Absorb(n)
	n.Graph().InsertAfter(n, stack)
	var parts []*ir.Value
	for i := range 2 {
		parts = append(parts, c.before(n, "Gather", values(past, c.index(n, "part", int64(i)))))
		n.SetOutput(1+i, c.Names.Value(n.Name+"_present"))
		stack.SetInput(i, c.before(stack, "Unsqueeze", values(n.Output(1+i), c.integers(n, "axis", 0))))
	}
	stack.SetOutput(0, present)
	return parts
}

// unfuseEmbedding takes the tables out of an EmbedLayerNormalization, and leaves a SkipLayerNormalization.
func unfuseEmbedding(c *Context, n *ir.Node) bool {
	ids, segments, mask, positions := n.Input(0), n.Input(1), n.Input(7), n.Input(8)
	lengths, total := n.Output(1), n.Output(2)
	needsLengths := lengths != nil && !lengths.Unused()
	if len(n.Inputs()) < 7 || !isWeight(n.Input(2)) || !isWeight(n.Input(3)) || needsLengths && mask == nil || segments != nil && n.Input(4) == nil {
		return false
	}
	if positions == nil {
		count := c.before(n, "Gather", values(c.before(n, "Shape", values(ids)), c.index(n, "axis", 1)))
		positions = c.before(n, "Range", values(c.index(n, "start", 0), count, c.index(n, "step", 1)))
	}
	sum, last := c.before(n, "Gather", values(n.Input(2), ids)), c.before(n, "Gather", values(n.Input(3), positions))
	if segments != nil {
		sum, last = c.before(n, "Add", values(sum, last)), c.before(n, "Gather", values(n.Input(4), segments))
	}
	n.TrimOutputs(1)
	if needsLengths {
		counted := c.before(n, "ReduceSum", values(mask, c.integers(n, "axis", 1)), ir.Int("keepdims", 0))
		counted.Producer().SetOutput(0, lengths)
	}
	if total != nil {
		n.SetOutput(3, total)
	}
	n.DeleteAttrs("mask_index_type")
	become(n, "SkipLayerNormalization", values(sum, last, n.Input(5), n.Input(6)), n.Attrs...)
	return true
}
