package observe

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"

	"qtool/internal/quant"
	"qtool/internal/text"
)

// Methods lists the names of the ways to choose a range.
var Methods = []string{"minmax", "percentile", "entropy", "mse", "moving-average"}

// DefaultPercentile is used by a Method whose Percentile is 0.
const DefaultPercentile = 99.99

// Method is a way to choose a tensor's range from its statistics.
type Method struct {
	Name       string  `json:"name"`
	Percentile float64 `json:"percentile,omitempty"`
	// Clipping is read by mse.
	Clipping ClippingWeights `json:"-"`
}

// Check reports an unknown name or an impossible percentile.
func (m Method) Check() error {
	if !slices.Contains(Methods, m.Name) {
		return fmt.Errorf("unknown observer %q%s", m.Name, text.Suggest(m.Name, Methods))
	}
	if m.Percentile == 0 || m.Percentile > 50 && m.Percentile <= 100 {
		return nil
	}
	return fmt.Errorf("percentile %v is not above 50 and at most 100", m.Percentile)
}

// Range returns the interval that a scheme should cover. It lies within the tensor's extremes.
func (m Method) Range(t *Tensor, s quant.Format) (lo, hi float32) {
	least, most := t.Extremes()
	if least == most {
		return least, most
	}
	low, high := float64(least), float64(most)
	if s.IsFloat() && (m.Name == "mse" || m.Name == "entropy") {
		// A float's steps shrink with its values, so clipping would make none finer.
		return least, most
	}
	switch m.Name {
	case "moving-average":
		low, high = t.lows.mean(t.samples), t.highs.mean(t.samples)
	case "percentile", "entropy", "mse":
		low, high = m.search(t, s)
	}
	return min(max(float32(low), least), most), min(max(float32(high), least), most)
}

// search serves the methods that go by the histogram.
func (m Method) search(t *Tensor, s quant.Format) (lo, hi float64) {
	d := newDistribution(t)
	defer spareDistributions.Put(d)
	switch m.Name {
	case "percentile":
		return d.percentile(cmp.Or(m.Percentile, DefaultPercentile), s)
	case "entropy":
		hi = d.leastDivergence(s)
		return -hi, hi
	}
	return d.leastSquares(s, m.Clipping)
}

// percentile cuts (100 - p)% of the values from each end, or under a symmetric scheme from the magnitudes.
func (d *distribution) percentile(p float64, s quant.Format) (lo, hi float64) {
	// Zeros count, unless there are so many that nothing else would be left.
	for _, total := range []float64{d.total, d.nonzeros()} {
		// The margin keeps a cut of exactly one value from being rounded down to none.
		cut := total * (100 - p) / 100 * (1 + 1e-9)
		if s.Symmetric {
			hi = threshold(d.countBeyond, cut)
			lo = -hi
		} else {
			lo, hi = -threshold(d.negatives.countBeyond, cut), threshold(d.positives.countBeyond, cut)
		}
		if lo < hi {
			break
		}
	}
	return lo, hi
}

// threshold returns the smallest magnitude that has no more than cut values beyond it.
func threshold(countBeyond func(float64) float64, cut float64) float64 {
	value := func(bits int) float64 { return float64(math.Float32frombits(uint32(bits))) }
	return value(sort.Search(int(math.Float32bits(math.MaxFloat32)), func(bits int) bool { return countBeyond(value(bits)) <= cut }))
}
