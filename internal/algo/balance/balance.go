// Package balance holds what equalization and smoothing share: an estimate of the noise that quantization adds to
// the readers of an activation, and the factors for its channels that make that least.
package balance

import (
	"math"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/rewrite"
)

// Quietest is the least magnitude, as a share of the loudest channel's, that a channel is taken to have. One that was
// quiet on a few samples may not be on others, so none is enlarged by more than five of its eight bits.
const Quietest = 1.0 / 32

const (
	// crest is how many times a channel's extreme typically exceeds its root mean square: the largest of some
	// thousands of normal values lies about four deviations out.
	crest = 4
	// The number of steps from zero to the extreme. An activation has 255 if it has one sign and 127 if it has both,
	// and a row of weights has 127, or as few as 64 where pairs must not saturate. Each figure lies between its two.
	activationSteps, weightSteps = 180, 100
	// sampledWeights bounds how much of one node the estimate looks at, so that its time does not grow with the
	// model. leastRows keeps one odd row from deciding for a very wide node.
	sampledWeights, leastRows = 1 << 15, 16
)

// strengths are the ones that Choose tries. Lower ones mostly even out the weights, which have a scale for each row
// and seldom need it.
var strengths = []float64{0.35, 0.5, 0.65, 0.8, 1}

// floors are the least magnitudes that Choose tries in Quietest's place. Where channels fire for rare samples only,
// a high one takes down the few that are always loud, and enlarges none.
var floors = []float64{Quietest, 1.0 / 12, 1.0 / 5, 1.0 / 2}

// Balancer chooses the number by which to divide each channel of an activation, while the columns of the
// nodes that read it are multiplied by the same. The activation has one quantization step for all channels, and
// each row of weights has one for all columns, so evening out the first can coarsen the second.
type Balancer struct {
	// magnitude is that of each channel on all the samples, and parts holds the same for each part of them.
	magnitude []float64
	parts     [][]float64
	rows      []weightRow
	// energy is the sum of the squares of the weights that read each channel, with each row counted by its share.
	energy []float64
}

// weightRow describes the weights of one output channel, scaled so that its output has unit power.
type weightRow struct {
	first int // the channel that its first column reads
	peak  []float32
	taps  int
	share float64 // of its node's rows
}

// New takes the largest magnitude of each channel, on all the samples or on each of two halves of them. It returns nil
// if no channel is alive.
func New(parts ...[]float32) *Balancer {
	var loudest float32
	for _, part := range parts {
		loudest = max(loudest, slices.Max(part))
	}
	if !(loudest > 0) {
		return nil
	}
	b := &Balancer{magnitude: make([]float64, len(parts[0])), energy: make([]float64, len(parts[0]))}
	for _, part := range parts {
		shares := make([]float64, len(part))
		for i, a := range part {
			shares[i] = max(float64(a)/float64(loudest), Quietest)
			b.magnitude[i] = max(b.magnitude[i], shares[i])
		}
		b.parts = append(b.parts, shares)
	}
	return b
}

// AddReader notes a node whose input is the channels from first on.
func (b *Balancer) AddReader(l *rewrite.Linear, first int) {
	weights, columns := l.Weights(), l.Inputs()/l.Groups()
	count := min(l.Outputs(), max(sampledWeights/columns, l.Groups(), leastRows))
	energy := make([]float64, columns)
	for i := range count {
		out := i * l.Outputs() / count
		in := out / (l.Outputs() / l.Groups()) * columns
		row := weightRow{first + in, make([]float32, columns), l.Taps(), 1 / float64(count)}
		power := 0.0
		clear(energy)
		for j := range columns {
			for _, w := range weights[l.Offset(out, in+j):][:row.taps] {
				row.peak[j] = max(row.peak[j], w, -w)
				energy[j] += float64(w) * float64(w)
			}
			power += energy[j] * square(b.magnitude[row.first+j]/crest)
		}
		if !(power > 0) || math.IsInf(power, 0) {
			continue
		}
		root := math.Sqrt(power)
		for j := range columns {
			row.peak[j] = float32(float64(row.peak[j]) / root)
			b.energy[row.first+j] += row.share * energy[j] / power
		}
		b.rows = append(b.rows, row)
	}
}

