// Package smooth is SmoothQuant: it moves the unevenness of a linear node's input channels into its weights, and
// their centres into its bias where that is exact.
//
// It needs the extremes of each channel on a few samples. It changes the constants of a rewrite.LinearInput's readers
// and of the normalisation or linear node before them, or else adds a Mul. Inputs with tied weights get the same
// factors. It keeps the float result.
package smooth

import (
	"slices"

	"qtool/internal/algo/balance"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/observe"
	"qtool/internal/rewrite"
)

// The estimated gains, in decibels, that make smoothing worth while. When it is free, that is any gain that so rough
// an estimate can tell from nothing. A Mul costs time on every run, so it must bring a third of a bit.
const minFoldedGain, minMulGain = 0.5, 2

// Strength gives SmoothQuant's α, up to 1, for the input of a node, where 0 leaves that input alone. With nil, the
// input gets the one with the least estimated noise.
type Strength func(reader *ir.Node) *float64

// eachGroup visits the inputs that must get the same factors. Most are alone.
func eachGroup(c *rewrite.Context, schemes balance.Schemes, visit func(*rewrite.TiedInputs)) {
	infer.Types(c.Model)
	only := rewrite.Eligible{
		Reader: schemes.WantsEvenInput,
		Source: func(n *ir.Node) bool { return !schemes.PerTensorWeights(n) },
	}
	groups, tied := c.TiedInputs(only), map[*ir.Value]bool{}
	for _, group := range groups {
		for _, in := range group.Inputs {
			tied[in.Value] = true
		}
	}
	for v := range c.Model.Values() {
		if in := c.LinearInputAt(v, only); in != nil && !tied[v] {
			visit(&rewrite.TiedInputs{Inputs: []*rewrite.LinearInput{in}})
		}
	}
	for _, group := range groups {
		visit(group)
	}
}

// Targets lists what Apply needs observed.
func Targets(c *rewrite.Context, schemes balance.Schemes) []observe.Target {
	var targets []observe.Target
	eachGroup(c, schemes, func(group *rewrite.TiedInputs) {
		for _, in := range group.Inputs {
			targets = append(targets, observe.Target{Name: in.Value.Name, ChannelAxis: new(-1)})
		}
	})
	return targets
}

// Apply smooths every input that was observed and that gains.
func Apply(c *rewrite.Context, schemes balance.Schemes, stats balance.Parts, strength Strength) {
	eachGroup(c, schemes, func(group *rewrite.TiedInputs) {
		switch chosen := strength.of(group); {
		case chosen == nil:
			smooth(group, stats, 0)
		case *chosen > 0:
			smooth(group, stats, *chosen)
		}
	})
}

// of returns the strength of the first reader that has one.
func (s Strength) of(group *rewrite.TiedInputs) *float64 {
	for _, in := range group.Inputs {
		for _, l := range in.Readers {
			if chosen := s(l.Node()); chosen != nil {
				return chosen
			}
		}
	}
	return nil
}

// smooth takes a strength as balance.Balancer.Choose does.
func smooth(group *rewrite.TiedInputs, stats balance.Parts, strength float64) {
	b := balance.New(pooledMagnitudes(group, stats)...)
	if b == nil {
		return
	}
	for _, l := range group.Inputs[0].Readers {
		b.AddReader(l, 0)
	}
	factors, gain := b.Choose(strength)
	folds := !slices.ContainsFunc(group.Inputs, func(in *rewrite.LinearInput) bool { return in.Source() == nil })
	pays := gain >= minMulGain || folds && (gain >= minFoldedGain || strength > 0)
	if !pays || !slices.ContainsFunc(factors, func(f float32) bool { return f != 1 }) {
		return
	}
	for _, in := range group.Inputs {
		if in.Source() != nil {
			in.Scale(factors)
		} else {
			in.InsertMul(factors)
		}
	}
	group.ScaleLookups(factors)
}

// pooledMagnitudes centres each input, and returns the greatest magnitude of each channel in any, by part of the samples.
func pooledMagnitudes(group *rewrite.TiedInputs, stats balance.Parts) (pooled [][]float32) {
	for _, in := range group.Inputs {
		parts := stats.Extremes(in.Value, in.Channels())
		if parts == nil {
			continue
		}
		for k, magnitudes := range centre(in, parts) {
			if k == len(pooled) {
				pooled = append(pooled, magnitudes)
			}
			for i, magnitude := range magnitudes {
				pooled[k][i] = max(pooled[k][i], magnitude)
			}
		}
	}
	return pooled
}

// centre moves the channels' ranges around zero if it can, and returns the magnitudes that they then have in each part.
func centre(in *rewrite.LinearInput, parts []balance.Extremes) (magnitudes [][]float32) {
	first, last := parts[0], parts[len(parts)-1]
	centres := make([]float32, in.Channels())
	for i := range centres {
		centres[i] = balance.Brief(float64(min(first.Lo[i], last.Lo[i])/2 + max(first.Hi[i], last.Hi[i])/2))
	}
	if !in.Centre(centres) {
		clear(centres)
	}
	for _, part := range parts {
		magnitude := make([]float32, len(centres))
		for i, centre := range centres {
			magnitude[i] = max(centre-part.Lo[i], part.Hi[i]-centre)
		}
		magnitudes = append(magnitudes, magnitude)
	}
	return magnitudes
}
