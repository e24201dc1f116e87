package rewrite

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/qdq"
)

// Region is a set of values joined by operators that commute with a positive factor for each channel. Only linear
// nodes write into it and read from it, so its channels can be rescaled by changing their weights.
type Region struct {
	Channels         int
	Values           []*ir.Value
	Spans            map[*ir.Value]Span
	Sources, Readers []*Linear
}

// Span says where a value's channels lie: along which axis from the end, and at which of the region's channels.
type Span struct{ Axis, First, Count int }

// Rectified reports whether v, one of the region's values, goes only to a node that removes its negative part.
func (r *Region) Rectified(v *ir.Value) bool { return soleReader(v).Is("Relu", "Clip") }

// ScaleRegion multiplies each channel of a region by a factor, unless the weights' type cannot hold the result.
func (c *Context) ScaleRegion(r *Region, factors []float32) {
	mapOf := func(v *ir.Value) channelMap {
		at := r.Spans[v]
		return scaling(at.Axis, factors[at.First:][:at.Count]...)
	}
	for _, l := range r.Sources {
		l.mapOutput(mapOf(l.Output()))
	}
	for _, l := range r.Readers {
		l.mapInput(mapOf(l.Input()).inverse())
	}
	if c.storeAll(slices.Concat(r.Sources, r.Readers)) {
		for _, v := range r.Values {
			c.rescaled(v, mapOf(v))
		}
	}
}

// Regions returns every region of the model. Ranks must be inferred.
func (c *Context) Regions() []*Region {
	var all []*Region
	seen := map[*ir.Value]bool{}
	for n := range c.Model.Nodes() {
		l := c.rescalable(n)
		if l == nil || seen[l.Output()] {
			continue
		}
		g := &grower{Context: c, Region: &Region{Spans: map[*ir.Value]Span{}}, seen: seen, linears: map[*ir.Node]*Linear{}}
		if g.grow(l.Output(), Span{l.outAxis, 0, l.Outputs()}) && len(g.Readers) > 0 {
			all = append(all, g.Region)
		}
	}
	return all
}

// grower explores one region.
type grower struct {
	*Context
	*Region
	seen    map[*ir.Value]bool   // in this region or an earlier one
	linears map[*ir.Node]*Linear // one can both read and write
}

func (g *grower) grow(start *ir.Value, at Span) bool {
	g.add(start, at)
	lowest := 0
	for i := 0; i < len(g.Values); i++ {
		if !g.explore(g.Values[i]) {
			return false
		}
		lowest = min(lowest, g.Spans[g.Values[i]].First)
	}
	for v, s := range g.Spans {
		s.First -= lowest
		g.Spans[v], g.Channels = s, max(g.Channels, s.First+s.Count)
	}
	return true
}

func (g *grower) add(v *ir.Value, at Span) bool {
	if old, ok := g.Spans[v]; ok || v == nil || g.seen[v] {
		return ok && old == at
	}
	g.seen[v], g.Spans[v], g.Values = true, at, append(g.Values, v)
	return true
}

func (g *grower) linearAt(n *ir.Node) *Linear {
	if g.linears[n] == nil {
		g.linears[n] = g.rescalable(n)
	}
	return g.linears[n]
}

func (g *grower) explore(v *ir.Value) bool {
	at := g.Spans[v]
	if l := producerOf(v, g.linearAt); l != nil && l.outAxis == at.Axis && l.Outputs() == at.Count {
		g.Sources = append(g.Sources, l)
	} else if !g.cross(v.Producer(), v) {
		return false
	}
	for _, use := range readers(v) {
		if l := g.linearAt(use.Node); l != nil && use.Index == 0 && l.inAxis == at.Axis && l.Inputs() == at.Count {
			g.Readers = append(g.Readers, l)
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
	at := g.Spans[v]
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
	case at.Axis != 1-v.Type.Rank() || !keepsSecondAxis(n, at.Count):
		return false
	}
	in, out := n.Input(0), n.Output(0)
	return g.add(in, Span{1 - in.Type.Rank(), at.First, at.Count}) && g.add(out, Span{1 - out.Type.Rank(), at.First, at.Count})
}

// isRelu reports whether a Clip only removes negative values. Any other bound would differ between channels.
func isRelu(clip *ir.Node) bool {
	bounds, known := qdq.Clamp(clip)
	return known && bounds.Lo == 0 && bounds.Hi >= math.MaxFloat32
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
	at, axis := g.Spans[v], n.Int("axis", 0)
	if axis >= 0 {
		axis -= v.Type.Rank()
	}
	if axis != at.Axis || v.Type.Rank() < 0 || !wellFormed(n, len(n.Inputs())) {
		return false
	}
	first, total := at.First, 0
	for _, in := range n.Inputs() {
		if in == v {
			first = at.First - total
		}
		total += sizeOf(in, axis)
	}
	next := first
	for _, in := range n.Inputs() {
		count := sizeOf(in, axis)
		if count < 1 || !g.add(in, Span{axis, next, count}) {
			return false
		}
		next += count
	}
	return g.add(n.Output(0), Span{axis, first, total})
}
