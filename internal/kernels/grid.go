package kernels

import "math"

// GridLanes is the number of columns that the width of a Grids must be a multiple of.
const GridLanes = 16

// Grids holds a scale and a zero point for each column of a row-major block of weights. The integers run
// from Lo to Hi, which are not negative.
type Grids struct {
	Scale, Zero []float32
	// Loss is the weighted squared error of each column's grid.
	Loss   []float32
	Lo, Hi float32
}

// Try rounds column c of x with the scale step[c]*factor and the zero point that puts middle[c] nearest to the
// integer centre. It then fits the scale to those integers by least squares, weighing row r by importance[r],
// and takes the result if its loss is below the column's.
func (g *Grids) Try(x, importance, step, middle []float32, factor, centre float32) {
	n := g.width()
	if len(importance) == 0 {
		return
	}
	tryGrid(&gridTrial{x[:n*len(importance)], importance, step[:n], middle[:n], g.Loss[:n], g.Scale, g.Zero[:n],
		factor, centre, g.Lo, g.Hi, 1, leastSquares})
}

// leastSquares keeps a column of zeros from dividing by zero.
const leastSquares = 1e-30

// Pack quantizes x as QuantizeLinear does, and joins each column's integers from 32/bits successive rows into
// one word, the first in the lowest bits. The words are typed float32 so that Transpose can move them.
func (g *Grids) Pack(words, x []float32, bits int) {
	n, count := g.width(), 32/bits
	for ; len(x) > 0; words, x = words[n:], x[n*count:] {
		packGrid(&gridPacking{words[:n], x[:n*count], g.Scale, g.Zero[:n], g.Lo, g.Hi, bits, count})
	}
}

func (g *Grids) width() int {
	if len(g.Scale) == 0 || len(g.Scale)%GridLanes != 0 {
		panic("kernels: the width of a block is not a whole number of vectors")
	}
	return len(g.Scale)
}

// NearestWithin rounds v to an integer from lo to hi, with ties to even. NaN gives lo.
func NearestWithin(v, lo, hi float32) float32 {
	switch {
	case v >= hi:
		return hi
	case v > lo:
		return float32(math.RoundToEven(float64(v)))
	}
	return lo
}

func tryGridGo(t *gridTrial) {
	for c, step := range t.step {
		scale := step * t.factor
		inverse := 1 / scale
		zero := NearestWithin(t.centre-t.middle[c]*inverse, t.lo, t.hi)
		lo, hi := t.lo-zero, t.hi-zero
		dd, dq, qq := float32(0), float32(0), t.least
		for r, weight := range t.importance {
			v := t.x[r*len(t.step)+c] * inverse
			q := NearestWithin(v, lo, hi)
			d := v - q
			dd, dq, qq = dd+weight*d*d, dq+weight*d*q, qq+weight*q*q
		}
		stretch := dq / qq
		if loss := (dd - stretch*dq) * scale * scale; loss < t.loss[c] {
			t.loss[c], t.scale[c], t.zero[c] = loss, scale+scale*stretch, zero
		}
	}
}

func packGridGo(p *gridPacking) {
	for c, scale := range p.scale {
		word, zero := uint32(0), p.zero[c]
		for r := range p.count {
			word |= uint32(NearestWithin(p.x[r*len(p.scale)+c]/scale, p.lo-zero, p.hi-zero)+zero) << (r * p.bits)
		}
		p.words[c] = math.Float32frombits(word)
	}
}
