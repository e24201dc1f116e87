package inspect

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// operatorForm judges a node that is written as an integer or weight-only operator.
func (j *judge) operatorForm(n *ir.Node) Verdict {
	if !slices.Contains(j.Formats, plan.QOperator) {
		return Verdict{Runs: Fallback, Reason: "the backend lists no format with integer operators"}
	}
	if qdq.IsWeightOnlyOperator(n) {
		if n.Op == "MatMulNBits" {
			j.checkBlockSize(n, n.Int("block_size", 0))
		}
		return Verdict{Runs: WeightOnly, Reason: "written as a weight-only operator"}
	}
	switch op := qdq.ReadOperator(n); {
	case op == nil:
	case opinfo.IsProduct(op.Float):
		j.checkIntegerProduct(n, op)
	case op.Float.Is("Softmax"):
		j.checkSoftmax(n, newEncoded(op.Output.Read(0)), n.Int("opset", j.opset))
	}
	return Verdict{Runs: OnIntegers, Reason: "written as an integer operator"}
}

func (j *judge) checkIntegerProduct(n *ir.Node, op *qdq.IntegerOperator) {
	weight := newEncoded(op.Inputs[1].Read(opinfo.ChannelAxis(op.Float)))
	if weight.constant == nil {
		return
	}
	activation := n.Input(0).Type.Elem
	if activation.IsFloat() {
		activation = tensor.Uint8
	}
	j.checkWeight(n, op.Float, activation, weight)
}
