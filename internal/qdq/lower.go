package qdq

import (
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/tensor"
)

// movements only copy or select elements of their first input, so they run on integers unchanged.
var movements = []string{
	"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Gather", "GatherElements", "Slice", "Expand", "Tile",
	"Split", "DepthToSpace", "SpaceToDepth", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Resize", "Identity", "Pad",
}

// lowering remembers the operands that it has met, by their codes.
type lowering struct {
	model    *ir.Model
	names    *ir.Names
	operands map[*ir.Value]Operand
}

// Moves reports whether n only copies or selects elements of its first input.
func Moves(n *ir.Node) bool { return n.Is(movements...) }

// Lower rewrites the integer operators of m as float ones between DequantizeLinear and QuantizeLinear,
// which is how the format defines them. In that form a layer's weights and its quantizers can be run apart.
func Lower(m *ir.Model) {
	l := &lowering{model: m, names: ir.NewNames(m), operands: map[*ir.Value]Operand{}}
	for n := range m.Nodes() {
		switch {
		case n.Output(0) == nil:
		case signatures[n.Op].lowered && n.Int("channels_last", 0) == 0:
			l.integerOperator(n)
		case IsQuantize(n) && isScalar(n.Input(1)):
			l.operands[n.Output(0)] = Operand{n.Output(0), n.Input(1), n.Input(2)}
		case Moves(n):
			l.movement(n)
		case n.Is("Mul"):
			l.integerProduct(n)
		case n.Op == "DynamicQuantizeMatMul" || n.Op == "MatMulIntegerToFloat":
			l.fusedProduct(n)
		}
	}
	m.Graph.Prune()
}

func isScalar(v *ir.Value) bool {
	if v.IsConst() {
		return v.Const.Len() == 1
	}
	t := v.Producer().ConstantValue()
	return t != nil && t.Len() == 1
}

// add puts a node with one new output before anchor, and returns that output.
func (l *lowering) add(anchor *ir.Node, op, output string, inputs []*ir.Value, attrs ...ir.Attr) *ir.Value {
	v := l.names.Value(output)
	n := ir.NewNode(l.names.Fresh(v.Name+"_"+op), op, inputs, []*ir.Value{v}, attrs...)
	// Scales for each channel came with opset 13, and ONNX Runtime's own version has always had them.
	if strings.HasSuffix(op, "uantizeLinear") && op != "DynamicQuantizeLinear" && l.model.Opsets.Version("") < 13 {
		n.Domain = ir.MicrosoftDomain
		l.model.Opsets.Set(ir.MicrosoftDomain, 1)
	}
	anchor.Graph().InsertBefore(anchor, n)
	return v
}

func (l *lowering) dequantize(anchor *ir.Node, o Operand, axis int) *ir.Value {
	return l.add(anchor, "DequantizeLinear", o.Codes.Name+"_real", []*ir.Value{o.Codes, o.Scale, o.Zero}, ir.Int("axis", axis))
}

// quantizeOutput makes output i of n a float, which is then quantized into the value that it was.
func (l *lowering) quantizeOutput(n *ir.Node, i int, like Operand) {
	integers := n.Output(i)
	n.SetOutput(i, l.names.Value(integers.Name+"_exact"))
	q := l.add(n, "QuantizeLinear", integers.Name, []*ir.Value{n.Output(i), like.Scale, like.Zero}).Producer()
	q.SetOutput(0, integers)
	n.Graph().Unlink(q)
	n.Graph().InsertAfter(n, q)
	l.operands[integers] = Operand{integers, like.Scale, like.Zero}
}

func (l *lowering) integerOperator(n *ir.Node) {
	op := ReadOperator(n)
	if slices.ContainsFunc(op.Inputs, func(o Operand) bool { return o.Codes == nil || o.Scale == nil }) {
		return
	}
	var inputs []*ir.Value
	switch op.Float.Op {
	case "Where":
		inputs = append(inputs, n.Input(0))
	case "Softmax":
		if (n.Int("opset", 13) < 13) != (l.model.Opsets.Version("") < 13) && n.Int("axis", -1) != -1 {
			return
		}
		n.SetAttr(ir.Int("axis", n.Int("axis", -1)))
	}
	for _, o := range op.Inputs {
		inputs = append(inputs, l.dequantize(n, o, opinfo.ChannelAxis(op.Float)))
	}
	if op.Bias != nil {
		scale := l.add(n, "Mul", op.Bias.Name+"_scale", []*ir.Value{op.Inputs[0].Scale, op.Inputs[1].Scale})
		inputs = append(inputs, l.dequantize(n, Operand{Codes: op.Bias, Scale: scale}, -1))
		if op.Float.Is("Gemm") {
			n.SetAttr(ir.Float("beta", n.Float("alpha", 1)))
		}
	}
	n.Op, n.Domain = op.Float.Op, ""
	n.DeleteAttrs("channels_last", "opset")
	n.SetInputs(inputs...)
	if op.Output.Scale != nil {
		l.quantizeOutput(n, 0, op.Output)
	}
}

