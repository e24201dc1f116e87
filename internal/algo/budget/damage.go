package budget

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"qtool/internal/algo/tie"
	"qtool/internal/collect"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// measuredSamples is how many samples measure the damage. Each costs a run of the rest of the model for every
// segment, and holds many rows, so two are enough to rank the weights.
const measuredSamples = 2

// Meter measures the damage of each weight in blocks: the noise that its rounding adds to the model's first output.
// Running the rest of the model once for each weight would take too long. So it runs once for all those of a
// segment, and each gets its share by the noise that it alone adds to the segment's outputs. It is a gptq.Watcher.
type Meter struct {
	Damage map[*tie.Weight]float64

	threads int
	float   *ir.Model
	segment *collect.Segment
	inputs  [][]*tensor.Tensor
	weights []*tie.Weight
	// values are the weights in the float model, and rounded what they will become.
	values  []*ir.Value
	rounded []*tensor.Tensor
}

// NewMeter returns a Meter that uses the given number of cores, or all with 0.
func NewMeter(jobs int) *Meter {
	return &Meter{Damage: map[*tie.Weight]float64{}, threads: cmp.Or(jobs, runtime.GOMAXPROCS(0))}
}

// Begin keeps a few samples as they enter the segment.
func (m *Meter) Begin(float *ir.Model, s *collect.Segment) {
	*m = Meter{Damage: m.Damage, threads: m.threads, float: float, segment: s}
	count := min(measuredSamples, s.Samples())
	for i := range count {
		m.inputs = append(m.inputs, s.InputsOf(i*s.Samples()/count))
	}
}

// Rounded takes a weight that was just rounded, with its input channels scaled by factors.
func (m *Meter) Rounded(w *tie.Weight, float *ir.Value, factors []float32) {
	if w.InBlocks() && float.Graph() == m.float.Graph && !slices.Contains(m.values, float) {
		m.weights = append(m.weights, w)
		m.values = append(m.values, float)
		// The noise of 2 bits drowns the output, and would rank nothing.
		codes := w.Codes
		if w.Wider != nil {
			codes = w.Wider.Codes
		}
		m.rounded = append(m.rounded, codes.Dequantize(w.Matrix(), factors))
	}
}

// End measures the segment's weights.
func (m *Meter) End(ctx context.Context) error {
	if m.weights == nil {
		return nil
	}
	defer func() { m.inputs, m.rounded = nil, nil }()
	floats := make([]*tensor.Tensor, len(m.values))
	for i, v := range m.values {
		floats[i] = v.Const
	}
	alone := make([][]*tensor.Tensor, len(floats))
	for i := range alone {
		alone[i] = slices.Clone(floats)
		alone[i][i] = m.rounded[i]
	}
	shares, err := m.noise(ctx, m.segment.Outputs, floats, alone...)
	if err != nil {
		return err
	}
	defer collect.ReleaseWeights(slices.Collect(m.float.Graph.Nodes()))
	whole, err := m.noise(ctx, m.float.Graph.Outputs()[:1], floats, m.rounded)
	if err != nil {
		return err
	}
	sum := 0.0
	for _, share := range shares {
		sum += share
	}
	for i, share := range shares {
		if sum > 0 {
			m.Damage[m.weights[i]] = whole[0] * share / sum
		}
	}
	return nil
}

// noise returns how far the outputs move from those with the reference weights, for each set of others.
func (m *Meter) noise(ctx context.Context, outputs []*ir.Value, reference []*tensor.Tensor, others ...[]*tensor.Tensor) ([]float64, error) {
	compiled, err := engine.Compile(m.float, engine.Options{Inputs: slices.Concat(m.segment.Inputs, m.values), Outputs: outputs, Threads: m.threads})
	if err != nil {
		return nil, err
	}
	noise, exact, moved := make([]float64, len(others)), compiled.NewWorker(), compiled.NewWorker()
	for _, inputs := range m.inputs {
		want, err := exact.RunContext(ctx, slices.Concat(inputs, reference), nil)
		if err != nil {
			return nil, err
		}
		for i, weights := range others {
			got, err := moved.RunContext(ctx, slices.Concat(inputs, weights), nil)
			if err != nil {
				return nil, err
			}
			for j := range want {
				noise[i] += relativeNoise(want[j], got[j])
			}
		}
	}
	return noise, nil
}

// longRow is the length from which a row is taken for features or logits. A shorter one may be coordinates, whose
// mean matters.
const longRow = 16

// relativeNoise is the mean ratio of noise to signal along the last axis. It goes by rows because a few tokens
// of a language model are many times larger than the rest, and it leaves out the mean of a long row because
// the normalisation or softmax that follows will.
func relativeNoise(want, got *tensor.Tensor) (ratio float64) {
	if !want.Type.IsFloat() || want.Len() == 0 || !slices.Equal(want.Shape, got.Shape) {
		return 0
	}
	a, b, n := want.Floats(), got.Floats(), 1
	if want.Rank() > 0 {
		n = want.Shape[want.Rank()-1]
	}
	x, y := make([]float32, n), make([]float32, n)
	for at := 0; at < len(a); at += n {
		copy(x, a[at:])
		copy(y, b[at:])
		if n >= longRow {
			kernels.Affine(x, x, 1, -kernels.Mean(x))
			kernels.Affine(y, y, 1, -kernels.Mean(y))
		}
		var d kernels.Differences
		d.Compare(x, y)
		if d.Signal > 0 && d.Noise > 0 {
			ratio += min(d.Noise/d.Signal, 1)
		}
	}
	return ratio * float64(n) / float64(len(a))
}
