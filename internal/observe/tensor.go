// Package observe gathers statistics of tensors that merge exactly, and chooses ranges from them.
package observe

import (
	"iter"
	"math"
	"slices"

	"qtool/internal/tensor"
)

// Target asks for the statistics of one value.
type Target struct {
	Name string `json:"name"`
	// ChannelAxis asks for figures per channel too. It counts from the end when negative.
	ChannelAxis *int `json:"channel_axis,omitempty"`
}

// Tensor is what has been seen of one value. Its size does not depend on the number of samples.
// Of a value that is not floating-point, only Type and Rank are recorded.
type Tensor struct {
	Type tensor.DType
	// Rank is -1 when it differed between samples.
	Rank int
	// Count is the number of finite elements, which alone enter the figures; NonFinite is that of the others.
	Count, NonFinite uint64

	extent extent
	// lows and highs add up the extremes of each of the samples that had a finite element.
	samples     uint64
	lows, highs exactSum
	bins        histogram
	// channels is empty when none were asked for, or when their number varied.
	channels []channel
	varied   bool
}

// extent is a closed interval.
type extent struct{ lo, hi float32 }

var (
	nothing    = extent{float32(math.Inf(1)), float32(math.Inf(-1))}
	everything = extent{nothing.hi, nothing.lo}
)

func (e *extent) cover(other extent) { e.lo, e.hi = min(e.lo, other.lo), max(e.hi, other.hi) }

func (e extent) empty() bool { return e.lo > e.hi }

func (e extent) orZero() (lo, hi float32) {
	if e.empty() {
		return 0, 0
	}
	return e.lo, e.hi
}

type channel struct {
	extent extent
	count  uint64
	sum    exactSum
}

// Extremes returns the smallest and largest finite value, or zeros when there was none.
func (t *Tensor) Extremes() (lo, hi float32) { return t.extent.orZero() }

// ChannelExtremes returns the extremes of each channel, or nil when there are no figures per channel.
func (t *Tensor) ChannelExtremes() (lo, hi []float32) {
	for i := range t.channels {
		least, most := t.channels[i].extent.orZero()
		lo, hi = append(lo, least), append(hi, most)
	}
	return lo, hi
}

// ChannelMeans returns the mean of each channel, or nil when there are no figures per channel.
func (t *Tensor) ChannelMeans() (means []float64) {
	for i := range t.channels {
		means = append(means, t.channels[i].sum.mean(t.channels[i].count))
	}
	return means
}

// Bins yields the occupied bins of the histogram in rising order. Zeros have a bin of their own, of no width.
func (t *Tensor) Bins() iter.Seq[Bin] {
	return func(yield func(Bin) bool) {
		for _, b := range slices.Backward(slices.Collect(t.negatives())) {
			if !yield(Bin{-b.Hi, -b.Lo, b.Count}) {
				return
			}
		}
		if zeros := t.bins.zeros(); zeros == 0 || yield(Bin{Count: zeros}) {
			t.positives()(yield)
		}
	}
}

func (t *Tensor) positives() iter.Seq[Bin] { return t.bins.magnitudes(0, t.extent.lo, t.extent.hi) }

func (t *Tensor) negatives() iter.Seq[Bin] {
	return t.bins.magnitudes(negative, -t.extent.hi, -t.extent.lo)
}

// see notes the type and rank of one more tensor.
func (t *Tensor) see(elem tensor.DType, rank int) {
	t.Type = max(t.Type, elem)
	if t.Rank != rank {
		t.Rank = -1
	}
}

// expectChannels prepares for figures of n more channels, and gives them up for good if n is a new number.
func (t *Tensor) expectChannels(n int) {
	switch {
	case t.varied || n == len(t.channels):
	case t.channels == nil:
		t.channels = slices.Repeat([]channel{{extent: nothing}}, n)
	default:
		t.dropChannels()
	}
}

func (t *Tensor) dropChannels() { t.channels, t.varied = nil, true }

func (t *Tensor) merge(other *Tensor) {
	t.see(other.Type, other.Rank)
	t.Count += other.Count
	t.NonFinite += other.NonFinite
	t.extent.cover(other.extent)
	t.samples += other.samples
	t.lows.merge(&other.lows)
	t.highs.merge(&other.highs)
	t.bins.merge(&other.bins)
	if other.varied {
		t.dropChannels()
	}
	if other.channels == nil {
		return
	}
	t.expectChannels(len(other.channels))
	for i := range t.channels {
		to, from := &t.channels[i], &other.channels[i]
		to.extent.cover(from.extent)
		to.count += from.count
		to.sum.merge(&from.sum)
	}
}
