package observe

import (
	"iter"
	"slices"
	"sort"
	"sync"
)

// moments are the number of some values, their sum and the sum of their squares.
type moments struct{ count, sum, squares float64 }

func (m moments) plus(other moments) moments {
	return moments{m.count + other.count, m.sum + other.sum, m.squares + other.squares}
}

// part returns the moments of what the bin has in [from, to], taking its values as evenly spread.
// A bin of no width counts whole.
func (b Bin) part(from, to float64) moments {
	count := float64(b.Count)
	if b.Hi > b.Lo {
		count *= (to - from) / (b.Hi - b.Lo)
	}
	return moments{count, count * (from + to) / 2, count * (from*from + from*to + to*to) / 3}
}

// side is the distribution of the magnitudes of a tensor's positive or of its negative values.
type side struct {
	bins []Bin
	// heads[i] covers bins[:i], and tails[i] covers bins[i:]. Neither could be had by subtraction, where a few
	// huge values would drown the rest.
	heads, tails []moments
}

// fill reuses the side's storage.
func (s *side) fill(bins iter.Seq[Bin]) {
	s.bins = slices.AppendSeq(s.bins[:0], bins)
	n := len(s.bins)
	heads, tails := resized(s.heads, n+1), resized(s.tails, n+1)
	var head, tail moments
	for i, b := range s.bins {
		heads[i], tails[i] = head, b.part(b.Lo, b.Hi)
		head = head.plus(tails[i])
	}
	heads[n], tails[n] = head, tail
	for i := n - 1; i >= 0; i-- {
		tail = tails[i].plus(tail)
		tails[i] = tail
	}
	s.heads, s.tails = heads, tails
}

func (s *side) count() float64 { return s.tails[0].count }

// split returns the moments of the magnitudes up to t and of those beyond.
func (s *side) split(t float64) (within, beyond moments) {
	i := sort.Search(len(s.bins), func(i int) bool { return s.bins[i].Hi > t })
	if i == len(s.bins) || s.bins[i].Lo >= t {
		return s.heads[i], s.tails[i]
	}
	b := s.bins[i]
	return s.heads[i].plus(b.part(b.Lo, t)), s.tails[i+1].plus(b.part(t, b.Hi))
}

// countBeyond returns the number of magnitudes above t.
func (s *side) countBeyond(t float64) float64 {
	_, beyond := s.split(t)
	return beyond.count
}

// distribution is a tensor's histogram in the form that range methods search.
type distribution struct {
	negatives, positives side
	// total counts zeros too, and is exact.
	total float64
	// least and most are the magnitudes of the extremes on either side of zero.
	least, most float64
}

// spareDistributions keeps their storage, which is several times that of a histogram, from one tensor to the next.
var spareDistributions = sync.Pool{New: func() any { return new(distribution) }}

func newDistribution(t *Tensor) *distribution {
	d := spareDistributions.Get().(*distribution)
	d.negatives.fill(t.negatives())
	d.positives.fill(t.positives())
	lo, hi := t.Extremes()
	d.total, d.least, d.most = float64(t.Count), max(-float64(lo), 0), max(float64(hi), 0)
	return d
}

func (d *distribution) nonzeros() float64 { return d.negatives.count() + d.positives.count() }

// countBeyond returns the number of values of either sign whose magnitude is above t.
func (d *distribution) countBeyond(t float64) float64 {
	return d.negatives.countBeyond(t) + d.positives.countBeyond(t)
}
