package numsuite

import (
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// integerForm says where an integer operator keeps its operands. Each index is that of a quantized input,
// whose scale and zero point follow it.
type integerForm struct {
	op       string
	operands []int
	// output is the index of the output's scale, and bias that of an int32 bias, or 0.
	output, bias int
}

var integerForms = map[string]integerForm{
	"QLinearConv":              {"Conv", []int{0, 3}, 6, 8},
	"QLinearConvTranspose":     {"ConvTranspose", []int{0, 3}, 6, 8},
	"QLinearMatMul":            {"MatMul", []int{0, 3}, 6, 0},
	"QGemm":                    {"Gemm", []int{0, 3}, 7, 6},
	"QLinearAdd":               {"Add", []int{0, 3}, 6, 0},
	"QLinearMul":               {"Mul", []int{0, 3}, 6, 0},
	"QLinearSigmoid":           {"Sigmoid", []int{0}, 3, 0},
	"QLinearLeakyRelu":         {"LeakyRelu", []int{0}, 3, 0},
	"QLinearSoftmax":           {"Softmax", []int{0}, 3, 0},
	"QLinearAveragePool":       {"AveragePool", []int{0}, 3, 0},
	"QLinearGlobalAveragePool": {"GlobalAveragePool", []int{0}, 3, 0},
	"QLinearWhere":             {"Where", []int{1, 4}, 7, 0},
	"QLinearConcat":            {"Concat", nil, 0, 0},
}

// movements only copy or select elements of their first input, so they run on integers unchanged.
var movements = []string{
	"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Gather", "GatherElements", "Slice", "Expand", "Tile",
	"Split", "DepthToSpace", "SpaceToDepth", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Resize", "Identity", "Pad",
}

// coding is the scale and zero point of some integers.
type coding struct{ scale, zero *ir.Value }

// lowering rewrites a graph's integer operators as float ones between DequantizeLinear and QuantizeLinear,
// which is how the format defines them. The rest of the package then knows one form, in which a layer's
// weights and its quantizers can be run apart.
type lowering struct {
	model   *ir.Model
	names   *ir.Names
	codings map[*ir.Value]coding
}

func lowerToQDQ(m *ir.Model) {
	l := &lowering{model: m, names: ir.NewNames(m), codings: map[*ir.Value]coding{}}
	for n := range m.Graph.Nodes() {
		form, isInteger := integerForms[n.Op]
		switch {
		case n.Output(0) == nil:
		case isInteger && n.Int("channels_last", 0) == 0:
			l.integerOperator(n, form)
		case n.Op == "QuantizeLinear" && isScalar(n.Input(1)):
			l.codings[n.Output(0)] = coding{n.Input(1), n.Input(2)}
		case n.Is(movements...):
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

func (l *lowering) dequantize(anchor *ir.Node, v *ir.Value, c coding, axis int) *ir.Value {
	return l.add(anchor, "DequantizeLinear", v.Name+"_real", []*ir.Value{v, c.scale, c.zero}, ir.Int("axis", axis))
}

// quantizeOutput makes output i of n a float, which is then quantized into the value that it was.
func (l *lowering) quantizeOutput(n *ir.Node, i int, c coding) {
	integers := n.Output(i)
	n.SetOutput(i, l.names.Value(integers.Name+"_exact"))
	q := l.add(n, "QuantizeLinear", integers.Name, []*ir.Value{n.Output(i), c.scale, c.zero}).Producer()
	q.SetOutput(0, integers)
	n.Graph().Unlink(q)
	n.Graph().InsertAfter(n, q)
	l.codings[integers] = c
}

// weightAxis returns the axis of a float operator's second input that counts its output channels.
func weightAxis(op string, n *ir.Node) int {
	switch {
	case op == "Conv" || op == "Gemm" && n.Int("transB", 0) != 0:
		return 0
	case op == "ConvTranspose":
		return 1
	}
	return -1
}

func (l *lowering) integerOperator(n *ir.Node, form integerForm) {
	var inputs []*ir.Value
	switch form.op {
	case "Concat":
		for i := 2; i < len(n.Inputs()); i += 3 {
			form.operands = append(form.operands, i)
		}
	case "Where":
		inputs = append(inputs, n.Input(0))
	case "Softmax":
		if (n.Int("opset", 13) < 13) != (l.model.Opsets.Version("") < 13) && n.Int("axis", -1) != -1 {
			return
		}
		n.SetAttr(ir.Int("axis", n.Int("axis", -1)))
	}
	if slices.ContainsFunc(form.operands, func(i int) bool { return n.Input(i) == nil || n.Input(i+1) == nil }) {
		return
	}
	for _, i := range form.operands {
		inputs = append(inputs, l.dequantize(n, n.Input(i), coding{n.Input(i + 1), n.Input(i + 2)}, weightAxis(form.op, n)))
	}
	if bias := n.Input(form.bias); form.bias > 0 && bias != nil {
		scale := l.add(n, "Mul", bias.Name+"_scale", []*ir.Value{n.Input(1), n.Input(4)})
		inputs = append(inputs, l.dequantize(n, bias, coding{scale, nil}, -1))
		if form.op == "Gemm" {
			n.SetAttr(ir.Float("beta", n.Float("alpha", 1)))
		}
	}
	output := coding{n.Input(form.output), n.Input(form.output + 1)}
	n.Op, n.Domain = form.op, ""
	n.DeleteAttrs("channels_last", "opset")
	n.SetInputs(inputs...)
	if output.scale != nil {
		l.quantizeOutput(n, 0, output)
	}
}

func (l *lowering) movement(n *ir.Node) {
	c, quantized := l.codings[n.Input(0)]
	if !quantized {
		return
	}
	n.SetInput(0, l.dequantize(n, n.Input(0), c, 0))
	if n.Is("Pad") {
		// The integer that fills the border is 0 unless it is given, which is not the real 0.
		fill := n.Input(2)
		if fill == nil {
			elem := tensor.Uint8
			if c.zero.IsConst() {
				elem = c.zero.Const.Type
			}
			fill = l.model.Graph.AddInitializer(l.names.Value("fill"), tensor.New(elem))
		}
		n.SetInput(2, l.dequantize(n, fill, c, 0))
	}
	for i, v := range n.Outputs() {
		if v != nil && (i == 0 || n.Is("Split")) {
			l.quantizeOutput(n, i, c)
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
		if q := n.Input(0).Producer(); isQuantize(q) && (weightScale == q.Output(1) || weightScale == q.Input(1)) {
			inputScale, weightScale = weightScale, inputScale
		}
		if weightScale.IsConst() && weightScale.Const.Rank() > 1 {
			weightScale = l.model.Graph.AddInitializer(l.names.Value(weightScale.Name), weightScale.Const.Reshaped(weightScale.Const.Len()))
		}
		op := strings.TrimSuffix(n.Op, "Integer")
		mul.SetInputs(l.dequantize(mul, n.Input(0), coding{inputScale, n.Input(2)}, 0),
			l.dequantize(mul, n.Input(1), coding{weightScale, n.Input(3)}, weightAxis(op, n)))
		mul.Name, mul.Op, mul.Attrs, mul.Sources = l.names.Fresh(n.Name), op, n.Attrs, n.Sources
		return
	}
}

// fusedProduct lowers the operators that ONNX Runtime makes of a dynamically quantized MatMul and its bias.
func (l *lowering) fusedProduct(n *ir.Node) {
	input, weight := n.Input(0), n.Input(1)
	inputCoding, weightCoding, bias := coding{n.Input(2), n.Input(4)}, coding{n.Input(3), n.Input(5)}, n.Input(6)
	if n.Op == "DynamicQuantizeMatMul" {
		weightCoding, bias = coding{n.Input(2), n.Input(3)}, n.Input(4)
		inputCoding = coding{l.names.Value(input.Name + "_scale"), l.names.Value(input.Name + "_zero_point")}
		input = l.add(n, "DynamicQuantizeLinear", input.Name+"_integers", []*ir.Value{input})
		input.Producer().SetOutput(1, inputCoding.scale)
		input.Producer().SetOutput(2, inputCoding.zero)
	}
	n.Op, n.Domain = "MatMul", ""
	n.SetInputs(l.dequantize(n, input, inputCoding, 0), l.dequantize(n, weight, weightCoding, -1))
	if sum := n.Output(0); bias != nil {
		n.SetOutput(0, l.names.Value(sum.Name+"_product"))
		n.Graph().InsertAfter(n, ir.NewNode(l.names.Fresh(n.Name), "Add", []*ir.Value{n.Output(0), bias}, []*ir.Value{sum}))
	}
}

// floatPorts quantizes the inputs, and dequantizes the outputs, that are floats in the reference but
// integers in the candidate m.
func (p *ports) floatPorts(m *ir.Model) {
	l := &lowering{model: m, names: ir.NewNames(m)}
	for i, v := range m.Graph.Feeds() {
		uses := v.Uses()
		j := slices.IndexFunc(uses, func(u ir.Use) bool { return isDequantize(u.Node) && u.Node.Graph() == m.Graph })
		if want := p.ref.Feeds()[p.feeds[i]].Type.Elem; j >= 0 && want.IsFloat() && v.Type.Elem.IsInteger() {
			dq := uses[j].Node
			integers := l.names.Value(v.Name + "_integers")
			v.ReplaceUses(integers)
			q := ir.NewNode(integers.Name, "QuantizeLinear", []*ir.Value{v, dq.Input(1), dq.Input(2)}, []*ir.Value{integers}, dq.Attrs...)
			q.Domain, v.Type.Elem = dq.Domain, want
			m.Graph.InsertAfter(nil, q)
		}
	}
	outputs := slices.Clone(m.Graph.Outputs())
	for i, j := range p.outputs {
		if j < 0 || !p.ref.Outputs()[i].Type.Elem.IsFloat() || outputs[j].Producer() == nil || outputs[j].Producer().Op != "QuantizeLinear" {
			continue
		}
		integers, q := outputs[j], outputs[j].Producer()
		outputs[j], integers.Name = &ir.Value{Name: integers.Name}, l.names.Fresh(integers.Name+"_integers")
		dq := ir.NewNode(integers.Name, "DequantizeLinear", []*ir.Value{integers, q.Input(1), q.Input(2)}, outputs[j:j+1], ir.Int("axis", q.Int("axis", 1)))
		dq.Domain = q.Domain
		m.Graph.Append(dq)
	}
	m.Graph.SetOutputs(outputs...)
}
