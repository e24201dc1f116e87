package observe

import (
	"cmp"
	"math"

	"qtool/internal/quant"
)

// worthClipping is the share of the full range's error that a narrower range must get below. Clipping for less is
// not worth the risk on other data, and would move the steps off values that sit on a grid, such as pixels.
const worthClipping = 0.98

// ClippingWeights say how many times an error counts when it comes from clipping the lower or the upper tail.
// Zero stands for once.
type ClippingWeights [2]float64

// leastSquares returns the range with the least expected squared error. It moves one end at a time.
func (d *distribution) leastSquares(s quant.Format, w ClippingWeights) (lo, hi float64) {
	cost := func(least, most float64) float64 { return d.squaredError(s, s.Fit(float32(-least), float32(most)), w) }
	// Both ends move together first: where each has an outlier, moving one alone gains little.
	t := minimise(max(d.least, d.most), func(t float64) float64 { return cost(min(t, d.least), min(t, d.most)) })
	least, most := min(t, d.least), min(t, d.most)
	for round := 0; round < 2 && !s.Symmetric && d.least > 0 && d.most > 0; round++ {
		least = minimise(d.least, func(t float64) float64 { return cost(t, most) })
		most = minimise(d.most, func(t float64) float64 { return cost(least, t) })
	}
	if cost(least, most) > worthClipping*cost(d.least, d.most) {
		return -d.least, d.most
	}
	return -least, most
}

// minimise searches (0, top] on a geometric grid that it refines around the best point. Ties go to the larger.
func minimise(top float64, cost func(float64) float64) float64 {
	const octaves, refinement = 16, 4
	best, least := top, cost(top)
	try := func(t float64) {
		if c := cost(t); t < top && c < least {
			best, least = t, c
		}
	}
	for i := 1; i <= 2*octaves; i++ {
		try(top * math.Exp2(-float64(i)/2))
	}
	for step := 0.5 / refinement; step > 1.0/1024; step /= refinement {
		centre := best
		for i := refinement - 1; i > -refinement; i-- {
			try(centre * math.Exp2(float64(i)*step))
		}
	}
	return best
}

// squaredError estimates the total error in logarithmic time: values that round to zero or are clipped cost what
// they lose, and all others the mean error of rounding.
func (d *distribution) squaredError(s quant.Format, p quant.Params, w ClippingWeights) float64 {
	step := float64(p.Scale)
	lo, hi := span(s, p)
	return d.negatives.squaredError(step, -lo, cmp.Or(w[0], 1)) + d.positives.squaredError(step, hi, cmp.Or(w[1], 1))
}

func (s *side) squaredError(step, end, weight float64) float64 {
	small, _ := s.split(min(step/2, end))
	within, beyond := s.split(end + step/2)
	clipping := weight * (beyond.squares - 2*end*beyond.sum + end*end*beyond.count)
	if end == 0 {
		return within.squares + clipping
	}
	return small.squares + (within.count-small.count)*step*step/12 + clipping
}

// span is Format.Range without float32's overflow.
func span(s quant.Format, p quant.Params) (lo, hi float64) {
	if s.IsFloat() {
		hi = float64(s.Type.Range().Largest) * float64(p.Scale)
		return -hi, hi
	}
	return (float64(s.Min) - float64(p.Zero)) * float64(p.Scale), (float64(s.Max) - float64(p.Zero)) * float64(p.Scale)
}

// Error returns the mean squares that the histogram predicts under the given parameters: of the error in the values
// that are in range, of the error in those that are not, and of the values themselves. All are means over every value.
func (t *Tensor) Error(s quant.Format, p quant.Params) (rounding, clipping, signal float64) {
	lo, hi := span(s, p)
	total := float64(t.bins.zeros())
	add := func(b Bin, end float64) {
		total += float64(b.Count)
		signal += b.part(b.Lo, b.Hi).squares
		if b.Hi > end {
			clipping += Bin{b.Lo - end, b.Hi - end, b.Count}.part(max(b.Lo-end, 0), b.Hi-end).squares
		}
		if to := min(b.Hi, end); b.Lo < end {
			rounding += b.part(b.Lo, to).count * meanRoundingError(b.Lo, to, s.Step(b.Lo, p))
		}
	}
	for b := range t.negatives() {
		add(b, -lo)
	}
	for b := range t.positives() {
		add(b, hi)
	}
	total = max(total, 1)
	return rounding / total, clipping / total, signal / total
}

// meanRoundingError returns the mean squared distance to the nearest multiple of step over [from, to].
func meanRoundingError(from, to, step float64) float64 {
	a, b := from/step, to/step
	steps := math.Floor(b+0.5) - math.Floor(a+0.5)
	ra, rb := a-math.Floor(a+0.5), b-math.Floor(b+0.5)
	if steps == 0 {
		return step * step * (ra*ra + ra*rb + rb*rb) / 3
	}
	return step * step * (steps/12 + (rb*rb*rb-ra*ra*ra)/3) / (b - a)
}
