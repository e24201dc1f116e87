package observe

import "qtool/internal/kernels"

// minDraws is the least number of elements drawn from a tensor that is too large to count whole.
// It is a variable for tests.
var minDraws = 2048

// shortestRun keeps small tensors counted whole, so that how their values are batched cannot matter.
const shortestRun = 4

// random is a 64-bit linear congruential generator.
type random uint64

// below returns a number in [0, n), n < 2^32, from the generator's high bits.
func (r *random) below(n int) int {
	*r = *r*6364136223846793005 + 1442695040888963407
	return int(uint64(*r) >> 32 * uint64(n) >> 32)
}

// countBulk adds the bulk of x to a histogram and returns its bounds. A large tensor is cut into runs of equal
// length, and one element at a random place stands for each run, which no period in the data can alias with.
// The caller adds the few elements outside the bulk one by one, since a range depends most on them.
func (o *Observer) countBulk(h *histogram, x []float32) extent {
	weight, bulk := len(x)/minDraws, nothing
	if weight > shortestRun {
		bulk = bulkOf(o.draw(x, weight))
	}
	if bulk.empty() {
		h.addAll(x, 1)
		return everything
	}
	// The two draws that bound the bulk stand for themselves alone: what lies beyond them is counted anyway.
	for _, bound := range [...]float32{bulk.lo, bulk.hi} {
		if bound != 0 && bulk.lo < bulk.hi {
			h.add(bound, 1-uint64(weight))
		}
	}
	addInside(h, o.draws, bulk, uint64(weight))
	addInside(h, x[len(o.draws)*weight:], bulk, 1)
	return bulk
}

// draw puts the draws from the even runs before those from the odd ones.
func (o *Observer) draw(x []float32, run int) []float32 {
	draws := resized(o.draws, len(x)/run)
	evens, odds := draws[:(len(draws)+1)/2], draws[(len(draws)+1)/2:]
	r, at := o.random, 0
	for i := range odds {
		evens[i] = x[at+r.below(run)]
		odds[i] = x[at+run+r.below(run)]
		at += 2 * run
	}
	if len(evens) > len(odds) {
		evens[len(odds)] = x[at+r.below(run)]
	}
	o.random, o.draws = r, draws
	return draws
}

// bulkOf returns the values that both the even and the odd draws span, so that no lone outlier widens it.
func bulkOf(draws []float32) extent {
	evens := (len(draws) + 1) / 2
	a, b := finiteExtent(draws[:evens]), finiteExtent(draws[evens:])
	return extent{max(a.lo, b.lo), min(a.hi, b.hi)}
}

func finiteExtent(x []float32) extent {
	e := extent{kernels.Least(x), kernels.Greatest(x)}
	if !finite(e.lo) || !finite(e.hi) {
		e, _, _ = line{x, len(x), 1}.finiteFigures()
	}
	return e
}

func addInside(h *histogram, x []float32, e extent, weight uint64) {
	for len(x) > 0 {
		n := kernels.NextOutside(x, e.lo, e.hi)
		h.addAll(x[:n], weight)
		x = x[min(n+1, len(x)):]
	}
}

func addOutside(h *histogram, x []float32, e extent) {
	for i := kernels.NextOutside(x, e.lo, e.hi); i < len(x); i += 1 + kernels.NextOutside(x[i+1:], e.lo, e.hi) {
		h.add(x[i], 1)
	}
}
