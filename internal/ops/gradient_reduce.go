package ops

import (
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	registerRule(softmaxRule, "Softmax", "LogSoftmax")
	for op, e := range map[string]struct {
		reads reading
		slope reductionSlope
	}{
		"ReduceSum":         {0, func(reduction) {}},
		"ReduceMean":        {0, meanSlope},
		"GlobalAveragePool": {0, meanSlope},
		"ReduceMax":         {readsFirst | readsOutput, extremeSlope},
		"ReduceMin":         {readsFirst | readsOutput, extremeSlope},
		"GlobalMaxPool":     {readsFirst | readsOutput, extremeSlope},
		"ReduceL1":          {readsFirst, l1Slope},
		"ReduceL2":          {readsFirst | readsOutput, l2Slope},
		"ReduceSumSquare":   {readsFirst, sumSquareSlope},
		"ReduceLogSumExp":   {readsFirst | readsOutput, logSumExpSlope},
	} {
		registerRule(firstOnly(func(s ruleSpec) *Rule { return reductionRule(s, e.reads, e.slope) }), op)
	}
}

// reduction is the gradient of a reduction's input in the making.
type reduction struct {
	reverse
	// dst starts as g, stretched to the shape of x.
	dst []float32
	// kept is the shape of the output, with the reduced axes as 1.
	kept []int
}

// A reductionSlope multiplies dst by the derivative of each element's result.
type reductionSlope func(r reduction)

func reductionRule(s ruleSpec, reads reading, slope reductionSlope) *Rule {
	global, noneMeansNone, fixedAxes := s.Node.Is("GlobalAveragePool", "GlobalMaxPool"), s.Bool("noop_with_empty_axes", false), s.Ints("axes")
	return s.rule(reads|readsSettings, func(r reverse) error {
		axes := fixedAxes
		if given := r.Input(1); given != nil {
			axes = r.intsOf(given)
		}
		axes, err := r.normAxes(axes, r.x.Rank())
		switch {
		case err != nil:
			return err
		case global:
			axes = r.countTo(r.x.Rank())[2:]
		case len(axes) == 0 && !noneMeansNone:
			axes = r.countTo(r.x.Rank())
		}
		dst, kept := r.Output(0, tensor.Float32, r.x.Shape...), r.reducedShape(r.x.Shape, axes, true)
		r.copyStrided(dst, r.g, dst.Shape, r.broadcastStrides(kept, len(kept)), 0)
		slope(reduction{r, dst.Floats(), kept})
		dropNonFinite(dst.Floats())
		return nil
	})
}

// withResults returns op of each element of x and its result.
func (r reduction) withResults(op binaryRun[float32]) []float32 {
	out := r.floatScratch(len(r.dst))
	binaryBroadcast(r.Call, op, out, r.x.Shape, r.floats(r.x), r.x.Shape, r.floats(r.y), r.kept)
	return out
}

func meanSlope(r reduction) { kernels.Affine(r.dst, r.dst, float32(r.g.Len())/float32(len(r.dst)), 0) }

// extremeSlope shares the gradient among equal extremes.
func extremeSlope(r reduction) {
	chosen, counts := r.withResults(markEqual), r.floatScratch(r.g.Len())
	r.sumInto(counts, r.kept, chosen, r.x.Shape)
	binaryBroadcast(r.Call, kernels.Div, chosen, r.x.Shape, chosen, r.x.Shape, counts, r.kept)
	kernels.Mul(r.dst, r.dst, chosen)
}

func l1Slope(r reduction) {
	for i, x := range r.floats(r.x) {
		r.dst[i] *= signOf(x)
	}
}

func l2Slope(r reduction) { kernels.Mul(r.dst, r.dst, r.withResults(kernels.Div)) }

func sumSquareSlope(r reduction) {
	kernels.Mul(r.dst, r.dst, r.floats(r.x))
	kernels.Add(r.dst, r.dst, r.dst)
}

func logSumExpSlope(r reduction) {
	shares := r.withResults(kernels.Sub)
	kernels.Exp(shares, shares)
	kernels.Mul(r.dst, r.dst, shares)
}

func softmaxRule(s ruleSpec) *Rule {
	rows, logarithmic := readSoftmaxRows(s.Spec), s.Node.Is("LogSoftmax")
	return s.rule(readsOutput, func(r reverse) error {
		size, inner, err := rows(r.x)
		if err != nil || r.x.Len() == 0 {
			r.result()
			return err
		}
		shape := []int{r.x.Len() / (size * inner), size, inner}
		kept := []int{shape[0], 1, inner}
		// Both are u - p*sum(u) for the probabilities p, where u is g for the logarithm and otherwise g*p.
		p, u, work := r.floats(r.y), r.g.Floats(), r.floatScratch(r.x.Len())
		sums, dst := r.floatScratch(shape[0]*inner), r.resultInPlace()
		if logarithmic {
			kernels.Exp(work, p)
			p = work
		} else {
			kernels.Mul(dst, u, p)
			u = dst
		}
		r.sumInto(sums, kept, u, shape)
		binaryBroadcast(r.Call, kernels.Mul, work, shape, p, shape, sums, kept)
		kernels.Sub(dst, u, work)
		dropNonFinite(dst)
		return nil
	})
}
