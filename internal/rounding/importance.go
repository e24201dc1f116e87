package rounding

import (
	"math"
	"slices"

	"qtool/internal/kernels"
)

const (
	// guessedStrips bounds how much of a weight guessImportance looks at.
	guessedStrips = 8
	// An input counts double when its energy is doublingDistance deviations from the usual, and never more than mostImportance.
	// Ordinary inputs lie within two deviations, and the cap keeps one guess from deciding a whole block of 32.
	doublingDistance, mostImportance = 2, 32
)

// guessImportance says, without data, what an error at each input costs. A few inputs of a trained transformer
// are far larger than the rest, and training leaves their weights unusual: either larger or smaller than the others.
func guessImportance(w Weight) []float32 {
	logs, outputs := make([]float64, w.Inputs()), 0
	for _, s := range w.Sample(guessedStrips) {
		s.addShares(logs)
		outputs += s.Count
	}
	for i, energy := range logs {
		logs[i] = math.Log(energy)
	}
	usual, distances := median(logs), make([]float64, len(logs))
	for i, log := range logs {
		distances[i] = math.Abs(log - usual)
	}
	// The median distance, times 1.48 for a normal distribution, gives the deviation,
	// which must stay clear of what chance gives random weights.
	deviation := max(1.48*median(distances), 1.5*math.Sqrt(2/float64(outputs)))
	importance := slices.Repeat([]float32{1}, len(logs))
	for i, distance := range distances {
		// Inputs whose weights are all zero lie at no finite distance, and have no error to weigh.
		if z := distance / deviation / doublingDistance; z < math.MaxFloat64 {
			importance[i] = float32(min(1+z*z, mostImportance))
		}
	}
	return importance
}

// addShares adds each input's share of each output's energy, so that no large output speaks for the others. It spoils s.
func (s Sampled) addShares(shares []float64) {
	inverses := make([]float32, s.Width())
	kernels.Mul(s.values, s.values, s.values)
	for input := range shares {
		kernels.Add(inverses, inverses, s.Row(input))
	}
	for c, energy := range inverses {
		inverses[c] = 1 / max(energy, 1e-30)
	}
	for input := range shares {
		row := s.Row(input)
		kernels.Mul(row, row, inverses)
		shares[input] += float64(kernels.Mean(row)) * float64(len(row))
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
