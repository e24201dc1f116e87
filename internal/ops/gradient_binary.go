package ops

import (
	"slices"

	"qtool/internal/kernels"
)

func init() {
	registerRule(func(s ruleSpec) *Rule { return s.scaled(1) }, "Add", "Sum")
	registerRule(func(s ruleSpec) *Rule { return s.scaled(float32(1 - 2*s.input)) }, "Sub")
	registerRule(func(s ruleSpec) *Rule { return s.scaled(1 / float32(len(s.Node.Inputs()))) }, "Mean")
	registerRule(firstOnly(func(s ruleSpec) *Rule { return s.scaled(1) }), "Expand")
	registerRule(mulRule, "Mul")
	registerRule(divRule, "Div")
	registerRule(firstOnly(powRule), "Pow")
	registerRule(preluRule, "PRelu")
	registerRule(extremeRule, "Max", "Min")
	registerRule(whereRule, "Where")
}

// scaled is the rule of an input that is broadcast and multiplied by a fixed factor.
func (s ruleSpec) scaled(factor float32) *Rule {
	return s.rule(0, func(r reverse) error {
		switch g := r.g.Floats(); {
		case factor != 1:
			r.unbroadcast(func(dst []float32) { kernels.Affine(dst, g, factor, 0) })
		case r.x.Len() == len(g):
			r.passOn()
		default:
			r.sumInto(r.result(), r.x.Shape, g, r.g.Shape)
		}
		return nil
	})
}

// broadcasting makes a rule from a function that writes the input's gradient for each element of g.
func (s ruleSpec) broadcasting(reads reading, fill func(r reverse, dst, g []float32)) *Rule {
	return s.rule(reads, func(r reverse) error {
		r.unbroadcast(func(dst []float32) { fill(r, dst, r.g.Floats()) })
		return nil
	})
}

func mulRule(s ruleSpec) *Rule {
	other := 1 - min(s.input, 1)
	return s.broadcasting(1<<other, func(r reverse, dst, g []float32) { r.combine(kernels.Mul, dst, g, r.In[other]) })
}

func divRule(s ruleSpec) *Rule {
	if s.input == 0 {
		return s.broadcasting(readsSecond, func(r reverse, dst, g []float32) { r.combine(kernels.Div, dst, g, r.In[1]) })
	}
	return s.broadcasting(readsSecond|readsOutput, func(r reverse, dst, g []float32) {
		kernels.Mul(dst, g, r.floats(r.y))
		r.combine(kernels.Div, dst, dst, r.x)
		negate(dst, dst)
	})
}

func powRule(s ruleSpec) *Rule {
	return s.broadcasting(readsInputs, func(r reverse, dst, g []float32) {
		exponent := r.In[1]
		lowered, powers := r.floatScratch(exponent.Len()), r.floats(r.x)
		kernels.Affine(lowered, r.floats(exponent), 1, -1)
		if !slices.Equal(lowered, justOne) || len(powers) != len(g) {
			powers = r.floatScratch(len(g))
			binaryBroadcast(r.Call, powFloat32, powers, r.g.Shape, r.floats(r.x), r.x.Shape, lowered, exponent.Shape)
		}
		kernels.Mul(dst, g, powers)
		r.combine(kernels.Mul, dst, dst, exponent)
	})
}

func preluRule(s ruleSpec) *Rule {
	return s.broadcasting(readsInputs, func(r reverse, dst, g []float32) {
		x := r.In[0]
		factors := r.floatScratch(x.Len())
		if s.input == 1 {
			kernels.Clamp(factors, r.floats(x), -infinity, 0)
			binaryBroadcast(r.Call, kernels.Mul, dst, r.g.Shape, g, r.g.Shape, factors, x.Shape)
			return
		}
		leaking := r.floatScratch(len(g))
		kernels.Between(factors, r.floats(x), -infinity, 0)
		binaryBroadcast(r.Call, kernels.Mul, leaking, r.g.Shape, g, r.g.Shape, factors, x.Shape)
		kernels.Sub(dst, g, leaking)
		r.combine(kernels.Mul, leaking, leaking, r.In[1])
		kernels.Add(dst, dst, leaking)
	})
}

var markEqual = pairwiseTest(isEqual[float32])

// extremeRule gives the gradient to the first input that equals the result.
func extremeRule(s ruleSpec) *Rule {
	return s.broadcasting(readsInputs|readsOutput, func(r reverse, dst, g []float32) {
		y, chosen := r.floats(r.y), r.floatScratch(len(g))
		r.combine(markEqual, chosen, y, r.x)
		kernels.Mul(dst, g, chosen)
		for _, earlier := range r.In[:s.input] {
			r.combine(markEqual, chosen, y, earlier)
			kernels.Affine(chosen, chosen, -1, 1)
			kernels.Mul(dst, dst, chosen)
		}
	})
}

func whereRule(s ruleSpec) *Rule {
	if s.input == 0 {
		return nil
	}
	return s.broadcasting(readsFirst, func(r reverse, dst, g []float32) {
		condition := r.In[0]
		chosen := r.floatScratch(condition.Len())
		for i, holds := range condition.Bytes {
			chosen[i] = oneIf[float32]((holds != 0) == (s.input == 1))
		}
		binaryBroadcast(r.Call, kernels.Mul, dst, r.g.Shape, g, r.g.Shape, chosen, condition.Shape)
	})
}
