package inspect

import (
	"fmt"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// Refusals lists the distinct reasons for which the target will not load the model.
func (t *Target) Refusals() (reasons []string) {
	for _, v := range t.Nodes {
		if reason := v.Op + ": " + v.Reason; v.Runs == Refused && !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

func isDouble(v *ir.Value) bool { return v != nil && v.Type.Elem == tensor.Float64 }

// hasWrongRank finds the layers that no run could get through. Fixed shapes can make such of those in a branch that is
// never taken, and a target checks every branch as it loads.
func hasWrongRank(n *ir.Node) bool {
	ranked := opinfo.Is(n, opinfo.Convolution, opinfo.TransposedConvolution, opinfo.Recurrent) || n.Op == "DynamicQuantizeLSTM"
	if !ranked || n.Input(0) == nil || n.Input(1) == nil {
		return false
	}
	input, weight := n.Input(0).Type.Rank(), n.Input(1).Type.Rank()
	return min(input, weight) >= 0 && input != weight
}

// refusal returns why the target does not load a model with n in it, or "".
func (j *judge) refusal(n *ir.Node) string {
	r := &j.Runtime
	switch {
	case slices.Contains(r.Refuses, n.Op), r.RefusesOtherTypes && (qdq.IsIntegerOperator(n) || qdq.IsWeightOnlyOperator(n)):
		return "the target does not load this operator"
	case r.RefusesDoubles && slices.ContainsFunc(slices.Concat(n.Inputs(), n.Outputs()), isDouble):
		return "the target does not load it for float64"
	case j.lacksHalf(n):
		return fmt.Sprintf("the target does not load it for %s", n.Input(0).Type.Elem)
	case n.Domain == qdq.TensorRTDomain && !slices.ContainsFunc(j.Types, func(t backend.Types) bool { return t.Weight.TensorRT }):
		return "it is one of TensorRT's own operators"
	case j.lacksFloat(n) != tensor.Undefined:
		return fmt.Sprintf("the target does not load it for %s", j.lacksFloat(n))
	case hasWrongRank(n):
		return fmt.Sprintf("its input has %d axes, which its weight does not suit; if its branch is never taken, qtool quantize --freeze can remove it", n.Input(0).Type.Rank())
	case r.MaxOpset > 0 && j.opset > r.MaxOpset && (qdq.IsQuantize(n) || qdq.IsDequantize(n)):
		return fmt.Sprintf("the target loads it only up to opset %d", r.MaxOpset)
	case !r.RefusesOtherTypes || !qdq.IsDequantize(n):
		return ""
	}
	q := qdq.Read(n)
	listed := func(t backend.Types) bool {
		return slices.Contains([]tensor.DType{t.Activation.Type, t.Weight.Type, t.Bias}, q.Format.Type)
	}
	switch {
	case q.Format.Type.IsInteger() && !slices.ContainsFunc(slices.Concat(j.Types, r.Types), listed):
		return fmt.Sprintf("the target does not load it for %s", q.Format.Type)
	case r.NeedsSymmetry && q.KnownZero && !q.Symmetric():
		return "the target does not load it unless its zero point is 0"
	}
	return ""
}

// lacksHalf looks only at products, since a target may move 16-bit floats that it cannot compute with.
func (j *judge) lacksHalf(n *ir.Node) bool {
	x, listed := n.Input(0), j.Halves.Types
	return opinfo.IsProduct(n) && x != nil && x.Type.Elem.IsHalf() && listed != nil && !slices.Contains(listed, x.Type.Elem)
}

// lacksFloat returns the small float, of a DequantizeLinear's codes or scales, that the target does not load.
func (j *judge) lacksFloat(n *ir.Node) tensor.DType {
	for _, v := range n.Inputs() {
		if n.Is("DequantizeLinear") && v != nil && slices.Contains(j.Runtime.RefusesFloats, v.Type.Elem) {
			return v.Type.Elem
		}
	}
	return tensor.Undefined
}
