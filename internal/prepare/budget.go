package prepare

import (
	"fmt"
	"slices"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/plan"
	"qtool/internal/prepare/place"
	"qtool/internal/recipe"
	"qtool/internal/search"
	"qtool/internal/tensor"
)

// probedSamples is how many samples measure the damage that each layer does.
const probedSamples = 2

// probe measures the noise that the rounded weights of one segment add to the model's first output. Running the
// rest of the model once for each layer would take too long. So it runs once for all of them, and each layer gets
// its share by the noise that it alone adds to the segment's outputs. A nil probe measures nothing.
type probe struct {
	*walker
	segment *segment
	inputs  [][]*tensor.Tensor
	layers  []*weightLayer
	// weights are the layers' in the float model, and rounded the values that they will have.
	weights []*ir.Value
	rounded []*tensor.Tensor
}

func (w *walker) newProbe(s *segment) (*probe, error) {
	if w.Recipe.BitsPerWeight == 0 {
		return nil, nil
	}
	p, count := &probe{walker: w, segment: s}, min(probedSamples, len(w.samples))
	for i := range count {
		values, err := keep(nil, w.samples[i*len(w.samples)/count].values)
		if err != nil {
			return nil, err
		}
		p.inputs = append(p.inputs, values)
	}
	return p, nil
}

// note takes the layers of a site that was just rounded, with its input channels scaled by factors.
func (p *probe) note(s *site, factors []float32) {
	for i, l := range s.layers {
		if v := s.nodes[i].Input(1); p != nil && l.Weight.Scheme.Block > 0 && v.Graph() == p.float.Graph && !slices.Contains(p.weights, v) {
			p.layers, p.weights = append(p.layers, l), append(p.weights, v)
			p.rounded = append(p.rounded, l.blocks.Dequantize(l.view(), factors))
		}
	}
}

func (p *probe) measure() error {
	if p == nil || p.layers == nil {
		return nil
	}
	floats := make([]*tensor.Tensor, len(p.weights))
	for i, v := range p.weights {
		floats[i] = v.Const
	}
	alone := make([][]*tensor.Tensor, len(floats))
	for i := range alone {
		alone[i] = slices.Clone(floats)
		alone[i][i] = p.rounded[i]
	}
	shares, err := p.noise(p.segment.outputs, floats, alone...)
	if err != nil {
		return err
	}
	defer releaseWeights(slices.Collect(p.float.Graph.Nodes()))
	whole, err := p.noise(p.float.Graph.Outputs()[:1], floats, p.rounded)
	sum := 0.0
	for _, share := range shares {
		sum += share
	}
	for i := 0; i < len(shares) && err == nil && sum > 0; i++ {
		p.layers[i].damage = whole[0] * shares[i] / sum
	}
	return err
}

