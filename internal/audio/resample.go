package audio

import (
	"math"

	"qtool/internal/kernels"
)

// The filter is a sinc in a Kaiser window. With these, it is flat to 0.91 of the lower Nyquist frequency and about
// 100 dB down from that frequency on, much like the default of librosa.
const (
	zeroCrossings = 72
	kaiserBeta    = 10.0
	cutoff        = 0.955
	// mostPhases bounds the filter's table for odd ratios. A sample is then taken up to 1/8192 of a step early or late.
	mostPhases = 4096
)

// ResampledLength returns the length of what Resample makes of length samples.
func ResampledLength(length, from, to int) int { return (length*to + from - 1) / from }

// Resample changes the rate of a signal, and keeps its timing. Equal rates return the signal itself.
func Resample(signal []float32, from, to int) []float32 {
	if from == to {
		return signal
	}
	phases := min(to/gcd(from, to), mostPhases)
	band := cutoff * min(1, float64(to)/float64(from))
	reach := int(math.Ceil(zeroCrossings / band))
	filters := make([][]float32, phases)
	out := make([]float32, ResampledLength(len(signal), from, to))
	for i := range out {
		position := (i*from*phases + to/2) / to
		centre, phase := position/phases, position%phases
		if filters[phase] == nil {
			filters[phase] = lowPass(band, reach, float64(phase)/float64(phases))
		}
		first := centre - reach
		taps, window := filters[phase][max(-first, 0):], signal[max(first, 0):min(centre+reach+1, len(signal))]
		out[i] = kernels.Dot(window, taps)
	}
	return out
}

// lowPass returns the taps for the samples within reach of a point that is offset past the middle one.
func lowPass(band float64, reach int, offset float64) []float32 {
	taps, peak := make([]float32, 2*reach+1), bessel(kaiserBeta)
	for k := range taps {
		x := (float64(k-reach) - offset) * band
		switch edge := x / zeroCrossings; {
		case x == 0:
			taps[k] = float32(band)
		case math.Abs(edge) < 1:
			taps[k] = float32(band * math.Sin(math.Pi*x) / (math.Pi * x) * bessel(kaiserBeta*math.Sqrt(1-edge*edge)) / peak)
		}
	}
	return taps
}

// bessel is the modified Bessel function of order 0, by its series.
func bessel(x float64) float64 {
	sum, term := 1.0, 1.0
	for k := 1.0; term > 1e-12*sum; k++ {
		term *= x * x / (4 * k * k)
		sum += term
	}
	return sum
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
