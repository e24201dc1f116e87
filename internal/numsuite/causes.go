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

// Causes splits a layer's own error into shares of its power, which add up to 1.
type Causes struct {
	Weights  float64 `json:"weights"`
	Rounding float64 `json:"rounding"`
	Clipping float64 `json:"clipping"`
	// Other is the error of a layer that has nothing quantized to blame, such as an approximated function.
	Other float64 `json:"other"`
}

// The causes of error.
const (
	Weights  = "weights"
	Rounding = "rounding"
	Clipping = "clipping"
	Other    = "other"
)

// cleanSQNR is the SQNR above which an error is that of float arithmetic, and has no cause worth naming.
const cleanSQNR = 90.0

// Chief returns the cause with the largest share, and that share.
func (c *Causes) Chief() (cause string, share float64) {
	for i, s := range []float64{c.Weights, c.Rounding, c.Clipping, c.Other} {
		if s > share {
			cause, share = []string{Weights, Rounding, Clipping, Other}[i], s
		}
	}
	return cause, share
}

func (v *shadows) causes(sh *shadow) *Causes {
	if sh.tally.Count+sh.tally.Broken == 0 || metrics.SQNR(sh.tally.Differences) > cleanSQNR {
		return nil
	}
	c := &Causes{}
	c.addActivation(sh.ownNoise, sh.own.Rounding, sh.own.Clipping)
	switch rest := sh.before.Noise; {
	case sh.Inner != nil:
		if sh.weights.Signal > 0 {
			c.Weights = min(rest, sh.weights.Noise/sh.weights.Signal*sh.before.Signal)
		}
		rounding, clipping := v.innerLosses(sh.Layer)
		c.addActivation(rest-c.Weights, rounding, clipping)
	case v.HasConstants(sh.Layer):
		c.Weights = rest
	default:
		c.Other = rest
	}
	sum := c.Weights + c.Rounding + c.Clipping + c.Other
	if sum == 0 {
		return nil
	}
	return &Causes{c.Weights / sum, c.Rounding / sum, c.Clipping / sum, c.Other / sum}
}

// addActivation shares out noise in the proportion of rounding to clipping.
func (c *Causes) addActivation(noise, rounding, clipping float64) {
	clipped := 0.0
	if clipping > 0 {
		clipped = clipping / (rounding + clipping)
	}
	c.Rounding, c.Clipping = c.Rounding+noise*(1-clipped), c.Clipping+noise*clipped
}

// innerLosses adds up what the quantizers inside a layer take, each relative to its own signal.
func (v *shadows) innerLosses(l *match.Layer) (rounding, clipping float64) {
	for _, q := range l.Inner {
		if losses := v.losses[q]; losses != nil && losses.Signal > 0 {
			rounding, clipping = rounding+losses.Rounding/losses.Signal, clipping+losses.Clipping/losses.Signal
		}
	}
	return rounding, clipping
}

// Range is one quantizer of activations, with what it met in the reference's tensors.
type Range struct {
	// Place is "output" for the layer's result, and "input" for anything before that.
	Place string       `json:"place"`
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
		if q.Plain {
			ranges = append(ranges, newRange("input", q, *v.losses[q], observed[q.Integers]))
		}
	}
	if sh.quantizes() {
		ranges = append(ranges, newRange("output", sh.Out.Own, sh.own, observed[sh.Out.Cand]))
	}
	return ranges
}

func newRange(place string, q *match.Quantizer, l kernels.Losses, t *observe.Tensor) Range {
	g := q.Grid()
	return Range{
		Place: place, Type: q.Encoding.Format.Type, Scale: q.Params().Scale, Zero: q.Params().Zero, Lo: finite(g.Lo), Hi: finite(g.Hi), Min: l.Min, Max: l.Max,
		RoundingSQNR: metrics.Decibels(l.Signal, l.Rounding), ClippingSQNR: metrics.Decibels(l.Signal, l.Clipping), Histogram: newHistogram(t, q.Intended),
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
