package choose

import (
	"math"

	"qtool/internal/recipe"
	"qtool/internal/search"
)

// DefaultAim is the SQNR, in decibels, at which a classifier keeps about 97 of 100 decisions and an embedding a cosine of 0.995.
const DefaultAim = 20.0

// recurrentAim is for a model that carries a state. It is firm because the harm comes in rare runs and then lasts,
// which a few samples understate: a voice detector that measures 24 dB changes up to 2% of its decisions.
var recurrentAim = Aim{SQNR: 30, Firm: true}

// The prices of a decibel, each as a share of the model's cost.
const (
	// anyPrice is more than a model can cost.
	anyPrice = 10.0
	// rescuePrice pays for a whole model in float to undo a ruin, but not for the last hundredths of a decibel where a
	// layer that the user has pinned is the cause.
	rescuePrice = 0.5
	// fairPrice buys the aim where some layers make most of the error. Where all share it, as in a ResNet, a decibel
	// costs a fifth of the time, which few users want to pay.
	fairPrice = 0.03
	// decoderPrice replaces fairPrice where each wrong token spoils the rest of a text. A few decibels under its aim,
	// a decoder changes half of all short texts.
	decoderPrice = 0.1
	// bargain buys what is nearly free beyond the aim. It is a share of the time that quantizing saves, so that a
	// model which gains little speed keeps that little.
	bargain = 0.015
)

const (
	// reach is how many decibels past the aim are still worth a bargain.
	reach = 10.0
	// unnoticed is a factor on a model's cost that no benchmark can show.
	unnoticed = 1.005
	// leastSaving lets a model that gains no speed still spend a few bytes on accuracy.
	leastSaving = 0.1
	// ruin is how many decibels under the aim a model stops being of use.
	ruin = 5.0
	// alwaysUsable is an SQNR that is no ruin however high the aim. Weights of 8 bits leave some decoders under 33 dB,
	// and a rescue would keep half of those in float.
	alwaysUsable = 25.0
)

// Aim says what accuracy is worth.
type Aim struct {
	SQNR float64
	// Firm is set when the user named the aim, which is then worth any price short of a model slower than float.
	Firm bool
	// decodes is set for the default aim of a decoder.
	decodes bool
}

// usable returns the SQNR under which a model is a ruin.
func (a Aim) usable() float64 { return min(a.SQNR-ruin, alwaysUsable) }

// price returns what a decibel under the aim is worth.
func (a Aim) price() float64 {
	switch {
	case a.Firm:
		return anyPrice
	case a.decodes:
		return decoderPrice
	}
	return fairPrice
}

// Task is a model's part in generating text, if it has one.
type Task int

// The tasks.
const (
	Alone Task = iota
	Encodes
	Decodes
)

// defaultAims are higher for generation, since a text goes its own way from the first token that differs. They leave
// 98 or 99 of 100 tokens as they were. A decoder averages over its encoder's outputs, which may so be noisier.
var defaultAims = map[Task]float64{Alone: DefaultAim, Encodes: 28, Decodes: 38}

// AimOf returns the recipe's aim, or else that of the model's use.
func AimOf(r *recipe.Recipe, task Task, carriesState bool) Aim {
	if r.AimSQNR != nil {
		return Aim{SQNR: *r.AimSQNR, Firm: true}
	}
	if carriesState {
		return recurrentAim
	}
	return Aim{SQNR: defaultAims[task], decodes: task == Decodes}
}

// Decibels returns the SQNR of a ratio of noise to signal.
func Decibels(noise float64) float64 { return -10 * math.Log10(min(max(noise, 1e-12), 1e12)) }

// Worth returns what a model with the costs of point i and the given SQNR is worth. Only differences mean anything.
func (s *Space) Worth(a Aim, points []search.Point, i int, sqnr float64) float64 {
	p := points[i]
	below, beyond := a.price(), bargain*max(1-points[0].Time, leastSaving)
	// A bargain by made-up costs may be dear on the target.
	if s.nominal {
		beyond = 0
	}
	gain := max(rescuePrice, below)*min(sqnr-a.usable(), 0) + below*min(max(sqnr, a.usable())-a.SQNR, 0) + beyond*min(max(sqnr-a.SQNR, 0), reach)
	return gain - math.Log(p.Time) - p.Size
}

// Best returns the index of the point that is worth most and no slower than float, unless all are slower.
// The offset is how many decibels a built model was found to be better than predicted.
func (s *Space) Best(a Aim, points []search.Point, offset float64) int {
	const rounding = 1e-6
	best, slowest := 0, max(1, points[0].Time)+rounding
	worth := func(i int) float64 { return s.Worth(a, points, i, Decibels(points[i].Noise)+offset) }
	for i, p := range points {
		if p.Time <= slowest && worth(i) > worth(best) {
			best = i
		}
	}
	// Biased errors add up in step, so the last small lifts often gain more than is predicted.
	for limit := unnoticed * points[best].Cost(); !s.nominal && best+1 < len(points); best++ {
		if next := points[best+1]; next.Cost() > limit || next.Time > slowest || Decibels(points[best].Noise)+offset > a.SQNR+reach {
			break
		}
	}
	return best
}

// IsSettled reports whether more measurement could change little: were every model some decibels worse than predicted,
// the cheapest would still not be a ruin, and the best would cost about the same.
func (s *Space) IsSettled(a Aim, points []search.Point, margin float64) bool {
	if Decibels(points[0].Noise)-margin < a.usable() {
		return false
	}
	return points[s.Best(a, points, -margin)].Cost() <= sameTime*points[s.Best(a, points, 0)].Cost()
}
