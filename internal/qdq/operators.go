package qdq

import (
	"strings"

	"qtool/internal/ir"
)

// IntegerOperator is a node that computes on codes, taken apart.
type IntegerOperator struct {
	// Float is a node outside any graph, with the attributes of this one and the operator that it stands for.
	Float *ir.Node
	// Inputs are the quantized operands. Of a product, the second is the weight.
	Inputs []Operand
	// Output has no Scale when the result is not quantized again.
	Output Operand
	// Bias may be nil.
	Bias *ir.Value
}

// positions are those of an operand's codes, scale and zero point among a node's inputs.
type positions [3]int

// absent is the position of an input that an operator does not have.
const absent = -1

// inRow is an operand whose scale and zero point follow its codes.
func inRow(codes int) positions { return positions{codes, codes + 1, codes + 2} }

type signature struct {
	float  string
	inputs []positions
	// output is the position of the result's scale, which its zero point follows.
	output, bias int
	// lowered says that the operator is its float one between DequantizeLinear and QuantizeLinear, and no more.
	lowered bool
}

var (
	unary  = []positions{inRow(0)}
	binary = []positions{inRow(0), inRow(3)}
	// The scales of these are applied by later nodes.
	unscaled = []positions{{0, absent, 2}, {1, absent, 3}}
)

var signatures = map[string]signature{
	"QLinearConv":              {"Conv", binary, 6, 8, true},
	"QLinearConvTranspose":     {"ConvTranspose", binary, 6, 8, true},
	"QLinearMatMul":            {"MatMul", binary, 6, absent, true},
	"QGemm":                    {"Gemm", binary, 7, 6, true},
	"QLinearAdd":               {"Add", binary, 6, absent, true},
	"QLinearMul":               {"Mul", binary, 6, absent, true},
	"QLinearSigmoid":           {"Sigmoid", unary, 3, absent, true},
	"QLinearLeakyRelu":         {"LeakyRelu", unary, 3, absent, true},
	"QLinearSoftmax":           {"Softmax", unary, 3, absent, true},
	"QLinearAveragePool":       {"AveragePool", unary, 3, absent, true},
	"QLinearGlobalAveragePool": {"GlobalAveragePool", unary, 3, absent, true},
	"QLinearWhere":             {"Where", []positions{inRow(1), inRow(4)}, 7, absent, true},
	"QLinearConcat":            {"Concat", nil, 0, absent, true},

	"ConvInteger":           {"Conv", unscaled, absent, absent, false},
	"MatMulInteger":         {"MatMul", unscaled, absent, absent, false},
	"MatMulIntegerToFloat":  {"MatMul", []positions{{0, 2, 4}, {1, 3, 5}}, absent, 6, false},
	"DynamicQuantizeMatMul": {"MatMul", []positions{{0, absent, absent}, inRow(1)}, absent, 4, false},
	"QAttention":            {"MatMul", []positions{{0, 3, 6}, {1, 4, 7}}, absent, 2, false},
}

// IsIntegerOperator reports whether n is written as an operator that computes on codes.
func IsIntegerOperator(n *ir.Node) bool {
	_, listed := signatures[n.Op]
	return listed || strings.HasPrefix(n.Op, "QLinear") || n.Op == "DynamicQuantizeLSTM"
}

// IsWeightOnlyOperator reports whether n is written as an operator that reads packed weights and float activations.
func IsWeightOnlyOperator(n *ir.Node) bool {
	return n.Op == "MatMulNBits" || n.Op == "GatherBlockQuantized"
}

// ReadOperator takes an integer operator apart. It returns nil for one whose inputs it does not know, and for any other node.
func ReadOperator(n *ir.Node) *IntegerOperator {
	s, ok := signatures[n.Op]
	if !ok {
		return nil
	}
	at := func(position int) *ir.Value {
		if position == absent {
			return nil
		}
		return n.Input(position)
	}
	inputs := s.inputs
	for i := 2; s.float == "Concat" && i < len(n.Inputs()); i += 3 {
		inputs = append(inputs, inRow(i))
	}
	op := &IntegerOperator{Float: ir.NewNode(n.Name, s.float, nil, nil, n.Attrs...), Bias: at(s.bias)}
	for _, p := range inputs {
		op.Inputs = append(op.Inputs, Operand{at(p[0]), at(p[1]), at(p[2])})
	}
	if s.output != absent {
		op.Output = Operand{n.Output(0), at(s.output), at(s.output + 1)}
	}
	return op
}
