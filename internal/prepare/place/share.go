package place

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/quant"
	"qtool/internal/rewrite"
)

// reader is a layer's use of a weight that other nodes may read too.
type reader struct {
	*plan.Operand
	layer *layer
	use   ir.Use
}

// hasKernel reports whether the target, and not our own Cast and Mul, reads the integers.
func (r reader) hasKernel() bool { return r.layer.planned.Mode.QuantizesActivations() }

// shareWeights makes all the readers of a weight and of its twins want the same integers, so that the file holds them once.
func (p *placer) shareWeights(m *ir.Model, layers []*layer) {
	twins, nodes := rewrite.FindTwins(m), m.NodesByName()
	readers, taken := map[*ir.Value][]reader{}, map[ir.Use]bool{}
	var weights []*ir.Value
	for _, l := range layers {
		for _, o := range l.planned.Weights() {
			use := o.Use(nodes)
			if v := use.Value(); v.IsConst() && len(v.Const.Bytes) >= leastSaving {
				first := twins.First(v)
				if readers[first] == nil {
					weights = append(weights, first)
				}
				readers[first], taken[use] = append(readers[first], reader{o, l, use}), true
			}
		}
	}
	floatReader := map[*ir.Value]*ir.Node{}
	for _, l := range layers {
		for _, n := range l.Nodes {
			for i, v := range n.Inputs() {
				if v.IsConst() && !taken[ir.Use{Node: n, Index: i}] && !n.Is("Shape", "Size") {
					floatReader[twins.First(v)] = n
				}
			}
		}
	}
	for _, v := range weights {
		if n := floatReader[v]; n != nil {
			p.keepFloat(readers[v], n)
		} else if len(readers[v]) > 1 {
			p.agree(readers[v], twins)
		}
	}
}

// keepFloat adds no integers to a file that must hold the float weight for n. A target without storage compiles
// the model, so there the speed of blocks counts for more than the file.
func (p *placer) keepFloat(readers []reader, n *ir.Node) {
	for _, r := range readers {
		planned := &r.layer.planned
		switch {
		case r.hasKernel():
			r.AtLoad, r.Rounding = true, plan.Nearest
		case len(planned.Weights()) == 1 && p.backend.Storage != nil:
			*planned = planned.Floated(fmt.Sprintf("it shares its weight with %s, which reads it in float", n.Root().Name))
		}
	}
}

func (p *placer) agree(readers []reader, twins rewrite.Twins) {
	if !slices.ContainsFunc(readers, func(r reader) bool { return !r.InBlocks() }) {
		agreeOnBlocks(readers)
		return
	}
	// Storage and lookups can read any integers, so a reader with a kernel leads.
	lead := readers[slices.IndexFunc(readers, func(r reader) bool { return !r.InBlocks() })]
	if i := slices.IndexFunc(readers, reader.hasKernel); i >= 0 {
		lead = readers[i]
	}
	var sharers []reader
	for _, r := range readers {
		if r.InBlocks() && p.backend.Storage != nil {
			r.layer.planned.Mode, r.layer.planned.Reason = plan.Storage, "it shares the integers of "+lead.layer.planned.Name
		} else if r.InBlocks() || r.hasKernel() && r.Scheme.Format != lead.Scheme.Format {
			continue
		}
		sharers = append(sharers, r)
	}
	format, granularity, options := lead.Scheme.Format, lead.Scheme.Granularity, lead.WeightOptions
	for _, r := range sharers {
		if r.PairSum > 0 {
			options.PairSum = min(cmp.Or(options.PairSum, r.PairSum), r.PairSum)
		}
		if r.hasKernel() && r.Scheme.Granularity == quant.PerTensor {
			granularity = quant.PerTensor
		}
	}
	// Readers whose channels cross have only a scale for the whole weight in common.
	if slices.ContainsFunc(sharers, func(r reader) bool { return r.channels(twins) != lead.channels(twins) }) {
		format, granularity, options = withoutPairs(format, options.PairSum), quant.PerTensor, plan.WeightOptions{}
	}
	for _, r := range sharers {
		r.Scheme, r.WeightOptions = plan.WeightScheme(format, granularity, 0, plan.LayoutOf(r.use)), options
	}
}

// channels tells apart the ways in which readers divide a weight into channels.
func (r reader) channels(twins rewrite.Twins) (key struct{ count, stride int }) {
	if v, axis := r.use.Value(), plan.LayoutOf(r.use).Axis; axis >= 0 {
		key.count, key.stride = v.Const.Shape[axis], twins.Stride(v, axis)
	}
	return key
}

// agreeOnBlocks gives every reader the widest type that any has, which takes less room than both.
func agreeOnBlocks(readers []reader) {
	widest := slices.MaxFunc(readers, func(a, b reader) int { return a.Scheme.Format.Type.Bits() - b.Scheme.Format.Type.Bits() })
	for _, r := range readers {
		if r.Packed == widest.Packed {
			r.Scheme.Format, r.Scheme.Block = widest.Scheme.Format, widest.Scheme.Block
		}
	}
}

// withoutPairs narrows a format until no two of its integers exceed pairSum, whichever the target adds.
func withoutPairs(f quant.Format, pairSum int32) quant.Format {
	if pairSum > 0 {
		f.Min, f.Max = max(f.Min, -pairSum/2), min(f.Max, pairSum/2)
	}
	return f
}
