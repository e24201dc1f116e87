package prepare

import (
	"math"
	"slices"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// adoptTrained tidies the Q/DQ nodes that quantization-aware training left, without changing what they compute,
// so that each weight is integers behind one DQ and each activation has the backend's signedness.
func (p *preparer) adoptTrained() error {
	for n := range p.Model.Nodes() {
		var err error
		switch {
		case p.Keep(n):
		case n.Is("QuantizeLinear") && allConstant(n.Inputs()):
			err = p.foldQuantizer(n)
		case n.Is("QuantizeLinear"):
			p.matchSignedness(n)
		case n.Is("Transpose") && quantizedWeight(n.Input(0)) != nil:
			err = p.foldTranspose(n)
		case n.Is("BatchNormalization"):
			p.foldBatchNormIntoScales(n)
		}
		if err != nil {
			return err
		}
	}
	if slices.Contains(p.Backend.Formats, plan.QOperator) {
		p.rearrangeIntegers()
	}
	return nil
}

// rearrangeIntegers moves each Q before, and each DQ after, the nodes that only rearrange its values. The layers beyond
// those then meet the trained encoding itself, and get no second one. The target must take integers between operators.
func (p *preparer) rearrangeIntegers() {
	nodes := slices.Collect(p.Model.Nodes())
	rearranges := func(n *ir.Node) bool {
		return n.Is("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze") && n.Output(0) != nil && !p.Keep(n)
	}
	movable := func(n *ir.Node, op string) bool {
		return n.Is(op) && n.Output(0) != nil && n.Input(0) != nil && !n.Input(0).IsConst() && n.Input(1).IsConst() && n.Input(1).Const.Len() == 1 &&
			n.Input(2).IsConst() && n.Input(2).Const.Type.Bits() == 8 && n.Input(2).Const.Type.IsInteger() && !p.Keep(n)
	}
	for _, n := range nodes {
		for movable(n, "QuantizeLinear") && rearranges(n.Input(0).Producer()) && n.Input(0).SoleReader() == n && n.Input(0).Producer().Input(0).Producer() != nil {
			p.swap(n.Input(0).Producer(), n, n.Input(2).Const.Type)
		}
		for movable(n, "DequantizeLinear") && rearranges(n.Output(0).SoleReader()) {
			p.swap(n, n.Output(0).SoleReader(), n.Input(2).Const.Type)
		}
	}
}

// swap exchanges two nodes in a row, between which integers of the given type will then pass.
func (p *preparer) swap(first, second *ir.Node, elem tensor.DType) {
	in, out, between := first.Input(0), second.Output(0), p.Names.Value(second.Name+"_integers")
	between.Type = ir.Type{Elem: elem, Inferred: true}
	second.SetInput(0, in)
	second.SetOutput(0, between)
	first.SetInput(0, between)
	first.SetOutput(0, out)
	second.Graph().Unlink(first)
	second.Graph().InsertAfter(second, first)
}

func allConstant(values []*ir.Value) bool {
	return !slices.ContainsFunc(values, func(v *ir.Value) bool { return v != nil && !v.IsConst() })
}

// quantizedWeight returns the DQ that computes v from constants, per tensor or per axis, for one reader.
func quantizedWeight(v *ir.Value) *ir.Node {
	dq := qdq.Dequantizer(v)
	if dq == nil || v.SoleReader() == nil || !qdq.Read(dq).IsWeight() || dq.Input(0).Const.Rank() == 0 {
		return nil
	}
	return dq
}

func (p *preparer) replaceConstant(n *ir.Node, i int, role string, t *tensor.Tensor) {
	n.SetInput(i, n.Graph().AddInitializer(p.Names.Value(n.Name+"_"+role), t))
}

func (p *preparer) foldQuantizer(q *ir.Node) error {
	inputs := make([]*tensor.Tensor, len(q.Inputs()))
	for i, v := range q.Inputs() {
		if v != nil {
			inputs[i] = v.Const
		}
	}
	results, err := engine.Evaluate(p.Model, q, inputs)
	if err == nil {
		q.Graph().AddInitializer(q.Output(0), results[0])
	}
	return err
}

// matchSignedness moves an 8-bit pair to the backend's 8-bit type by shifting its zero point.
func (p *preparer) matchSignedness(q *ir.Node) {
	wanted, zero := p.Backend.Types[0].Activation.Type, q.Input(2)
	if !zero.IsConst() || wanted.Bits() != 8 || zero.Const.Type.Bits() != 8 || !zero.Const.Type.IsInteger() ||
		zero.Const.Type == wanted || q.Attr("output_dtype") != nil || q.Output(0).IsOutput() {
		return
	}
	pair := []*ir.Node{q}
	for _, use := range q.Output(0).Uses() {
		if !use.Node.Is("DequantizeLinear") || !use.Node.Input(2).IsConst() {
			return
		}
		pair = append(pair, use.Node)
	}
	for _, n := range pair {
		shifted := n.Input(2).Const.Clone()
		for i := range shifted.Bytes {
			shifted.Bytes[i] ^= 0x80
		}
		shifted.Type = wanted
		p.replaceConstant(n, 2, "zero_point", shifted)
	}
	q.Output(0).Type.Elem = wanted
}

// foldTranspose moves a Transpose from after a weight's DQ into its integers.
func (p *preparer) foldTranspose(n *ir.Node) error {
	dq, out := quantizedWeight(n.Input(0)), n.Output(0)
	integers := dq.Input(0).Const
	results, err := engine.Evaluate(p.Model, n, []*tensor.Tensor{integers})
	if err != nil {
		return err
	}
	if weight := qdq.Read(dq); weight.Granularity == quant.PerChannel {
		moved := integers.Rank() - 1 - weight.Axis
		if perm := n.Ints("perm"); perm != nil {
			moved = slices.Index(perm, weight.Axis)
		}
		dq.SetAttr(ir.Int("axis", moved))
	}
	p.replaceConstant(dq, 0, "transposed", results[0])
	n.Graph().Remove(n)
	dq.SetOutput(0, out)
	return nil
}

// foldBatchNormIntoScales folds a BatchNormalization into a Conv with symmetric int8 weights: each channel's
// factor goes into its scale, and the factor's sign into its integers.
func (p *preparer) foldBatchNormIntoScales(bn *ir.Node) {
	conv := bn.Input(0).Producer()
	if !conv.Is("Conv") || bn.Input(0).SoleReader() != bn || len(bn.Inputs()) != 5 || len(bn.Outputs()) != 1 {
		return
	}
	dq := quantizedWeight(conv.Input(1))
	if dq == nil || !symmetricByChannel(qdq.Read(dq)) {
		return
	}
	integers, old := dq.Input(0).Const.Clone(), dq.Input(1).Const.Floats()
	channels, statistic := integers.Shape[0], func(i int) []float32 { return bn.Input(i).Const.Floats() }
	misfit := func(v *ir.Value) bool { return !v.IsConst() || v.Const.Len() != channels }
	if slices.ContainsFunc(bn.Inputs()[1:], misfit) || conv.Input(2) != nil && misfit(conv.Input(2)) {
		return
	}
	scales, bias := make([]float32, channels), make([]float32, channels)
	if conv.Input(2) != nil {
		copy(bias, conv.Input(2).Const.Floats())
	}
	rows := slices.Collect(slices.Chunk(tensor.Data[int8](integers), integers.Len()/channels))
	for c, row := range rows {
		factor := statistic(1)[c] / float32(math.Sqrt(float64(statistic(4)[c]+bn.Float("epsilon", 1e-5))))
		if factor == 0 || factor < 0 && slices.Contains(row, math.MinInt8) {
			return
		}
		bias[c] = (bias[c]-statistic(3)[c])*factor + statistic(2)[c]
		scales[c] = old[c%len(old)] * max(factor, -factor)
		for i := 0; factor < 0 && i < len(row); i++ {
			row[i] = -row[i]
		}
	}
	p.replaceConstant(dq, 0, "folded", integers)
	p.replaceConstant(dq, 1, "scale", tensor.Vector(scales...))
	p.replaceConstant(dq, 2, "zero_point", tensor.New(tensor.Int8, channels))
	dq.SetAttr(ir.Int("axis", 0))
	p.replaceConstant(conv, 2, "bias", tensor.Vector(bias...))
	out := bn.Output(0)
	conv.Absorb(bn)
	bn.Graph().Remove(bn)
	conv.SetOutput(0, out)
}

func symmetricByChannel(w qdq.Quantized) bool {
	return w.Format.Type == tensor.Int8 && w.Codes.Const.Len() > 0 && w.Scale.Const.Type == tensor.Float32 && w.Axis == 0 && w.Symmetric()
}
