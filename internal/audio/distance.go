package audio

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/dsp/fourier"
	"gonum.org/v1/gonum/floats"
)

// A model does not state the rate of the sound that it makes, so the bands are laid out for a usual one.
const (
	// ShortestSound is the number of samples in one frame of a spectrum.
	ShortestSound                     = 1024
	levelHop, levelBands, assumedRate = 256, 40, 22050
	// levelFloor puts the limit of hearing 60 dB under the loudest band, which a hiss in the pauses exceeds.
	levelFloor = 1e-6
)

var levelBank = &filterBank{
	window: hann(ShortestSound, ShortestSound, 1), hop: levelHop, fftSize: ShortestSound,
	bands: kaldiBands(levelBands, ShortestSound, assumedRate),
}

// Levels is a log-mel spectrogram.
type Levels struct {
	// frames holds each band's natural logarithm of amplitude.
	frames [][]float64
	floor  float64
}

// DecibelsPerNeper converts the natural logarithm of an amplitude.
const DecibelsPerNeper = 20 / math.Ln10

// LevelsOf measures a reference.
func LevelsOf(signal []float32) Levels {
	power, peak := finitePower(signal), 1e-10
	for _, frame := range power {
		peak = max(peak, floats.Max(frame))
	}
	return newLevels(power, peak*levelFloor)
}

// Beside measures another signal, with the limit of hearing of l.
func (l Levels) Beside(signal []float32) Levels { return newLevels(finitePower(signal), l.floor) }

// finitePower has at least one frame. A frame with a sample that is not finite counts as silent.
func finitePower(signal []float32) [][]float64 {
	power := levelBank.power(padded(signal, max(len(signal), ShortestSound), 0))
	for _, frame := range power {
		if sum := floats.Sum(frame); math.IsNaN(sum) || math.IsInf(sum, 0) {
			clear(frame)
		}
	}
	return power
}

func newLevels(power [][]float64, floor float64) Levels {
	for _, frame := range power {
		for m, v := range frame {
			frame[m] = math.Log(v+floor) / 2
		}
	}
	return Levels{frames: power, floor: floor}
}

// Cells is the number of levels.
func (l Levels) Cells() int { return len(l.frames) * levelBands }

// Minus returns the differences from as many other levels, in nepers.
func (l Levels) Minus(other Levels) (differences []float32) {
	for t, frame := range l.frames {
		for m, v := range frame {
			differences = append(differences, float32(v-other.frames[t][m]))
		}
	}
	return differences
}

// Gradient returns that of the sum of the levels, each times a weight, with respect to the signal that they are of.
func (l Levels) Gradient(signal, weights []float32) []float32 {
	gradient := make([]float32, len(signal))
	fft, frame := fourier.NewFFT(ShortestSound), make([]float64, ShortestSound)
	spectrum, gains := make([]complex128, ShortestSound/2+1), make([]float64, ShortestSound/2+1)
	for t := range levelBank.frames(len(signal)) {
		clear(gains)
		for m, b := range levelBank.bands {
			slope := float64(weights[t*levelBands+m]) / (2 * math.Exp(2*l.frames[t][m]))
			floats.AddScaled(gains[b.first:][:len(b.weights)], slope, b.weights)
		}
		for i := range frame {
			frame[i] = float64(signal[t*levelHop+i]) * levelBank.window[i]
		}
		for k := range fft.Coefficients(spectrum, frame) {
			spectrum[k] *= complex(gains[k], 0)
		}
		for i, v := range fft.Sequence(frame, spectrum) {
			gradient[t*levelHop+i] += float32(v * levelBank.window[i])
		}
	}
	return gradient
}

// Differences are averaged over tiles of about a third of a second and an eighth of the bands. That takes out most
// of what parts two takes of one voice, and leaves what lasts: a hiss, a dullness, a wrong sound.
const tileSteps, tileBands = 32, 5

// Distance aligns the frames of two sounds, and returns the root mean square difference of their tiles in decibels.
func (l Levels) Distance(other Levels) float64 {
	path := align(l.frames, other.frames)
	var sum float64
	for steps := range slices.Chunk(path, tileSteps) {
		difference := make([]float64, levelBands)
		for _, step := range steps {
			floats.Add(difference, l.frames[step[0]])
			floats.Sub(difference, other.frames[step[1]])
		}
		for tile := range slices.Chunk(difference, tileBands) {
			mean := floats.Sum(tile) / float64(tileBands*len(steps))
			sum += mean * mean * float64(len(steps))
		}
	}
	return DecibelsPerNeper * math.Sqrt(sum/float64(len(path)*levelBands/tileBands))
}

// mostDrift, about two seconds, is how many frames an alignment may stray from an even pace.
const mostDrift = 200

// align pairs frames by dynamic time warping. The pairs run from the last frames to the first.
func align(a, b [][]float64) (path [][2]int) {
	moves := [3][2]int{{1, 1}, {1, 0}, {0, 1}}
	reach := mostDrift + len(b)/len(a)
	first := func(i int) int { return max(i*len(b)/len(a)-reach, 0) }
	// Row i holds the least cost of reaching each frame of b from first(i) on, and the move that did.
	costs, taken := make([][]float64, len(a)), make([][]uint8, len(a))
	costAt := func(i, j int) float64 {
		switch {
		case i == -1 && j == -1:
			return 0
		case i < 0 || j < first(i) || j-first(i) >= len(costs[i]):
			return math.Inf(1)
		}
		return costs[i][j-first(i)]
	}
	for i := range a {
		for j := first(i); j < min(first(i)+2*reach+1, len(b)); j++ {
			apart, least, best := floats.Distance(a[i], b[j], 2), math.Inf(1), 0
			for k, move := range moves {
				// Each frame that a move passes counts, so that no path is favoured for being short.
				if cost := costAt(i-move[0], j-move[1]) + apart*float64(move[0]+move[1]); cost < least {
					least, best = cost, k
				}
			}
			costs[i], taken[i] = append(costs[i], least), append(taken[i], uint8(best))
		}
	}
	for i, j := len(a)-1, len(b)-1; i >= 0; {
		path = append(path, [2]int{i, j})
		move := moves[taken[i][j-first(i)]]
		i, j = i-move[0], j-move[1]
	}
	return path
}
