package sensitivity

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

const (
	// perturbedSamples is few, since a real run has none of the variance of random signs.
	perturbedSamples = 4
	// maxReruns bounds the reruns of one sample, so that the time stays linear in the size of the model.
	maxReruns = 128
)

// perturbation measures sources by adding their errors in real runs.
type perturbation struct {
	terms   *termIndex
	outputs []Output
	// groups are the sources that share a rerun.
	groups [][]int
}

// measureByPerturbation sets the noise of the chosen sources.
func measureByPerturbation(ctx context.Context, m *ir.Model, data *dataset.Set, sources []Source, chosen []int, outputs []Output, jobs int, noise []float64) error {
	subset := make([]Source, len(chosen))
	for i, source := range chosen {
		subset[i] = sources[source]
	}
	p := &perturbation{terms: indexTerms(subset, false), outputs: outputs, groups: neighbours(m, subset)}
	plan, err := engine.CompileRerun(m, valuesOf(outputs), p.terms.points)
	if err != nil {
		return err
	}
	data = data.Spread(perturbedSamples)
	// Noise is by sample, source and output, and signal by sample and output.
	noises, signals := make([][][]float64, data.Len()), make([][]float64, data.Len())
	err = data.Each(ctx, jobs, nil, func() func(int, []*tensor.Tensor) error {
		w := &perturber{perturbation: p, worker: plan.NewWorker(), reader: reader{padding: data.NewPadding()}}
		return func(sample int, feed []*tensor.Tensor) (err error) {
			noises[sample], signals[sample], err = w.measure(ctx, sample, feed)
			return err
		}
	})
	if err != nil {
		return err
	}
	weights := equalizingWeights(signals, len(outputs))
	weighed := make([][]float64, len(noises))
	for sample, bySource := range noises {
		weighed[sample] = weigh(bySource, weights)
	}
	for i, measured := range ratios(weighed, weigh(signals, weights), len(chosen)) {
		noise[chosen[i]] = measured
	}
	return nil
}

// weigh sums each row of powers over the outputs.
func weigh(powers [][]float64, weights []float64) []float64 {
	sums := make([]float64, len(powers))
	for i, row := range powers {
		for output, power := range row {
			if weights[output] > 0 {
				sums[i] += weights[output] * power
			}
		}
	}
	return sums
}

// neighbours cuts the sources into at most maxReruns groups, in the order in which the model reads their values.
func neighbours(m *ir.Model, sources []Source) [][]int {
	position := map[*ir.Value]int{}
	for n := range m.Nodes() {
		for _, v := range slices.Concat(n.Inputs(), n.Outputs()) {
			position[v] = cmp.Or(position[v], len(position)+1)
		}
	}
	order := make([]int, len(sources))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return position[sources[a][0].Value] - position[sources[b][0].Value] })
	return slices.Collect(slices.Chunk(order, (len(order)+maxReruns-1)/maxReruns))
}

type perturber struct {
	*perturbation
	worker          *engine.RerunWorker
	reader          reader
	changed, errors []float32
}

func (w *perturber) measure(ctx context.Context, sample int, feed []*tensor.Tensor) (noises [][]float64, signals []float64, err error) {
	results, err := w.worker.Run(ctx, feed)
	if err != nil {
		return nil, nil, err
	}
	w.reader.padding.Find(feed)
	wanted := make([]reading, len(results))
	for i, t := range results {
		wanted[i] = w.reader.read(t, w.outputs[i])
		signals = append(signals, wanted[i].signal)
	}
	noises = make([][]float64, len(w.terms.pointsOf))
	random := rand.NewPCG(uint64(sample), 0)
	for _, group := range w.groups {
		results, shares, err := w.rerun(ctx, group, random)
		if ctx.Err() != nil {
			return nil, nil, ctx.Err()
		}
		for i := range wanted {
			// An error that breaks a run which worked without it, or its result, has lost all of the signal.
			noise := wanted[i].signal
			if err == nil {
				noise = w.reader.noise(&wanted[i], elements(results[i]))
			}
			if math.IsInf(noise, 0) {
				noise = wanted[i].signal
			}
			for k, source := range group {
				noises[source] = append(noises[source], noise*shares[k])
			}
		}
	}
	return noises, signals, nil
}

// rerun adds the errors of a group, and returns each source's share of their power, taken relative to their values.
func (w *perturber) rerun(ctx context.Context, group []int, random rand.Source) (results []*tensor.Tensor, shares []float64, err error) {
	var points []int
	for _, source := range group {
		points = append(points, w.terms.pointsOf[source]...)
	}
	// Random signs keep errors that are alike, such as two roundings of one weight, from adding up in step.
	signs := make([]float32, len(group))
	randomSigns(signs, 1, random)
	signs[0] = 1
	shares = make([]float64, len(group))
	var scaled []float32
	results, err = w.worker.Rerun(ctx, points, func(point int, x *tensor.Tensor) *tensor.Tensor {
		if !x.Type.IsFloat() {
			return x
		}
		w.changed, scaled = append(w.changed[:0], x.Floats()...), resized(scaled, x.Len())
		power := Dot(w.changed, w.changed)
		for _, t := range w.terms.termsAt[point] {
			if k := slices.Index(group, t.source); k >= 0 {
				kernels.Affine(scaled, t.errorOn(x, &w.errors), signs[k], 0)
				clearNonFinite(scaled)
				kernels.Add(w.changed, w.changed, scaled)
				shares[k] += ratio(Dot(scaled, scaled), power)
			}
		}
		return tensor.Cast(tensor.Of(w.changed, x.Shape...), x.Type)
	})
	total := sum(shares)
	for k := range shares {
		shares[k] = ratio(shares[k], total)
	}
	return results, shares, err
}

func clearNonFinite(values []float32) {
	for at := 0; at < len(values); at++ {
		at += kernels.NextOutside(values[at:], -math.MaxFloat32, math.MaxFloat32)
		clear(values[at:min(at+1, len(values))])
	}
}
