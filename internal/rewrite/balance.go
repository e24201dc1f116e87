package rewrite

import (
	"math"
	"slices"

	"qtool/internal/ir"
)

// Grain says how a layer will be quantized, as far as that decides which rescaling helps it.
type Grain int

// The grains.
const (
	// ByChannel has 8-bit activations, whose channels are worth evening out at some cost to the weights.
	ByChannel Grain = iota
	// Wide has activations with bits to spare.
	Wide
	// ByTensor has one scale for all its weights, so that enlarging one channel coarsens all the others.
	ByTensor
)

func (c *Context) anyHas(layers []*layer, g Grain) bool {
	return slices.ContainsFunc(layers, func(l *layer) bool { return c.Grains[l.node] == g })
}

// Probe asks for the least and greatest value of each channel of a tensor.
type Probe struct {
	Value *ir.Value
	// Axis counts from the end, so it is negative.
	Axis int
}

// Extremes returns what was measured for the probe of the named value, or nil.
type Extremes func(name string) (lo, hi []float32)

// measured returns a probe's extremes if they are usable.
func (e Extremes) measured(v *ir.Value, channels int) (lo, hi []float32, ok bool) {
	lo, hi = e(v.Name)
	unusable := func(x float32) bool { return !(abs(x) <= math.MaxFloat32) }
	return lo, hi, len(lo) == channels && len(hi) == channels && !slices.ContainsFunc(slices.Concat(lo, hi), unusable)
}

const (
	// quietest is the least magnitude, as a share of the loudest channel's, that a channel is taken to have.
	// One that was quiet on a few samples may not be on others.
	quietest = 1.0 / 32
	// crest is how many times a channel's extreme typically exceeds its root mean square.
	crest = 4
	// The number of steps from zero to the extreme, in an activation and in a row of weights.
	activationSteps, weightSteps = 180, 100
	// sampledWeights bounds how much of one layer the noise estimate looks at.
	sampledWeights = 1 << 16
)

// balancer chooses the number by which to divide each channel of an activation, while the columns of the
// layers that read it are multiplied by the same. The activation has one quantization step for all channels, and
// each row of weights has one for all columns, so evening out the first can coarsen the second.
type balancer struct {
	magnitude []float64
	rows      []weightRow
}

// weightRow describes the weights of one output channel, scaled so that its output has unit power.
type weightRow struct {
	first        int // the channel that its first column reads
	peak, energy []float64
	taps         int
	share        float64 // of its layer's rows
}

// newBalancer returns nil if no channel is alive.
func newBalancer(magnitude []float32) *balancer {
	loudest := slices.Max(magnitude)
	if !(loudest > 0) {
		return nil
	}
	b := &balancer{}
	for _, a := range magnitude {
		b.magnitude = append(b.magnitude, max(float64(a)/float64(loudest), quietest))
	}
	return b
}

// addReader notes a layer whose input is the channels from first on.
func (b *balancer) addReader(l *layer, first int) {
	weights, columns := l.currentWeights(), l.inputs()/l.groups
	count := min(l.outputs(), max(sampledWeights/columns, l.groups, 16))
	for i := range count {
		out := i * l.outputs() / count
		in := out / (l.outputs() / l.groups) * columns
		row := weightRow{first + in, make([]float64, columns), make([]float64, columns), l.taps, 1 / float64(count)}
		power := 0.0
		for j := range columns {
			for _, w := range weights[l.offset(out, in+j):][:l.taps] {
				row.peak[j] = max(row.peak[j], float64(abs(w)))
				row.energy[j] += float64(w) * float64(w)
			}
			power += row.energy[j] * square(b.magnitude[row.first+j]/crest)
		}
		if !(power > 0) || math.IsInf(power, 0) {
			continue
		}
		root := math.Sqrt(power)
		for j := range columns {
			row.peak[j], row.energy[j] = row.peak[j]/root, row.energy[j]/power
		}
		b.rows = append(b.rows, row)
	}
}

// brief rounds to two digits. Any factor or offset keeps the result, and short ones keep the model's lineage small.
func brief(x float64) float32 {
	if x == 0 {
		return 0
	}
	unit := math.Pow(10, math.Floor(math.Log10(math.Abs(x)))-1)
	return float32(math.Round(x/unit) * unit)
}

func square(x float64) float64 { return x * x }

// noise estimates the readers' noise-to-signal ratio, up to a constant, with the channels divided as given.
func (b *balancer) noise(divisors []float64) float64 {
	extreme := 0.0
	for i, a := range b.magnitude {
		extreme = max(extreme, a/divisors[i])
	}
	total, powers := 0.0, make([]float64, len(divisors))
	for i, s := range divisors {
		powers[i] = square(b.magnitude[i] / s / crest)
	}
	for _, row := range b.rows {
		var peak, energy, power float64
		for j, s := range divisors[row.first:][:len(row.peak)] {
			// The built-in max is several times slower, for the sake of NaN.
			if scaled := row.peak[j] * s; scaled > peak {
				peak = scaled
			}
			energy += row.energy[j] * s * s
			power += powers[row.first+j]
		}
		total += row.share * (square(extreme/activationSteps)*energy + square(peak/weightSteps)*power*float64(row.taps))
	}
	return total
}

// columnPeaks returns the largest weight that reads each channel.
func (b *balancer) columnPeaks() []float64 {
	columns := make([]float64, len(b.magnitude))
	for _, row := range b.rows {
		for j, peak := range row.peak {
			columns[row.first+j] = max(columns[row.first+j], peak)
		}
	}
	return columns
}

// divisors follows SmoothQuant: strength 1 evens out the activation's channels, and 0 the weights' columns.
// The loudest channel keeps its size.
func (b *balancer) divisors(columns []float64, strength float64) []float64 {
	widest, extreme := slices.Max(columns), 0.0
	divisors := make([]float64, len(columns))
	for i, a := range b.magnitude {
		divisors[i] = math.Pow(a, strength) / math.Pow(max(columns[i]/widest, quietest), 1-strength)
		extreme = max(extreme, a/divisors[i])
	}
	for i := range divisors {
		divisors[i] *= extreme
	}
	return divisors
}

// choose returns the factor for each channel, and the estimated gain in decibels.
// Strength 0 picks the one with the least noise.
func (b *balancer) choose(strength float64) (factors []float32, gain float64) {
	if len(b.rows) == 0 {
		return nil, 0
	}
	candidates := []float64{strength}
	if strength == 0 {
		candidates = []float64{0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1}
	}
	least, best, columns := math.Inf(1), []float64(nil), b.columnPeaks()
	for _, candidate := range candidates {
		divisors := b.divisors(columns, candidate)
		if noise := b.noise(divisors); noise < least {
			least, best = noise, divisors
		}
	}
	for _, s := range best {
		factors = append(factors, brief(1/s))
	}
	return factors, 10 * math.Log10(b.noise(slices.Repeat([]float64{1}, len(b.magnitude)))/least)
}
