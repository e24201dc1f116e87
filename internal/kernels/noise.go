package kernels

import "math"

// NoiseBlock is the most elements whose sums may be kept in float32 lanes; it also fits the first-level cache.
const NoiseBlock = 2048

// Differences are sums over the elements of a wanted tensor and its error, want - got.
type Differences struct {
	// Signal and Noise are sums of squares, and Dot the sum of want times the error.
	Signal, Noise, Dot float64
	Largest            float64
	// Count is the number of elements summed. Broken counts those where either is not finite and the two differ.
	Count, Broken int64
}

// Add includes the sums of other elements.
func (d *Differences) Add(other Differences) {
	d.Signal, d.Noise, d.Dot = d.Signal+other.Signal, d.Noise+other.Noise, d.Dot+other.Dot
	d.Largest = max(d.Largest, other.Largest)
	d.Count, d.Broken = d.Count+other.Count, d.Broken+other.Broken
}

// Compare includes two slices of one length. Pairs that are not both finite stay out of the sums.
func (d *Differences) Compare(want, got []float32) {
	for len(want) > 0 {
		n := min(len(want), NoiseBlock)
		var l noiseLanes
		done := differencesVector(want[:n], got[:n], &l)
		if signal, noise, dot, ok := l.sums(done); ok {
			lo, hi := l.extremes()
			d.Add(Differences{Signal: signal, Noise: noise, Dot: dot, Largest: float64(max(hi, -lo)), Count: int64(done)})
		} else {
			done = 0
		}
		d.compareGo(want[done:n], got[done:n])
		want, got = want[n:], got[n:]
	}
}

func (d *Differences) compareGo(want, got []float32) {
	for i, w := range want {
		x, y := float64(w), float64(got[i])
		e := x - y
		if e-e != 0 {
			if x != y && (!math.IsNaN(x) || !math.IsNaN(y)) {
				d.Broken++
			}
			continue
		}
		d.Signal, d.Noise, d.Dot = d.Signal+x*x, d.Noise+e*e, d.Dot+x*e
		d.Largest = max(d.Largest, math.Abs(e))
		d.Count++
	}
}

// Grid holds the multiples of Step from Lo to Hi. Floor and Ceiling are bounds that the model itself puts on
// the values, as a Relu does, so what they cut off is no error.
type Grid struct{ Step, Lo, Hi, Floor, Ceiling float32 }

// Losses are the sums of squares of finite values and of what a Grid takes from them.
type Losses struct {
	Signal, Clipping, Rounding float64
	// Min and Max are the extremes of the values and zero.
	Min, Max float32
}

// Add includes the sums of other elements.
func (s *Losses) Add(other Losses) {
	s.Signal, s.Clipping, s.Rounding = s.Signal+other.Signal, s.Clipping+other.Clipping, s.Rounding+other.Rounding
	s.Min, s.Max = min(s.Min, other.Min), max(s.Max, other.Max)
}

// RoundTrip includes at most NoiseBlock values. It writes each within the grid's bounds to bounded, and its
// nearest point of the grid to rounded.
func (s *Losses) RoundTrip(bounded, rounded, src []float32, g Grid) {
	var l noiseLanes
	done := roundTripVector(bounded[:len(src)], rounded[:len(src)], src, g, &l)
	if signal, clipping, rounding, ok := l.sums(done); ok {
		lo, hi := l.extremes()
		s.Add(Losses{signal, clipping, rounding, lo, hi})
	} else {
		done = 0
	}
	for i := done; i < len(src); i++ {
		x := min(max(src[i], g.Floor), g.Ceiling)
		clipped := min(max(x, g.Lo), g.Hi)
		q := float32(math.RoundToEven(float64(clipped/g.Step))) * g.Step
		bounded[i], rounded[i] = x, q
		if x-x == 0 {
			wide, cut, moved := float64(x), float64(x)-float64(clipped), float64(q)-float64(clipped)
			s.Add(Losses{wide * wide, cut * cut, moved * moved, x, x})
		}
	}
}

// noiseLanes holds a vector routine's accumulators: three sums, then a maximum and a minimum.
type noiseLanes [5][16]float32

// sums adds up the lanes. They are of no use when nothing was summed, or when float32 overflowed or met a NaN.
func (l *noiseLanes) sums(elements int) (a, b, c float64, ok bool) {
	if elements == 0 {
		return 0, 0, 0, false
	}
	for i := range l[0] {
		a, b, c = a+float64(l[0][i]), b+float64(l[1][i]), c+float64(l[2][i])
	}
	total := a + b + c
	return a, b, c, total-total == 0
}

func (l *noiseLanes) extremes() (lo, hi float32) {
	for i := range l[3] {
		if l[3][i] > hi {
			hi = l[3][i]
		}
		if l[4][i] < lo {
			lo = l[4][i]
		}
	}
	return lo, hi
}
