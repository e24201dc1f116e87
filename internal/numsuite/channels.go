package numsuite

import (
	"cmp"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/numsuite/match"
	"qtool/internal/observe"
	"qtool/internal/opinfo"
	"qtool/internal/quant"
)

// Channels describes a tensor in which a few channels reach much further from zero than the rest.
type Channels struct {
	// Axis counts from the end when it is negative.
	Axis  int `json:"axis"`
	Count int `json:"count"`
	// Usual is the distance from zero within which nine channels in ten stay. Wide lists the few, the widest first.
	Usual float32 `json:"usual"`
	Wide  []int   `json:"wide"`
	// Lo and Hi are the extremes of each run of Group neighbouring channels.
	Group int       `json:"group"`
	Lo    []float32 `json:"lo"`
	Hi    []float32 `json:"hi"`
}

const (
	// A wide channel reaches wideFactor times as far as usual, which costs the others a bit and a half.
	wideFactor = 3
	// mostGroups is about as many bars as a chart can show.
	mostGroups = 128
)

// newChannels returns nil unless some channels are wide, within the bounds that the model puts on the values.
func newChannels(t *observe.Tensor, axis int, bounds quant.Extent) *Channels {
	if t == nil {
		return nil
	}
	lo, hi := t.ChannelExtremes()
	if len(lo) < 2 {
		return nil
	}
	reach, order := make([]float32, len(lo)), make([]int, len(lo))
	for i := range lo {
		lo[i], hi[i] = min(max(lo[i], bounds.Lo), bounds.Hi), min(max(hi[i], bounds.Lo), bounds.Hi)
		reach[i], order[i] = max(-lo[i], hi[i]), i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(reach[b], reach[a]) })
	c := &Channels{Axis: axis, Count: len(lo), Usual: reach[order[max(len(lo)/10, 1)]], Group: (len(lo) + mostGroups - 1) / mostGroups}
	c.Wide = slices.DeleteFunc(order, func(i int) bool { return reach[i] < wideFactor*c.Usual })
	if c.Usual == 0 || len(c.Wide) == 0 {
		return nil
	}
	for first := 0; first < len(lo); first += c.Group {
		end := min(first+c.Group, len(lo))
		c.Lo, c.Hi = append(c.Lo, slices.Min(lo[first:end])), append(c.Hi, slices.Max(hi[first:end]))
	}
	return c
}

// channelAxes gives 1 for a convolution and for what keeps its layout, and the last axis for any other layer.
func channelAxes(layers []*match.Layer) map[*match.Pair]int {
	axes := map[*match.Pair]int{}
	rearranges := func(n *ir.Node) bool { return n.Is("Transpose", "Reshape", "Flatten") || match.IsProduct(n) }
	for _, l := range layers {
		axes[l.Out] = -1
		keeps := slices.ContainsFunc(l.Inputs, func(p *match.Pair) bool { return axes[p] == 1 }) && !slices.ContainsFunc(l.Nodes(), rearranges)
		if keeps || opinfo.Is(l.Root, opinfo.Convolution, opinfo.TransposedConvolution) {
			axes[l.Out] = 1
		}
	}
	return axes
}
