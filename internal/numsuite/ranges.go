package numsuite

import (
	"fmt"
	"math"
	"strconv"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/observe"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Range is one quantizer of activations, with what it met in the reference's tensors.
type Range struct {
	// Place is "output" for the layer's result, and "input" for anything before that.
	Place string `json:"place"`
	// Tensor names the value. Inside says that the layer computes it on the way to its result, and Rescaled that the
	// candidate has rescaled its channels, so that the figures are not in the reference's scale.
	Tensor   string `json:"tensor"`
	Inside   bool   `json:"inside"`
	Rescaled bool   `json:"rescaled"`

	Type  tensor.DType `json:"type"`
	Scale float32      `json:"scale"`
	Zero  int32        `json:"zero_point"`
	// Lo and Hi bound what the integers can stand for; Min and Max bound the values seen, and zero.
	Lo  float32 `json:"lo"`
	Hi  float32 `json:"hi"`
	Min float32 `json:"min"`
	Max float32 `json:"max"`
	// RoundingSQNR and ClippingSQNR are what each alone leaves of the tensor.
	RoundingSQNR float64    `json:"rounding_sqnr_db"`
	ClippingSQNR float64    `json:"clipping_sqnr_db"`
	Histogram    *Histogram `json:"histogram,omitempty"`
	Channels     *Channels  `json:"channels,omitempty"`
}

// Histogram counts values in bins of equal width from Lo to Hi.
type Histogram struct {
	Lo     float64 `json:"lo"`
	Hi     float64 `json:"hi"`
	Counts []int64 `json:"counts"`
}

const histogramBins = 64

// targets names the shadows' taps by their positions.
func (v *shadows) targets() []observe.Target {
	targets := make([]observe.Target, len(v.layers)+len(v.inner))
	for i := range targets {
		targets[i].Name = strconv.Itoa(i)
	}
	for i, sh := range v.layers {
		targets[i].ChannelAxis = &sh.axis
	}
	for i, q := range v.inner {
		targets[len(v.layers)+i].ChannelAxis = new(v.innerAxes[q])
	}
	return targets
}

// observed returns the statistics of each tapped value.
func (v *shadows) observed() (map[*ir.Value]*observe.Tensor, error) {
	stats := &observe.Stats{}
	for _, o := range v.observers {
		if err := stats.Merge(o.Stats()); err != nil {
			return nil, fmt.Errorf("merging histograms: %w", err)
		}
	}
	tensors := map[*ir.Value]*observe.Tensor{}
	for i, q := range v.inner {
		tensors[q.Integers] = stats.Tensor(strconv.Itoa(len(v.layers) + i))
	}
	for i, sh := range v.layers {
		tensors[sh.Out.Cand] = stats.Tensor(strconv.Itoa(i))
	}
	return tensors, nil
}

func (v *shadows) ranges(sh *shadow, observed map[*ir.Value]*observe.Tensor) []Range {
	var ranges []Range
	for _, q := range sh.Inner {
		if !q.Plain {
			continue
		}
		r := newRange("input", q, *v.losses[q], observed[q.Integers], v.innerAxes[q])
		r.Tensor, r.Inside, r.Rescaled = q.In.Name, true, q.In.Origin != nil
		if in := v.InputAt(sh.Layer, q); in != nil {
			r.Tensor, r.Inside, r.Rescaled = in.Ref.Name, false, in.Origin != nil
		}
		ranges = append(ranges, r)
	}
	if sh.quantizes() {
		r := newRange("output", sh.Out.Own, sh.own, observed[sh.Out.Cand], sh.axis)
		r.Tensor, r.Rescaled = sh.Out.Ref.Name, sh.Out.Origin != nil
		ranges = append(ranges, r)
	}
	return ranges
}

func newRange(place string, q *match.Quantizer, l kernels.Losses, t *observe.Tensor, axis int) Range {
	g := q.Grid()
	return Range{
		Place: place, Type: q.Encoding.Format.Type, Scale: q.Params().Scale, Zero: q.Params().Zero, Lo: finite(g.Lo), Hi: finite(g.Hi), Min: l.Min, Max: l.Max,
		RoundingSQNR: metrics.Decibels(l.Signal, l.Rounding), ClippingSQNR: metrics.Decibels(l.Signal, l.Clipping), Histogram: newHistogram(t, q.Intended),
		Channels: newChannels(t, axis, q.Intended),
	}
}

func finite(x float32) float32 { return min(max(x, -math.MaxFloat32), math.MaxFloat32) }

// newHistogram spreads t's bins, whose widths grow with their values, over even ones. It is nil when t is.
func newHistogram(t *observe.Tensor, bounds quant.Extent) *Histogram {
	if t == nil || t.Count == 0 {
		return nil
	}
	lo, hi := t.Extremes()
	h := &Histogram{Lo: float64(max(lo, bounds.Lo)), Hi: float64(min(hi, bounds.Hi)), Counts: make([]int64, histogramBins)}
	h.Hi = max(h.Hi, h.Lo+1e-30, math.Nextafter(h.Lo, math.Inf(1)))
	position := func(x float64) float64 { return min(max((x-h.Lo)/(h.Hi-h.Lo), 0), 1-1e-9) * histogramBins }
	var counts [histogramBins]float64
	for bin := range t.Bins() {
		from, to := position(bin.Lo), position(bin.Hi)
		if int(from) == int(to) {
			counts[int(from)] += float64(bin.Count)
			continue
		}
		for i := int(from); i <= int(to); i++ {
			counts[i] += float64(bin.Count) * (min(to, float64(i+1)) - max(from, float64(i))) / (to - from)
		}
	}
	for i, c := range counts {
		h.Counts[i] = int64(math.Ceil(c))
	}
	return h
}
