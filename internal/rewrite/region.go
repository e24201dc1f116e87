package rewrite

import (
	"math"
	"slices"

	"qtool/internal/ir"
)

// region is a set of values joined by operators that commute with a positive factor for each channel. Only layers
// write into it and read from it, so its channels can be rescaled by changing their weights.
type region struct {
	channels         int
	values           []*ir.Value
	spans            map[*ir.Value]span
	sources, readers []*layer
}

// span says where a value's channels lie: along which axis from the end, and at which of the region's channels.
type span struct{ axis, first, count int }

// regions returns every region of the model. Ranks must be inferred.
func (c *Context) regions() []*region {
	var all []*region
	seen := map[*ir.Value]bool{}
	for n := range c.Model.Nodes() {
		l := c.rescalable(n)
		if l == nil || seen[l.output()] {
			continue
		}
		g := &grower{Context: c, region: &region{spans: map[*ir.Value]span{}}, seen: seen, layers: map[*ir.Node]*layer{}}
		if g.grow(l.output(), span{l.outAxis, 0, l.outputs()}) && len(g.readers) > 0 {
			all = append(all, g.region)
		}
	}
	return all
}

// grower explores one region.
type grower struct {
	*Context
	*region
	seen   map[*ir.Value]bool  // in this region or an earlier one
	layers map[*ir.Node]*layer // one can both read and write
}

func (g *grower) grow(start *ir.Value, at span) bool {
	g.add(start, at)
	lowest := 0
	for i := 0; i < len(g.values); i++ {
		if !g.explore(g.values[i]) {
			return false
		}
		lowest = min(lowest, g.spans[g.values[i]].first)
	}
	for v, s := range g.spans {
		s.first -= lowest
		g.spans[v], g.channels = s, max(g.channels, s.first+s.count)
	}
	return true
}

func (g *grower) add(v *ir.Value, at span) bool {
	if old, ok := g.spans[v]; ok || v == nil || g.seen[v] {
		return ok && old == at
	}
	g.seen[v], g.spans[v], g.values = true, at, append(g.values, v)
	return true
}

func (g *grower) layerAt(n *ir.Node) *layer {
	if g.layers[n] == nil {
		g.layers[n] = g.rescalable(n)
	}
	return g.layers[n]
}

func (g *grower) explore(v *ir.Value) bool {
	at := g.spans[v]
	if l := producerOf(v, g.layerAt); l != nil && l.outAxis == at.axis && l.outputs() == at.count {
		g.sources = append(g.sources, l)
	} else if !g.cross(v.Producer(), v) {
		return false
	}
	for _, use := range readers(v) {
		if l := g.layerAt(use.Node); l != nil && use.Index == 0 && l.inAxis == at.axis && l.inputs() == at.count {
			g.readers = append(g.readers, l)
		} else if use.Index > 0 && !use.Node.Is("Add", "Sub", "Sum", "Concat") || !g.cross(use.Node, v) {
			return false
		}
	}
	return !v.IsOutput()
}

// cross adds the other data of a node that v enters or leaves.
func (g *grower) cross(n *ir.Node, v *ir.Value) bool {
	if n == nil || !wellFormed(n, 1) || !allEqual(n.Outputs()[1:], nil) || g.kept(n) {
		return false
	}
	at := g.spans[v]
	addAll := func(list ...*ir.Value) bool {
		return !slices.ContainsFunc(list, func(other *ir.Value) bool { return !g.add(other, at) })
	}
	switch {
	case n.Is("Relu", "LeakyRelu", "PRelu", "Identity"), n.Is("Clip") && isRelu(n):
		return addAll(n.Input(0), n.Output(0))
	case n.Is("Add", "Sub", "Sum"):
		return addAll(n.Inputs()...) && addAll(n.Output(0))
	case n.Is("Concat"):
		return g.crossConcat(n, v)
	case at.axis != 1-v.Type.Rank() || !keepsSecondAxis(n, at.count):
		return false
	}
	in, out := n.Input(0), n.Output(0)
	return g.add(in, span{1 - in.Type.Rank(), at.first, at.count}) && g.add(out, span{1 - out.Type.Rank(), at.first, at.count})
}

// isRelu reports whether a Clip only removes negative values. Any other bound would differ between channels.
func isRelu(clip *ir.Node) bool {
	low, high := clipBounds(clip)
	return low == 0 && (high >= math.MaxFloat32 || clip.Input(2) == nil && clip.Attr("max") == nil)
}

// keepsSecondAxis reports whether n treats each index of axis 1 apart and leaves it in its place.
func keepsSecondAxis(n *ir.Node, channels int) bool {
	in, out := n.Input(0), n.Output(0)
	if in.Type.Rank() < 2 || out.Type.Rank() < 2 {
		return false
	}
	sameCount := in.Type.Shape[1].Size == channels && out.Type.Shape[1].Size == channels
	switch {
	case n.Is("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"):
		return true
	case n.Is("Pad"):
		pads, _ := integers(n, "pads", 1)
		return sameCount && padsWithZero(n) && len(pads) > 1 && pads[1] == 0
	case n.Is("Resize"):
		return sameCount && n.Text(coordinateMode, "") != "tf_crop_and_resize"
	case n.Is("ReduceMean"):
		axes, _ := integers(n, "axes", 1)
		return len(axes) > 0 && !slices.ContainsFunc(axes, func(a int) bool { return (a+in.Type.Rank())%in.Type.Rank() < 2 })
	}
	isWide := func(d ir.Dim) bool { return d.Size != 1 }
	return n.Is("Flatten", "Reshape", "Squeeze", "Unsqueeze") && sameCount &&
		!slices.ContainsFunc(slices.Concat(in.Type.Shape[2:], out.Type.Shape[2:]), isWide)
}

func (g *grower) crossConcat(n *ir.Node, v *ir.Value) bool {
	at, axis := g.spans[v], n.Int("axis", 0)
	if axis >= 0 {
		axis -= v.Type.Rank()
	}
	if axis != at.axis || v.Type.Rank() < 0 || !wellFormed(n, len(n.Inputs())) {
		return false
	}
	first, total := at.first, 0
	for _, in := range n.Inputs() {
		if in == v {
			first = at.first - total
		}
		total += sizeOf(in, axis)
	}
	next := first
	for _, in := range n.Inputs() {
		count := sizeOf(in, axis)
		if count < 1 || !g.add(in, span{axis, next, count}) {
			return false
		}
		next += count
	}
	return g.add(n.Output(0), span{axis, first, total})
}
