package awq

import (
	"math"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/rounding"
)

// strengths are the exponents that Factors tries. A half is best if a block's span follows its energy.
var strengths = []float64{0.25, 0.375, 0.5, 0.625, 0.75}

const (
	// sampledStrips bounds how much of one weight Factors looks at: some hundreds of outputs give each input's
	// energy to within a few percent.
	sampledStrips = 4
	// largestFactor bounds a factor and its inverse. 16 is all the levels of 4 bits, so that a larger one would
	// round the rest of its block to zero.
	largestFactor = 16
	// leastGain is the share of the error that scaling must remove to be worth a change to the model. The estimate
	// is no more exact than this.
	leastGain = 0.02
)

// Factors returns a factor for each input of the weights that read one activation, or nil if none helps. An input
// whose errors cost much is enlarged, which makes its block's steps finer for it and coarser for the others. With
// powers, each factor is a power of two.
func Factors(weights []rounding.Weight, block int, cost []float32, powers bool) []float32 {
	var samples []rounding.Sampled
	energy := make([]float64, len(cost))
	for _, w := range weights {
		for _, s := range w.Sample(sampledStrips) {
			addEnergy(energy, s)
			samples = append(samples, s)
		}
	}
	var best []float32
	lowest := (1 - leastGain) * expectedLoss(samples, block, cost, slices.Repeat([]float32{1}, len(energy)))
	for _, strength := range strengths {
		factors := factorsAt(strength, cost, energy)
		for i := 0; powers && i < len(factors); i++ {
			factors[i] = float32(math.Exp2(math.Round(math.Log2(float64(factors[i])))))
		}
		if loss := expectedLoss(samples, block, cost, factors); loss < lowest {
			lowest, best = loss, factors
		}
	}
	return best
}

// factorsAt returns factors with a geometric mean of about 1.
func factorsAt(strength float64, cost []float32, energy []float64) []float32 {
	// The floor keeps an input whose weights are all zero from an endless factor.
	floor := slices.Max(energy) / (1 << 20)
	logs, mean := make([]float64, len(cost)), 0.0
	for i := range logs {
		logs[i] = strength / 2 * math.Log(float64(cost[i])/max(energy[i], floor))
		mean += logs[i] / float64(len(logs))
	}
	factors := make([]float32, len(cost))
	for i := range factors {
		factors[i] = float32(min(max(math.Exp(logs[i]-mean), 1.0/largestFactor), largestFactor))
	}
	return factors
}

// expectedLoss takes each weight's error to be in proportion to the span of its block.
func expectedLoss(samples []rounding.Sampled, block int, cost, factors []float32) (loss float64) {
	var scratch [4][rounding.StripWidth]float32
	for _, s := range samples {
		for first := 0; first < len(cost); first += block {
			scratch = [4][rounding.StripWidth]float32{}
			width := s.Width()
			row, lo, hi, sum := scratch[0][:width], scratch[1][:width], scratch[2][:width], scratch[3][:width]
			var costs, spans float64
			for input := first; input < min(first+block, len(cost)); input++ {
				kernels.Affine(row, s.Row(input), factors[input], 0)
				kernels.ColumnStats(row, lo, hi, sum)
				costs += float64(cost[input] / (factors[input] * factors[input]))
			}
			for c := range lo {
				spans += float64(hi[c]-lo[c]) * float64(hi[c]-lo[c])
			}
			loss += s.Share * costs * spans
		}
	}
	return loss
}

func addEnergy(energy []float64, s rounding.Sampled) {
	for input := range energy {
		for _, v := range s.Row(input) {
			energy[input] += s.Share * float64(v) * float64(v)
		}
	}
}
