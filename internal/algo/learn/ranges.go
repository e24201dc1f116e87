package learn

import (
	"qtool/internal/convert/emit"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/plan"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// rangeRate moves an end by a hundredth, so that a few epochs can halve a range.
const rangeRate = 0.01

// activationRange is the range of the quantizers that share one encoding. Its ends are trained by their logarithms,
// so an end at zero stays there.
type activationRange struct {
	// LearnedRange holds the present encoding, and ends the range before its zero point was rounded.
	plan.LearnedRange
	ends quant.Extent
	// clamps holds the bounds of the Relus and Clips that the range does the work of, and must go on doing.
	clamps quant.Extent
	adam   adam

	scale, zero *ir.Value
	// taps are in pairs: what a QuantizeLinear reads, and what its DequantizeLinear gives.
	taps       []engine.Point
	inSubgraph bool
}

// rangesOf returns the ranges that are not fixed, by the leaders of their quantizers.
func rangesOf(quantizers []*emit.Quantizer) map[*emit.Quantizer]*activationRange {
	ranges := map[*emit.Quantizer]*activationRange{}
	for _, q := range quantizers {
		if q.Leader == nil {
			continue
		}
		r := ranges[q.Leader]
		if r == nil {
			r = &activationRange{LearnedRange: plan.LearnedRange{Name: q.Leader.Name, Format: q.Format, Params: q.Params}, clamps: qdq.Unbounded}
			r.ends.Lo, r.ends.Hi = q.Format.Range(q.Params)
			if q.Format.Symmetric {
				r.ends.Lo = -r.ends.Hi
			}
			ranges[q.Leader] = r
		}
		if bounds, known := qdq.Clamp(q.Value.Producer()); known && q.Format.Enforces(q.Params, bounds) {
			r.clamps = quant.Extent{Lo: max(r.clamps.Lo, bounds.Lo), Hi: min(r.clamps.Hi, bounds.Hi)}
		}
	}
	return ranges
}

// attach makes the written Q/DQ pair of one of the range's quantizers read the range's constants.
func (r *activationRange) attach(s *student, q *emit.Quantizer) {
	if q.Integers() == nil || q.Integers().Producer().Graph() == nil {
		return
	}
	g, quantize, dequantize := s.model.Graph, q.Integers().Producer(), q.Integers().SoleReader()
	if dequantize == nil || quantize.Graph() != g || dequantize.Graph() != g {
		r.inSubgraph = true
		return
	}
	if r.scale == nil {
		r.scale = g.AddInitializer(s.names.Value(r.Name+"_scale"), tensor.Scalar(r.Params.Scale))
		r.zero = g.AddInitializer(s.names.Value(r.Name+"_zero_point"), r.Format.Tensor([]int32{r.Params.Zero}))
	}
	for _, n := range []*ir.Node{quantize, dequantize} {
		n.SetInputs(n.Input(0), r.scale, r.zero)
	}
	r.taps = append(r.taps, engine.Point{Value: quantize.Input(0), Reader: quantize}, engine.Point{Value: dequantize.Output(0)})
}

func (r *activationRange) constants() []*ir.Value { return []*ir.Value{r.scale, r.zero} }

func (r *activationRange) points() []engine.Point { return r.taps }

func (r *activationRange) size() int { return 2 }

// gather sums the gradients for stretching the range about zero, and for shifting it. Before the quantizer, g is
// zero wherever x is clipped, so the differences leave the rounding errors and the clipped values.
func (r *activationRange) gather(gradient []float32, point int, x, g *tensor.Tensor) {
	sign := float32(2*(point%2) - 1)
	gradient[0] += sign * kernels.Dot(g.Floats(), x.Floats())
	gradient[1] += sign * kernels.Sum(g.Floats())
}

func (r *activationRange) update(gradient []float32, at pace) {
	lo, hi := r.ends.Lo, r.ends.Hi
	stretch, shift := gradient[0], gradient[1]
	gradient[0], gradient[1] = -lo*(stretch-hi*shift)/(hi-lo), hi*(stretch-lo*shift)/(hi-lo)
	if r.Format.Symmetric {
		gradient[0], gradient[1] = stretch, stretch
	}
	r.adam.descend(gradient, at.rate*rangeRate)
	ends := quant.Extent{Lo: max(lo*exp(gradient[0]), r.clamps.Lo), Hi: min(hi*exp(gradient[1]), r.clamps.Hi)}
	params := r.Format.Fit(ends.Lo, ends.Hi)
	if !ends.Finite() || !r.Format.Enforces(params, r.clamps) {
		return
	}
	r.ends, r.Params = ends, params
	r.scale.Const.Floats()[0] = params.Scale
	copy(r.zero.Const.Bytes, r.Format.Tensor([]int32{params.Zero}).Bytes)
}

func (r *activationRange) save() saved {
	learned := r.LearnedRange
	return func(s *store) { s.plan.Learned = append(s.plan.Learned, learned) }
}
