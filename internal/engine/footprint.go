package engine

import (
	"slices"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/tensor"
)

// sharing are the operators whose result takes the storage of an input that nothing else reads, or is fused away.
var sharing = []string{"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Dropout", "Relu", "Clip", "BatchNormalization",
	"QuantizeLinear", "DequantizeLinear"}

// hugeTensor bounds the bytes counted for one value, so that no sum overflows.
const hugeTensor = 1 << 44

// Footprint estimates from shapes alone what a run of m on one feed holds.
func Footprint(m *ir.Model, feed []*tensor.Tensor) memory.Footprint {
	f := memory.Footprint{Weights: WeightBytes(m)}
	for _, t := range feed {
		f.Feed += int64(len(t.Bytes))
	}
	return countActivations(infer.OnFeed(m, feed).Graph, f)
}

// allocation is the bytes behind one or more values, and the number of reads of them that are still to come.
type allocation struct {
	bytes int64
	reads int
}

func countActivations(g *ir.Graph, f memory.Footprint) memory.Footprint {
	stored, live := map[*ir.Value]*allocation{}, int64(0)
	for _, v := range g.Feeds() {
		stored[v] = &allocation{}
	}
	for n := range g.Nodes() {
		f.Partial = f.Partial || len(n.Subgraphs()) > 0
		// What is computed from constants alone is folded.
		if !slices.ContainsFunc(n.Inputs(), func(v *ir.Value) bool { return stored[v] != nil }) {
			continue
		}
		for _, v := range n.Outputs() {
			if v == nil {
				continue
			}
			if stored[v] = stored[n.Input(0)]; stored[v] == nil || !n.Is(sharing...) {
				bytes, known := sizeOf(v.Type)
				stored[v], live, f.Total, f.Partial = &allocation{bytes: bytes}, live+bytes, f.Total+bytes, f.Partial || !known
			}
			if stored[v].reads += len(v.Uses()); v.IsOutput() {
				stored[v].reads++
			}
		}
		f.Peak = max(f.Peak, live)
		for _, v := range n.Inputs() {
			if s := stored[v]; s != nil {
				if s.reads--; s.reads == 0 {
					live -= s.bytes
				}
			}
		}
	}
	return f
}

func sizeOf(t ir.Type) (bytes int64, known bool) {
	sizes, known := t.Sizes()
	size := float64(t.Elem.Size())
	for _, n := range sizes {
		size *= float64(n)
	}
	return int64(min(size, hugeTensor)), known
}

// WeightBytes returns the size of m's constants.
func WeightBytes(m *ir.Model) (bytes int64) {
	for v := range m.Values() {
		if v.IsConst() {
			bytes += int64(len(v.Const.Bytes))
		} else if n := v.Producer(); n.Is("Constant") && n.ConstantValue() != nil {
			bytes += int64(len(n.ConstantValue().Bytes))
		}
	}
	return bytes
}
