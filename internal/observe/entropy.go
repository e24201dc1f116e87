package observe

import (
	"math"

	"qtool/internal/quant"
)

const (
	entropyBins = 2048
	// The thresholds tried are bin edges from entropyFirst on, each 1/entropyStride below the one before.
	entropyFirst, entropyStride = 128, 32
)

// leastDivergence returns the magnitude at which clipping loses the least information: the threshold with the least
// Kullback-Leibler divergence between the nonzero magnitudes, clipped there, and their quantized form.
func (d *distribution) leastDivergence(s quant.Format) float64 {
	levels := float64(s.Max) - float64(s.Min)
	// A spike of small values, as after Gelu, would draw the threshold into the bulk of the others.
	bulk := threshold(d.countBeyond, d.nonzeros()/1000)
	// Evenly wide bins that reached a far outlier would leave nothing to search among the rest.
	top := min(max(d.least, d.most), bulk*max(levels/32, 1))
	if top == 0 {
		return max(d.least, d.most)
	}
	h := newEvenHistogram(d, top)
	best, least := top, math.Inf(1)
	for n := entropyBins; n >= entropyFirst && float64(n) >= bulk/top*entropyBins; n -= max(n/entropyStride, 1) {
		t := top * float64(n) / entropyBins
		step := float64(s.Fit(float32(-min(t, d.least)), float32(min(t, d.most))).Scale)
		if divergence := h.divergence(n, int(max(1, min(t/step, float64(n))))); divergence < least {
			best, least = t, divergence
		}
	}
	return best
}

// evenHistogram holds running totals over evenly wide bins: of the counts, of count*log(count), and of occupied bins.
type evenHistogram struct {
	counts, information, occupied [entropyBins + 1]float64
	total                         float64
}

func newEvenHistogram(d *distribution, top float64) *evenHistogram {
	h := &evenHistogram{total: d.nonzeros()}
	for i := 1; i <= entropyBins; i++ {
		h.counts[i] = h.total - d.countBeyond(top*float64(i)/entropyBins)
		h.information[i], h.occupied[i] = h.information[i-1], h.occupied[i-1]
		if count := h.counts[i] - h.counts[i-1]; count > 0 {
			h.information[i] += count * math.Log(count)
			h.occupied[i]++
		}
	}
	return h
}

// divergence is the sum of p*log(p/q). p is the first n bins, with all later values added to the last of them.
// q is those bins without the later values, joined into cells, each spread evenly over its occupied bins.
func (h *evenHistogram) divergence(n, cells int) float64 {
	sum, q := h.information[n], 0.0
	for cell := range cells {
		from, to := cell*n/cells, (cell+1)*n/cells
		q = 0
		if count := h.counts[to] - h.counts[from]; count > 0 {
			q = count / (h.occupied[to] - h.occupied[from])
			sum -= count * math.Log(q)
		}
	}
	clipped, last := h.total-h.counts[n], h.counts[n]-h.counts[n-1]
	if clipped <= 0 {
		return sum
	}
	// An empty cell is taken to hold a fraction of one value, so that clipping into it costs much and not infinitely.
	const floor = 1e-3
	sum += (last+clipped)*math.Log(last+clipped) - clipped*math.Log(max(q, floor))
	if last > 0 {
		sum -= last * math.Log(last)
	}
	return sum
}