func (l *lowering) movement(n *ir.Node) {
	in, quantized := l.operands[n.Input(0)]
	if !quantized {
		return
	}
	n.SetInput(0, l.dequantize(n, in, 0))
	if n.Is("Pad") {
		// The integer that fills the border is 0 unless it is given, which is not the real 0.
		fill := n.Input(2)
		if fill == nil {
			elem := tensor.Uint8
			if in.Zero.IsConst() {
				elem = in.Zero.Const.Type
			}
			fill = l.model.Graph.AddInitializer(l.names.Value("fill"), tensor.New(elem))
		}
		n.SetInput(2, l.dequantize(n, Operand{fill, in.Scale, in.Zero}, 0))
	}
	for i, v := range n.Outputs() {
		if v != nil && (i == 0 || n.Is("Split")) {
			l.quantizeOutput(n, i, in)
		}
	}
}

// integerProduct lowers Mul(Cast(MatMulInteger or ConvInteger), Mul(input scale, weight scale)).
func (l *lowering) integerProduct(mul *ir.Node) {
	for i := range 2 {
		cast, scales := mul.Input(i).Producer(), mul.Input(1-i).Producer()
		if !cast.Is("Cast") || !scales.Is("Mul") {
			continue
		}
		n := cast.Input(0).Producer()
		if !n.Is("MatMulInteger", "ConvInteger") || cast.Input(0).SoleReader() == nil || cast.Output(0).SoleReader() == nil {
			continue
		}
		inputScale, weightScale := scales.Input(0), scales.Input(1)
		if q := n.Input(0).Producer(); MakesCodes(q) && (weightScale == q.Output(1) || weightScale == q.Input(1)) {
			inputScale, weightScale = weightScale, inputScale
		}
		if weightScale.IsConst() && weightScale.Const.Rank() > 1 {
			weightScale = l.model.Graph.AddInitializer(l.names.Value(weightScale.Name), weightScale.Const.Reshaped(weightScale.Const.Len()))
		}
		op := ReadOperator(n)
		op.Inputs[0].Scale, op.Inputs[1].Scale = inputScale, weightScale
		mul.SetInputs(l.dequantize(mul, op.Inputs[0], 0), l.dequantize(mul, op.Inputs[1], opinfo.ChannelAxis(op.Float)))
		mul.Name, mul.Op = l.names.Fresh(n.Name), op.Float.Op
		mul.Attrs, mul.Sources = n.Attrs, n.Sources
		return
	}
}

// fusedProduct lowers the operators that ONNX Runtime makes of a dynamically quantized MatMul and its bias.
func (l *lowering) fusedProduct(n *ir.Node) {
	op := ReadOperator(n)
	input := op.Inputs[0]
	if n.Op == "DynamicQuantizeMatMul" {
		float := input.Codes
		input.Scale, input.Zero = l.names.Value(float.Name+"_scale"), l.names.Value(float.Name+"_zero_point")
		input.Codes = l.add(n, "DynamicQuantizeLinear", float.Name+"_integers", []*ir.Value{float})
		input.Codes.Producer().SetOutput(1, input.Scale)
		input.Codes.Producer().SetOutput(2, input.Zero)
	}
	n.Op, n.Domain = "MatMul", ""
	n.SetInputs(l.dequantize(n, input, 0), l.dequantize(n, op.Inputs[1], -1))
	if sum := n.Output(0); op.Bias != nil {
		n.SetOutput(0, l.names.Value(sum.Name+"_product"))
		n.Graph().InsertAfter(n, ir.NewNode(l.names.Fresh(n.Name), "Add", []*ir.Value{n.Output(0), op.Bias}, []*ir.Value{sum}))
	}
}
