package collect

import (
	"fmt"
	"math"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/observe"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// fewRows is the number of examples below which no range can be trusted.
const fewRows = 8

// Ranges are still growing when at least half of them end this much wider than at each checkpoint. The
// extremes of data from one distribution grow by far less over its second half, and seldom at all in its last tenth.
var checkpoints = [...]struct{ share, growth float64 }{{0.5, 1.5}, {0.9, 1.05}, {1, 1}}

// notes are what one worker saw of the data. They depend on order, so they never reach the statistics.
type notes struct {
	samples, rows int
	firstHash     uint64
	differ        bool
	// nonFinite counts the values that are NaN or infinite, in badSamples samples. The first is in input badInput of
	// sample firstBad.
	nonFinite, badSamples, firstBad, badInput int

	total int
	// ranges holds the extremes of each target at each checkpoint, of which reached have been passed.
	ranges  [][len(checkpoints)][2]float32
	reached int
}

func newNotes(targets, total int) notes {
	return notes{total: total, ranges: make([][len(checkpoints)][2]float32, targets)}
}

// reach records the ranges at the checkpoints that lie before sample i. A worker's samples come in rising order.
func (n *notes) reach(i int, o *observe.Observer) {
	for ; n.reached < len(checkpoints) && i >= int(checkpoints[n.reached].share*float64(n.total)); n.reached++ {
		for target := range n.ranges {
			r := &n.ranges[target][n.reached]
			r[0], r[1] = o.Extremes(target)
		}
	}
}

func (n *notes) look(i int, feed []*tensor.Tensor, hash uint64, padding *dataset.Padding) {
	if n.samples == 0 {
		n.firstHash = hash
	}
	n.samples++
	n.differ = n.differ || hash != n.firstHash
	n.rows++
	if len(feed) > 0 && feed[0].Rank() > 0 {
		n.rows += max(feed[0].Shape[0]-1, 0)
	}
	before := n.nonFinite
	for input, t := range feed {
		count := countNonFinite(padding.Strip(t))
		if count > 0 && n.nonFinite == 0 {
			n.firstBad, n.badInput = i, input
		}
		n.nonFinite += count
	}
	if n.nonFinite > before {
		n.badSamples++
	}
}

// countNonFinite passes a tensor that has only -Inf, which is how masks are written.
func countNonFinite(t *tensor.Tensor) (count int) {
	if !t.Type.IsFloat() || !tensor.Castable(t.Type) {
		return 0
	}
	values := t.Floats()
	if kernels.NextOutside(values, float32(math.Inf(-1)), math.MaxFloat32) == len(values) {
		return 0
	}
	for _, v := range values {
		if !(v >= -math.MaxFloat32 && v <= math.MaxFloat32) {
			count++
		}
	}
	return count
}

// computedNonFinite warns of NaN and infinities that the model made from finite data.
func computedNonFinite(stats *observe.Stats, targets []observe.Target) []string {
	var names []string
	count := 0
	for _, target := range targets {
		if t := stats.Tensor(target.Name); t != nil && t.NonFinite > 0 {
			names, count = append(names, target.Name), count+int(t.NonFinite)
		}
	}
	if count == 0 {
		return nil
	}
	return []string{fmt.Sprintf("NaN or infinity in %s of %s, first in %q; only finite values are observed",
		text.Count(count, "value"), text.Count(len(names), "tensor"), names[0])}
}

// review returns warnings about the data as a whole.
func (n *notes) review(inputs []*ir.Value, data *dataset.Set, stats *observe.Stats, targets []observe.Target) (warnings []string) {
	if n.samples == 0 || len(inputs) == 0 {
		return nil
	}
	if n.rows*data.Part().Total < fewRows*data.Len() {
		warnings = append(warnings, fmt.Sprintf("only %s: the ranges may be too narrow for other data; about 100 are usual",
			text.Count(n.samples*data.Part().Total/data.Len(), "sample")))
	}
	if n.samples > 1 && !n.differ {
		warnings = append(warnings, fmt.Sprintf("all %d samples are equal", n.samples))
	}
	if n.nonFinite > 0 {
		warnings = append(warnings, fmt.Sprintf("NaN or infinity in %s of %s, first in input %q of %s; only finite values are observed",
			text.Count(n.nonFinite, "value"), text.Count(n.badSamples, "sample"), inputs[n.badInput].Name, data.Name(n.firstBad)))
	} else {
		warnings = append(warnings, computedNonFinite(stats, targets)...)
	}
	if growing := n.growing(); n.samples >= 2*fewRows && growing > 0 && 2*growing >= len(n.ranges) {
		warnings = append(warnings, fmt.Sprintf("%d of %d ranges were still growing in the last tenth of the samples; "+
			"use more samples, or check that the last ones are like the rest", growing, len(n.ranges)))
	}
	return warnings
}

func (n *notes) merge(other *notes) {
	if other.samples == 0 {
		return
	}
	if n.samples == 0 {
		*n = *other
		return
	}
	n.samples += other.samples
	n.rows += other.rows
	n.differ = n.differ || other.differ || n.firstHash != other.firstHash
	if other.nonFinite > 0 && (n.nonFinite == 0 || other.firstBad < n.firstBad) {
		n.firstBad, n.badInput = other.firstBad, other.badInput
	}
	n.nonFinite += other.nonFinite
	n.badSamples += other.badSamples
	for target := range n.ranges {
		for c, r := range other.ranges[target] {
			mine := &n.ranges[target][c]
			mine[0], mine[1] = min(mine[0], r[0]), max(mine[1], r[1])
		}
	}
}

func (n *notes) growing() (count int) {
	width := func(r [2]float32) float64 { return max(float64(r[1]), 0) - min(float64(r[0]), 0) }
	for _, ranges := range n.ranges {
		final := width(ranges[len(ranges)-1])
		if final > checkpoints[0].growth*width(ranges[0]) && final > checkpoints[1].growth*width(ranges[1]) {
			count++
		}
	}
	return count
}
