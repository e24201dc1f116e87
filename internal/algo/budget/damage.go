package budget

import (
	"context"
	"math"
	"slices"

	"qtool/internal/algo/tie"
	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/memory"
	"qtool/internal/onnxio"
	"qtool/internal/sensitivity"
	"qtool/internal/tensor"
)

// Every row of a sample gives its own estimate, so a thousand tokens are enough to rank the weights.
const measuredTokens, fewestSamples, mostSamples = 1024, 4, 32

// Options say how to measure.
type Options struct {
	Jobs int
	// Spill may be nil.
	Spill *onnxio.Spill
	// Vocabulary is as in sensitivity.Options.
	Vocabulary int
}

// Measure returns the noise that each rung of each weight puts on the outputs of m. If some layer has no gradient, as
// one in or before a loop does not, it reports local, and gives each layer's noise on its own output.
func Measure(ctx context.Context, m *ir.Model, data *dataset.Set, ladder Ladder, weights []*tie.Weight, opts Options) (damage Damage, local bool, err error) {
	readers, err := readersOf(ladder, weights, opts)
	if err != nil {
		return nil, false, err
	}
	data = few(data)
	pass := &measurement{model: m, data: data, readers: readers, jobs: opts.Jobs, sums: make([][][]float64, data.Len())}
	probe, err := pass.newProbe(ctx, opts.Vocabulary)
	if err != nil {
		return nil, false, err
	}
	if local = probe == nil; local {
		err = pass.runLocally(ctx)
	} else {
		err = pass.runBackward(ctx, probe)
	}
	return pass.total(), local, err
}

// few leaves it to the pass to report or skip a sample that cannot be read.
func few(data *dataset.Set) *dataset.Set {
	count := fewestSamples
	if feed, err := data.Read(0); err == nil && len(feed) > 0 {
		count = min(max(measuredTokens/max(feed[0].Len(), 1), fewestSamples), mostSamples)
	}
	return data.Spread(count)
}

// measurement is one pass over the samples.
type measurement struct {
	model   *ir.Model
	data    *dataset.Set
	readers []*reader
	jobs    int
	// sums holds the noise by sample, reader and rung.
	sums [][][]float64
	// points says whose input or output each point of the probe is, and lookups whose indices each of its taps.
	points  []point
	lookups []int
}

type point struct {
	reader  int
	isInput bool
}

// newProbe returns nil if a gradient is lacking.
func (p *measurement) newProbe(ctx context.Context, vocabulary int) (*sensitivity.Probe, error) {
	if engine.FirstForeign(p.model) != nil {
		return nil, nil
	}
	var points []sensitivity.Point
	var taps []*ir.Value
	for i, r := range p.readers {
		points, p.points = append(points, sensitivity.Point{Value: r.node.Output(0)}), append(p.points, point{i, false})
		if r.isLookup {
			taps, p.lookups = append(taps, r.input()), append(p.lookups, i)
		} else {
			points, p.points = append(points, sensitivity.Point{Value: r.input(), Reader: r.node}), append(p.points, point{i, true})
		}
	}
	opts := sensitivity.Options{Jobs: p.jobs, Stream: engine.WeightBytes(p.model) > memory.LargeModel, Vocabulary: vocabulary,
		ShapeSuffices: func(i int) bool { return !p.points[i].isInput }}
	probe, err := sensitivity.NewProbe(ctx, p.model, p.data, points, taps, opts)
	if err != nil {
		return nil, err
	}
	for i := range points {
		if probe.Blocked(i) {
			return nil, nil
		}
	}
	return probe, nil
}

func (p *measurement) runBackward(ctx context.Context, probe *sensitivity.Probe) error {
	return p.data.Each(ctx, p.jobs, nil, func() func(int, []*tensor.Tensor) error {
		w := probe.NewWorker()
		return func(sample int, feed []*tensor.Tensor) error {
			tallies := make([]tally, len(p.readers))
			if err := w.Forward(ctx, feed, func(i int, ids *tensor.Tensor) { tallies[p.lookups[i]].ids = ids.Ints() }); err != nil {
				return err
			}
			_, err := w.Backward(ctx, sample, func(i int, x, g *tensor.Tensor) {
				r, t := p.readers[p.points[i].reader], &tallies[p.points[i].reader]
				if p.points[i].isInput {
					r.takeInput(t, x.Floats(), g.Floats())
				} else {
					r.takeGradient(t, g.Floats())
				}
			})
			p.keep(sample, tallies)
			return err
		}
	})
}

// runLocally stands in for the gradient at each row of a layer's output with one over that row's length.
func (p *measurement) runLocally(ctx context.Context) error {
	opts := engine.Options{Partial: true, Threads: p.data.Threads(p.jobs), Stream: engine.WeightBytes(p.model) > memory.LargeModel}
	var owners [][]point
	tap := func(v *ir.Value, at point) {
		if i := slices.Index(opts.Taps, v); i >= 0 {
			owners[i] = append(owners[i], at)
		} else {
			opts.Taps, owners = append(opts.Taps, v), append(owners, []point{at})
		}
	}
	for i, r := range p.readers {
		tap(r.input(), point{i, true})
		tap(r.node.Output(0), point{i, false})
	}
	program, err := engine.Compile(p.model, opts)
	if err != nil {
		return err
	}
	return p.data.Each(ctx, p.jobs, nil, func() func(int, []*tensor.Tensor) error {
		w := program.NewWorker()
		return func(sample int, feed []*tensor.Tensor) error {
			tallies := make([]tally, len(p.readers))
			_, err := w.RunContext(ctx, feed, func(i int, x *tensor.Tensor) {
				for _, at := range owners[i] {
					switch r, t := p.readers[at.reader], &tallies[at.reader]; {
					case !at.isInput:
						r.takeGradient(t, inverseLengths(x))
					case r.isLookup:
						t.ids = x.Ints()
					default:
						r.takeInput(t, x.Floats(), nil)
					}
				}
			})
			p.keep(sample, tallies)
			return err
		}
	})
}

func inverseLengths(y *tensor.Tensor) []float32 {
	g := slices.Clone(y.Floats())
	for row := range slices.Chunk(g, max(y.Shape[y.Rank()-1], 1)) {
		inverse := float32(0)
		if power := kernels.Dot(row, row); power > 0 {
			inverse = float32(1 / math.Sqrt(float64(power)))
		}
		kernels.Affine(row, row, 0, inverse)
	}
	return g
}

func (p *measurement) keep(sample int, tallies []tally) {
	for _, t := range tallies {
		p.sums[sample] = append(p.sums[sample], t.noise)
	}
}

// total adds the samples up in their order, without those on which a layer was not finite.
func (p *measurement) total() Damage {
	damage := Damage{}
	for _, sample := range p.sums {
		for i, noise := range sample {
			if noise == nil || slices.ContainsFunc(noise, func(x float64) bool { return math.IsNaN(x) || math.IsInf(x, 0) }) {
				continue
			}
			w := p.readers[i].weight
			if damage[w] == nil {
				damage[w] = make([]float64, len(noise))
			}
			for rung, x := range noise {
				damage[w][rung] += x
			}
		}
	}
	return damage
}
