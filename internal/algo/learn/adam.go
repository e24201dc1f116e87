package learn

import (
	"math"

	"qtool/internal/kernels"
)

// The decay of Adam's averages. That of the squares is short, as a whole run has only some hundreds of steps.
const meanDecay, squareDecay = 0.9, 0.99

// warmUp is the share of the steps in which the rate rises, while the averages know too little to go by.
const warmUp = 0.1

// pace says how large one step is.
type pace struct {
	// rate is a share of each parameter's own.
	rate float32
	// amplitude is the size of the outputs' error before training, as a share of their signal. Biases and scales move
	// in proportion to it: steps that mend a model of 3 dB would ruin one of 30.
	amplitude float32
}

// rateAt returns the rate of a step, counted from 1, with Adam's correction for averages that start at zero. It falls
// to nothing, so that the codes settle.
func rateAt(step, steps int) float32 {
	done := (float64(step) - 0.5) / float64(steps)
	correction := math.Sqrt(1-math.Pow(squareDecay, float64(step))) / (1 - math.Pow(meanDecay, float64(step)))
	return float32(min(done/warmUp, (1-done)/(1-warmUp)) * correction)
}

// adam holds the running averages of a gradient and of its square.
type adam struct{ mean, square []float32 }

// descend overwrites a gradient with the change to make, each element of which is about rate or less.
func (a *adam) descend(gradient []float32, rate float32) {
	if a.mean == nil {
		a.mean, a.square = make([]float32, len(gradient)), make([]float32, len(gradient))
	}
	for i, g := range gradient {
		a.mean[i] += (1 - meanDecay) * (g - a.mean[i])
		a.square[i] += (1 - squareDecay) * (g*g - a.square[i])
		gradient[i] = 0
		if a.square[i] > 0 {
			gradient[i] = -rate * a.mean[i] / float32(math.Sqrt(float64(a.square[i])))
		}
	}
}

// largestValue keeps squares within float32.
const largestValue = 1e18

// isUsable reports whether all values are numbers of a size that can be squared.
func isUsable(values []float32) bool {
	return kernels.NextOutside(values, -largestValue, largestValue) == len(values)
}

func exp(x float32) float32 { return float32(math.Exp(float64(x))) }
