package observe

import (
	"iter"
	"math"
	"slices"
)

const (
	// mantissaBits makes a bin at most 1/128 as wide as its values are large.
	mantissaBits = 7
	pageBins     = 1 << mantissaBits
	binShift     = 23 - mantissaBits
	// negative is the first page of negative values, and nonFinite the page of either sign that is never read.
	negative, nonFinite = 256, 255
)

// histogram counts float32 values by their leading bits. The bins are the same for any data, so histograms merge
// exactly. A page holds one sign and exponent, and exists once it has a value. Each sign's first bin holds zero.
type histogram [512]*[pageBins]uint64

func (h *histogram) add(v float32, weight uint64) {
	bits := math.Float32bits(v)
	h.page(bits >> 23)[bits>>binShift%pageBins] += weight
}

// addAll counts every element. It first sets the zeros aside, without a branch: after a Relu they would all wait
// on one counter.
func (h *histogram) addAll(x []float32, weight uint64) {
	var others [256]float32
	for block := range slices.Chunk(x, len(others)-1) {
		var n uint8
		for _, v := range block {
			others[n] = v
			n += uint8((uint64(math.Float32bits(v)) + math.MaxUint32) >> 32)
		}
		if zeros := len(block) - int(n); zeros > 0 {
			h.add(0, uint64(zeros)*weight)
		}
		for _, v := range others[:n] {
			h.add(v, weight)
		}
	}
}

func (h *histogram) page(index uint32) *[pageBins]uint64 {
	if h[index] == nil {
		h[index] = new([pageBins]uint64)
	}
	return h[index]
}

func (h *histogram) merge(other *histogram) {
	for index, from := range other {
		if from == nil {
			continue
		}
		to := h.page(uint32(index))
		for i, count := range from {
			to[i] += count
		}
	}
}

func (h *histogram) zeros() (count uint64) {
	for _, page := range []*[pageBins]uint64{h[0], h[negative]} {
		if page != nil {
			count += page[0]
		}
	}
	return count
}

// Bin counts the values from Lo to Hi. The count is an estimate where large tensors were sampled.
type Bin struct {
	Lo, Hi float64
	Count  uint64
}

// magnitudes yields, from small to large, the occupied bins of the nonzero values in the pages from first on.
// Their edges are drawn in to [least, most], the magnitudes seen.
func (h *histogram) magnitudes(first int, least, most float32) iter.Seq[Bin] {
	edge := func(key int) float64 {
		return float64(min(max(math.Float32frombits(uint32(key)<<binShift), least), most))
	}
	return func(yield func(Bin) bool) {
		for exponent, page := range h[first : first+nonFinite] {
			if page == nil {
				continue
			}
			for i, count := range page {
				if key := exponent*pageBins + i; count > 0 && key > 0 && !yield(Bin{edge(key), edge(key + 1), count}) {
					return
				}
			}
		}
	}
}
