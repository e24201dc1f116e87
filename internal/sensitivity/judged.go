package sensitivity

import (
	"slices"
	"strings"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/tensor"
)

// Output is a value whose error counts.
type Output struct {
	Value *ir.Value
	// Centred says that the mean along the last axis is no part of signal or noise.
	Centred bool
	// ReadsOffset says that an error in that mean counts all the same, since the user gets the scores as they are.
	ReadsOffset bool
	// Waveform says that signal and noise are those of the sound's log-mel spectrum, where it is long enough for one.
	Waveform bool
}

// Judged returns the values by which a model is judged, from its structure alone. They are its float outputs
// other than key-value caches, or all its outputs if it has no others. Logits stand in for the probabilities
// made from them. Logits and class scores are centred, since an offset common to all classes decides nothing.
func Judged(m *ir.Model) []Output {
	outputs, _ := JudgedOutputs(m)
	return outputs
}

// JudgedOutputs is Judged that also returns the model's output that each judged value stands for.
func JudgedOutputs(m *ir.Model) (judged []Output, outputs []*ir.Value) {
	outputs = slices.DeleteFunc(slices.Clone(m.Graph.Outputs()), func(v *ir.Value) bool { return !mayBeFloat(v) || isCache(m, v) })
	if len(outputs) == 0 {
		outputs = m.Graph.Outputs()
	}
	types := inferredTypes(m)
	for _, v := range outputs {
		if n := behind(v, reshaping...).Producer(); n.Is("Softmax", "LogSoftmax") && overLastAxis(m, n, types) {
			judged = append(judged, Output{Value: n.Input(0), Centred: true})
		} else if mayBeFloat(v) && opinfo.WaveformWriters(v) != nil {
			judged = append(judged, Output{Value: v, Waveform: true})
		} else {
			scores := mayBeFloat(v) && isClassScores(v, types[v])
			// Scores for each position of a text go to a Softmax outside the model.
			judged = append(judged, Output{Value: v, Centred: scores, ReadsOffset: scores && types[v].Rank() == 2})
		}
	}
	return judged, outputs
}

func valuesOf(outputs []Output) []*ir.Value {
	values := make([]*ir.Value, len(outputs))
	for i, o := range outputs {
		values[i] = o.Value
	}
	return values
}

func mayBeFloat(v *ir.Value) bool {
	return v.Type.Elem.IsFloat() || v.Type.Elem == tensor.Undefined && v.Type.Opaque == nil
}

// inferredTypes leaves m as it is.
func inferredTypes(m *ir.Model) map[*ir.Value]ir.Type {
	clone := m.Clone()
	copies := slices.Collect(clone.Graph.Values())
	infer.Types(clone)
	types := map[*ir.Value]ir.Type{}
	for i, v := range slices.Collect(m.Graph.Values()) {
		types[v] = copies[i].Type
	}
	return types
}

// reshaping are the operators that keep every element and its place in the order.
var reshaping = []string{"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}

// behind goes back from v through the first inputs of the given operators, of any domain.
func behind(v *ir.Value, through ...string) *ir.Value {
	for n := v.Producer(); n != nil && n.Input(0) != nil && slices.Contains(through, n.Op); n = v.Producer() {
		v = n.Input(0)
	}
	return v
}

func overLastAxis(m *ir.Model, softmax *ir.Node, types map[*ir.Value]ir.Type) bool {
	axis := softmax.Int("axis", -1)
	if m.Opsets.Version("") < 13 {
		axis = softmax.Int("axis", 1)
	}
	rank := max(types[softmax.Input(0)].Rank(), types[softmax.Output(0)].Rank())
	return softmax.Input(0) != nil && (axis == -1 || axis == rank-1)
}

// constantOf returns the tensor that v holds, perhaps quantized, or nil.
func constantOf(v *ir.Value) *tensor.Tensor {
	v = behind(v, "Identity", "Cast", "DequantizeLinear", "QuantizeLinear")
	if n := v.Producer(); n != nil {
		return n.ConstantValue()
	}
	if v == nil {
		return nil
	}
	return v.Const
}

// layerBefore returns the node that computes v, passing over a constant bias.
func layerBefore(v *ir.Value) *ir.Node {
	n := v.Producer()
	for i := 0; i < 2 && n.Is("Add"); i++ {
		if constantOf(n.Input(i)) != nil {
			return n.Input(1 - i).Producer()
		}
	}
	return n
}

func isClassScores(v *ir.Value, t ir.Type) bool {
	if results := branchResults(v); results != nil {
		return !slices.ContainsFunc(results, func(result *ir.Value) bool { return !isClassScores(result, t) })
	}
	classes := 0
	if n := layerBefore(behind(v, reshaping...)); n.Is("Gemm", "MatMul") {
		if w := constantOf(n.Input(1)); w != nil && w.Rank() == 2 {
			classes = w.Shape[1-min(max(n.Int("transB", 0), 0), 1)]
		}
	}
	pooling := append([]string{"GlobalAveragePool", "GlobalMaxPool", "AveragePool", "ReduceMean"}, reshaping...)
	if n := layerBefore(behind(v, pooling...)); n.Is("Conv") && t.Rank() == 2 {
		if w := constantOf(n.Input(1)); w != nil && w.Rank() > 2 && tensor.Count(w.Shape[2:]) == 1 {
			classes = w.Shape[0]
		}
	}
	// A reshape must have left the classes as the last axis.
	return classes > 1 && (t.Rank() < 1 || t.Shape[t.Rank()-1].Size < 0 || t.Shape[t.Rank()-1].Size == classes)
}

// branchResults returns what each branch gives for v, or nil if v does not come from an If.
func branchResults(v *ir.Value) (results []*ir.Value) {
	n := v.Producer()
	if !n.Is("If") {
		return nil
	}
	index := slices.Index(n.Outputs(), v)
	for _, g := range n.Subgraphs() {
		if index < len(g.Outputs()) {
			results = append(results, g.Outputs()[index])
		}
	}
	return results
}

// isPlaceholder reports whether a branch gives a cache without elements, as it does for the keys and values of an
// encoder's states that only the other branch computes.
func isPlaceholder(result *ir.Value) bool {
	t := constantOf(result)
	return t != nil && t.Rank() >= 4 && t.Len() == 0
}

// isCache reports whether v is a feed of keys or values with the new positions appended.
func isCache(m *ir.Model, v *ir.Value) bool {
	// A decoder that takes only the first step has nothing to append to. Its loader goes by the name too.
	if v.IsOutput() && strings.HasPrefix(v.Name, "present") && v.Type.Rank() >= 4 {
		return true
	}
	v = behind(v, "Identity", "Cast")
	n := v.Producer()
	switch {
	case n == nil:
		return false
	case n.Is("If"):
		return slices.ContainsFunc(branchResults(v), func(result *ir.Value) bool { return isCache(m, result) || isPlaceholder(result) })
	case n.Is("Concat", "TensorScatter"):
		past := behind(n.Input(0), "Identity", "Cast", "Gather", "Split", "Squeeze")
		// Batch, heads, positions and a head's width. A concatenation of channels is no cache.
		return slices.Contains(m.Graph.Feeds(), past) && past.Type.Rank() >= 4 && slices.Contains([]int{-2, -1, 2, 3}, n.Int("axis", -2))
	}
	return slices.Contains([]string{"Attention", "MultiHeadAttention", "GroupQueryAttention"}, n.Op) && v != n.Output(0)
}
