package inspect

import (
	"slices"
	"strings"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/tensor"
)

// integerProduct says where an operator-form product keeps its operands. Input 0 is the activation.
type integerProduct struct {
	// float is the operator that it stands for.
	float                           string
	weight, weightScale, weightZero int
}

// absent is the position of an input that an operator does not have.
const absent = -1

var integerProducts = map[string]integerProduct{
	"QLinearConv":           {"Conv", 3, 4, 5},
	"QLinearMatMul":         {"MatMul", 3, 4, 5},
	"QGemm":                 {"Gemm", 3, 4, 5},
	"ConvInteger":           {"Conv", 1, absent, 3},
	"MatMulInteger":         {"MatMul", 1, absent, 3},
	"MatMulIntegerToFloat":  {"MatMul", 1, 3, 5},
	"DynamicQuantizeMatMul": {"MatMul", 1, 2, 3},
	"QAttention":            {"MatMul", 1, 4, 7},
}

var weightOnlyOperators = []string{"MatMulNBits", "GatherBlockQuantized"}

func isIntegerOperator(n *ir.Node) bool {
	_, product := integerProducts[n.Op]
	return product || strings.HasPrefix(n.Op, "QLinear") || n.Op == "DynamicQuantizeLSTM"
}

// operatorForm judges a node that is written as an integer or weight-only operator.
func (j *judge) operatorForm(n *ir.Node) Verdict {
	if !slices.Contains(j.Formats, plan.QOperator) {
		return Verdict{Runs: Fallback, Reason: "the backend lists no format with integer operators"}
	}
	if slices.Contains(weightOnlyOperators, n.Op) {
		if n.Op == "MatMulNBits" {
			j.checkBlockSize(n, n.Int("block_size", 0))
		}
		return Verdict{Runs: WeightOnly, Reason: "written as a weight-only operator"}
	}
	if form, ok := integerProducts[n.Op]; ok {
		j.checkIntegerProduct(n, form)
	}
	if n.Op == "QLinearSoftmax" {
		j.checkSoftmax(n, newGrid(n.Output(0), n.Input(3), n.Input(4)), n.Int("opset", j.opset))
	}
	return Verdict{Runs: OnIntegers, Reason: "written as an integer operator"}
}

func (j *judge) checkIntegerProduct(n *ir.Node, form integerProduct) {
	weight := newGrid(n.Input(form.weight), n.Input(form.weightScale), n.Input(form.weightZero))
	if weight.constant == nil {
		return
	}
	activation := n.Input(0).Type.Elem
	if activation.IsFloat() {
		activation = tensor.Uint8
	}
	float := ir.NewNode(n.Name, form.float, nil, nil, n.Attrs...)
	weight.axis = opinfo.WeightLayout(float, weight.constant.Shape).Axis
	j.checkWeight(n, float, activation, weight)
}
