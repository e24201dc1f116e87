package ops

import (
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// These rules take rounding to have a slope of 1, so that the gradient passes straight through a quantizer
// inside its range. The gradient of the integers in between is a float like any other.
func init() {
	registerRule(quantizerRule, "QuantizeLinear", "DequantizeLinear", ir.MicrosoftDomain+".QuantizeLinear", ir.MicrosoftDomain+".DequantizeLinear")
	registerRule(firstOnly(fakeQuantizeRule), FusedDomain+".FakeQuantize")
}

// Rounds reports whether n's rule is a straight-through estimate, where its true gradient is zero.
func Rounds(n *ir.Node) bool { return n.Op == "QuantizeLinear" || n.Op == "FakeQuantize" }

// unsaturated returns the bounds of the values, in steps and with the zero point added, that round into a type.
func unsaturated(t tensor.DType) (lo, hi float32) {
	if !t.IsInteger() {
		return -infinity, infinity
	}
	least, most := t.Limits()
	return float32(least) - 0.5, float32(most) + 0.5
}

func fakeQuantizeRule(s ruleSpec) *Rule {
	return s.rule(readsInputs, func(r reverse) error {
		scale, zero := r.floats(r.In[1])[0], r.floats(r.In[2])[0]
		lo, hi := unsaturated(r.In[2].Type)
		r.timesSlope(r.floats(r.x), slopeBetween((lo-zero)*scale, (hi-zero)*scale, 1))
		return nil
	})
}

// quantizerRule serves the data and the scale, of QuantizeLinear and of DequantizeLinear.
func quantizerRule(s ruleSpec) *Rule {
	if s.input > 1 {
		return nil
	}
	axis, block, _, _ := quantAttributes(s.Spec)
	return s.rule(readsInputs, func(r reverse) error {
		grid, err := newQuantGrid(r.Call, axis, block)
		if err != nil {
			return err
		}
		x, g, dst := r.floats(r.In[0]), r.g.Floats(), r.clearedResult()
		lo, hi := unsaturated(r.y.Type)
		shares, spare := r.floatScratch(len(g)), r.floatScratch(len(g))
		for run := range grid.runs {
			x, slopes, steps := x[run.from:run.to], shares[run.from:run.to], spare[run.from:run.to]
			switch {
			case Rounds(s.Node):
				kernels.Div(steps, x, run.scales)
				kernels.Add(slopes, steps, run.zeros)
				kernels.Between(slopes, slopes, lo, hi)
				kernels.Div(slopes, slopes, run.scales)
				if s.input == 1 {
					kernels.Mul(slopes, slopes, steps)
					negate(slopes, slopes)
				}
			case s.input == 0:
				repeatInto(slopes, run.scales)
			default:
				kernels.Sub(slopes, x, run.zeros)
			}
			if s.input == 0 {
				kernels.Mul(dst[run.from:run.to], slopes, g[run.from:run.to])
			} else if sums := dst[run.first:][:len(run.scales)]; len(sums) == 1 {
				sums[0] += kernels.Dot(slopes, g[run.from:])
			} else {
				kernels.Mul(slopes, slopes, g[run.from:run.to])
				kernels.Add(sums, sums, slopes)
			}
		}
		dropNonFinite(dst)
		return nil
	})
}