// Brief rounds to two digits. Any factor or offset keeps the result, and short ones keep the model's lineage small.
func Brief(x float64) float32 {
	if x == 0 {
		return 0
	}
	unit := math.Pow(10, math.Floor(math.Log10(math.Abs(x)))-1)
	return float32(math.Round(x/unit) * unit)
}

func square(x float64) float64 { return x * x }

// noise estimates the readers' noise-to-signal ratio, up to a constant, with the channels divided as given and the
// activation's range set by the given magnitudes.
func (b *Balancer) noise(divisors, magnitude []float64) float64 {
	extreme := 0.0
	for i, a := range magnitude {
		extreme = max(extreme, a/divisors[i])
	}
	// powerBefore sums the powers of the channels before each.
	total, powerBefore := 0.0, make([]float64, len(divisors)+1)
	factors, scaled := make([]float32, len(divisors)), make([]float32, len(divisors))
	for i, s := range divisors {
		total += square(extreme/activationSteps*s) * b.energy[i]
		powerBefore[i+1], factors[i] = powerBefore[i]+square(b.magnitude[i]/s/crest), float32(s)
	}
	for _, row := range b.rows {
		n := len(row.peak)
		kernels.Mul(scaled[:n], row.peak, factors[row.first:][:n])
		peak, power := float64(kernels.Greatest(scaled[:n])), powerBefore[row.first+n]-powerBefore[row.first]
		total += row.share * square(peak/weightSteps) * power * float64(row.taps)
	}
	return total
}

// columnPeaks returns the largest weight that reads each channel.
func (b *Balancer) columnPeaks() []float64 {
	columns := make([]float64, len(b.magnitude))
	for _, row := range b.rows {
		for j, peak := range row.peak {
			columns[row.first+j] = max(columns[row.first+j], float64(peak))
		}
	}
	return columns
}

// rule makes divisors of magnitudes. It follows SmoothQuant: strength 1 evens out the activation's channels, and 0 the
// weights' columns. No channel counts as quieter than floor times the loudest.
type rule struct{ strength, floor float64 }

// divisors leave the loudest channel its size. The zero rule divides by 1.
func (r rule) divisors(magnitude, columns []float64) []float64 {
	if r == (rule{}) {
		return slices.Repeat([]float64{1}, len(columns))
	}
	least, widest, extreme := r.floor*slices.Max(magnitude), slices.Max(columns), 0.0
	divisors := make([]float64, len(columns))
	for i, a := range magnitude {
		column := 1 / max(columns[i]/widest, Quietest)
		divisors[i] = column * math.Exp(r.strength*math.Log(max(a, least)/column))
		extreme = max(extreme, a/divisors[i])
	}
	for i := range divisors {
		divisors[i] *= extreme
	}
	return divisors
}

// heldOutNoise fits a rule to each part of the samples, and judges it on the other. On its own samples a rule that
// enlarges quiet channels always looks good, though others may find those channels loud.
func (b *Balancer) heldOutNoise(r rule, columns []float64) (sum float64) {
	for i, fitted := range b.parts {
		sum += b.noise(r.divisors(fitted, columns), b.parts[len(b.parts)-1-i])
	}
	return sum
}

// rules lists those to try. Without a second part of the samples, nothing can speak for a higher floor.
func (b *Balancer) rules(strength float64) (rules []rule) {
	tried, least := strengths, floors
	if strength > 0 {
		tried = []float64{strength}
	}
	if len(b.parts) == 1 {
		least = floors[:1]
	}
	for _, s := range tried {
		for _, floor := range least {
			rules = append(rules, rule{s, floor})
		}
	}
	return rules
}

// Choose returns the factor for each channel, and the estimated gain in decibels.
// Strength 0 picks the one with the least noise.
func (b *Balancer) Choose(strength float64) (factors []float32, gain float64) {
	if len(b.rows) == 0 {
		return nil, 0
	}
	var best rule
	least, columns := math.Inf(1), b.columnPeaks()
	for _, r := range b.rules(strength) {
		if noise := b.heldOutNoise(r, columns); noise < least {
			least, best = noise, r
		}
	}
	for _, s := range best.divisors(b.magnitude, columns) {
		factors = append(factors, Brief(1/s))
	}
	return factors, 10 * math.Log10(b.heldOutNoise(rule{}, columns)/least)
}