// noise returns how far the outputs move from those with the reference weights, for each set of others.
func (p *probe) noise(outputs []*ir.Value, reference []*tensor.Tensor, others ...[]*tensor.Tensor) ([]float64, error) {
	compiled, err := engine.Compile(p.float, engine.Options{Inputs: slices.Concat(p.segment.inputs, p.weights), Outputs: outputs, Threads: p.threads})
	if err != nil {
		return nil, err
	}
	noise, exact, moved := make([]float64, len(others)), compiled.NewWorker(), compiled.NewWorker()
	for _, inputs := range p.inputs {
		want, err := exact.RunContext(p.ctx, slices.Concat(inputs, reference), nil)
		if err != nil {
			return nil, err
		}
		for i, weights := range others {
			got, err := moved.RunContext(p.ctx, slices.Concat(inputs, weights), nil)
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

// relativeNoise is the mean ratio of noise to signal along the last axis. It goes by rows because a few tokens
// of a language model are many times larger than the rest, and it leaves out the mean of a long row because
// the normalisation or softmax that follows will.
func relativeNoise(want, got *tensor.Tensor) (ratio float64) {
	if !want.Type.IsFloat() || want.Len() == 0 || !slices.Equal(want.Shape, got.Shape) {
		return 0
	}
	const longRow = 16
	a, b, n := want.Floats(), got.Floats(), 1
	if want.Rank() > 0 {
		n = want.Shape[want.Rank()-1]
	}
	x, y := make([]float32, n), make([]float32, n)
	for at := 0; at < len(a); at += n {
		copy(x, a[at:])
		if copy(y, b[at:]); n >= longRow {
			kernels.Affine(x, x, 1, -kernels.Mean(x))
			kernels.Affine(y, y, 1, -kernels.Mean(y))
		}
		var d kernels.Differences
		if d.Compare(x, y); d.Signal > 0 && d.Noise > 0 {
			ratio += min(d.Noise/d.Signal, 1)
		}
	}
	return ratio * float64(n) / float64(len(a))
}

// spendBudget lifts layers to 8 bits, by damage undone for each bit, as long as the recipe's budget lasts.
func (r *rounder) spendBudget() error {
	if r.Recipe.BitsPerWeight == 0 {
		return nil
	}
	wide, err := r.wideWeights()
	if err != nil {
		return err
	}
	var spent, elements float64
	var candidates []*weightLayer
	for _, l := range r.layers {
		if l.Weight.Scheme.Block > 0 {
			spent, elements = spent+l.bits(l.Weight), elements+float64(l.weight().Const.Len())
		}
		if l.damage > 0 && l.canWiden(wide) {
			candidates = append(candidates, l)
		}
	}
	left := r.Recipe.BitsPerWeight*elements - spent
	if left < 0 {
		r.plan.Warnings = append(r.plan.Warnings, fmt.Sprintf("the weights take %.2f bits each with their scales, which is over the budget of %g; larger blocks take less",
			spent/elements, r.Recipe.BitsPerWeight))
	}
	steps := make([]search.Step, len(candidates))
	for i, l := range candidates {
		steps[i] = search.Step{Gain: l.damage, Cost: l.bits(wide[l.Root]) - l.bits(l.Weight)}
	}
	for _, i := range search.Spend(steps, left) {
		candidates[i].widen(wide)
	}
	return nil
}

// wideWeights returns, by root, how each layer's weight would be quantized if the recipe's default were 8 bits.
func (r *rounder) wideWeights() (map[string]*plan.Operand, error) {
	wanted := *r.Recipe
	wanted.Default = wanted.Default.With(recipe.Settings{Weights: recipe.WeightChoice{IntegerChoice: recipe.IntegerChoice{Bits: 8}}})
	p, err := place.Plan(r.Model, r.Backend, &wanted)
	if err != nil {
		return nil, fmt.Errorf("a budget of bits per weight needs 8-bit weights: %w", err)
	}
	weights := map[string]*plan.Operand{}
	for _, l := range p.Layers {
		weights[l.Root] = l.Weight()
	}
	return weights, nil
}

func (l *weightLayer) bits(w *plan.Operand) float64 {
	t := l.weight().Const
	return w.Scheme.BitsPerElement(t.Type) * float64(t.Len())
}

func (l *weightLayer) canWiden(wide map[string]*plan.Operand) bool {
	w := wide[l.Root]
	return w != nil && w.Scheme.Block > 0 && w.Scheme.Format.Type.Bits() > l.Weight.Scheme.Format.Type.Bits() &&
		!slices.ContainsFunc(l.tied, func(t *weightLayer) bool { return wide[t.Root] == nil || wide[t.Root].Grid() != w.Grid() })
}

// widen leaves the rounding to convert's search: at 8 bits, what GPTQ would add is lost among the 4-bit layers' errors.
func (l *weightLayer) widen(wide map[string]*plan.Operand) {
	l.blocks = nil
	for _, reader := range append([]*weightLayer{l}, l.tied...) {
		w := wide[reader.Root]
		w.Tie, w.Rounding = reader.Weight.Tie, plan.Search
		*reader.Weight, reader.Reason = *w, "among the most sensitive that the budget of bits allows"
	}
}
