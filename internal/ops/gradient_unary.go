package ops

import (
	"math"

	"qtool/internal/ir"
	"qtool/internal/kernels"
)

// A slope writes the derivative of an elementwise function at each of the values. It may overwrite spare.
type slope func(dst, values, spare []float32)

// slopeChunk is how many elements go through a slope's several passes together, in the first-level cache.
const slopeChunk = 1024

func init() {
	// A slope is taken from the output where that will do, since the next layer keeps the output anyway.
	for op, of := range map[string]slope{
		"Relu":       slopeBetween(0, infinity, 1),
		"Sigmoid":    sigmoidSlope,
		"Tanh":       func(dst, y, _ []float32) { kernels.Mul(dst, y, y); kernels.Affine(dst, dst, -1, 1) },
		"Exp":        func(dst, y, _ []float32) { copy(dst, y) },
		"Sqrt":       func(dst, y, _ []float32) { kernels.Div(dst, oneHalf, y) },
		"Reciprocal": func(dst, y, _ []float32) { kernels.Mul(dst, y, y); negate(dst, dst) },
	} {
		registerRule(func(s ruleSpec) *Rule { return s.elementwise(readsOutput, of) }, op)
	}
	for op, read := range map[string]func(s *Spec) slope{
		"HardSwish": func(*Spec) slope { return hardSwishSlope },
		"Swish":     func(s *Spec) slope { return swishSlope(s.Float("alpha", 1)) },
		"Gelu":      func(s *Spec) slope { return geluSlope(s.Choice("approximate", "none", "tanh")) },
		"LeakyRelu": func(s *Spec) slope { return leakySlope(s.Float("alpha", 0.01)) },
		"Abs":       func(*Spec) slope { return leakySlope(-1) },
		"Softplus":  func(*Spec) slope { return func(dst, x, _ []float32) { kernels.Sigmoid(dst, x) } },
		"Log":       func(*Spec) slope { return func(dst, x, _ []float32) { kernels.Div(dst, justOne, x) } },
		"Erf":       func(*Spec) slope { return func(dst, x, _ []float32) { bell(dst, x, 1, 2/math.SqrtPi) } },
		"Mish":      func(*Spec) slope { return mishSlope },
		"Softsign":  func(*Spec) slope { return slopeOf(func(x float64) float64 { return math.Pow(1+math.Abs(x), -2) }) },
		"Sin":       func(*Spec) slope { return slopeOf(math.Cos) },
		"Cos":       func(*Spec) slope { return slopeOf(func(x float64) float64 { return -math.Sin(x) }) },
		"Atan":      func(*Spec) slope { return slopeOf(func(x float64) float64 { return 1 / (1 + x*x) }) },
		"Elu":       func(s *Spec) slope { return exponentialSlope(s.Float("alpha", 1), 1, 1) },
		"Celu":      func(s *Spec) slope { return exponentialSlope(s.Float("alpha", 1), 1, s.Float("alpha", 1)) },
		"Selu": func(s *Spec) slope {
			return exponentialSlope(s.Float("alpha", seluAlpha), s.Float("gamma", seluGamma), 1)
		},
		"ThresholdedRelu": func(s *Spec) slope { return slopeBetween(s.Float("alpha", 1), infinity, 1) },
	} {
		registerRule(func(s ruleSpec) *Rule { return s.elementwise(readsFirst, read(s.Spec)) }, op)
	}
	registerRule(func(s ruleSpec) *Rule { return s.elementwise(readsOutput, slopeBetween(0, 1, s.Float("alpha", 0.2))) }, "HardSigmoid")
	registerRule(func(s ruleSpec) *Rule { return s.scaled(-1) }, "Neg")
	registerRule(func(s ruleSpec) *Rule { return s.scaled(s.Float("scale", 1)) }, FusedDomain+".Affine")
	registerRule(firstOnly(clipRule), "Clip")
	registerRule(biasedGeluRule("none"), ir.MicrosoftDomain+".Gelu", ir.MicrosoftDomain+".BiasGelu")
	registerRule(biasedGeluRule("tanh"), ir.MicrosoftDomain+".FastGelu")
	registerRule(func(s ruleSpec) *Rule { return s.elementwise(readsFirst, swishSlope(s.Float("alpha", quickGeluAlpha))) }, ir.MicrosoftDomain+".QuickGelu")
}

var justOne, oneHalf = []float32{1}, []float32{0.5}

// elementwise makes the rule of a function whose slope is taken from its first input, or else its output.
func (s ruleSpec) elementwise(reads reading, of slope) *Rule {
	return s.rule(reads, func(r reverse) error {
		if reads == readsOutput {
			r.timesSlope(r.floats(r.y), of)
		} else {
			r.timesSlope(r.floats(r.x), of)
		}
		return nil
	})
}

func (r reverse) timesSlope(values []float32, of slope) {
	r.fillTimesSlope(r.resultInPlace(), values, of)
}

func (r reverse) fillTimesSlope(dst, values []float32, of slope) {
	g, work := r.g.Floats(), r.floatScratch(2*slopeChunk)
	for at := 0; at < len(dst); at += slopeChunk {
		n := min(slopeChunk, len(dst)-at)
		of(work[:n], values[at:][:n], work[slopeChunk:][:n])
		kernels.Mul(dst[at:][:n], g[at:][:n], work[:n])
		dropNonFinite(dst[at:][:n])
	}
}

func clipRule(s ruleSpec) *Rule {
	fixed := [2]float32{s.Float("min", -infinity), s.Float("max", infinity)}
	return s.rule(readsOutput|readsSettings, func(r reverse) error {
		bounds := fixed
		for i := range bounds {
			if bound := r.Input(1 + i); bound != nil {
				bounds[i] = r.floats(bound)[0]
			}
		}
		r.timesSlope(r.floats(r.y), slopeBetween(bounds[0], bounds[1], 1))
		return nil
	})
}

func slopeOf(derivative func(x float64) float64) slope {
	return func(dst, values, _ []float32) {
		for i, x := range values {
			dst[i] = float32(derivative(float64(x)))
		}
	}
}

func slopeBetween(lo, hi, inside float32) slope {
	return func(dst, values, _ []float32) {
		kernels.Between(dst, values, lo, hi)
		if inside != 1 {
			kernels.Affine(dst, dst, inside, 0)
		}
	}
}

func leakySlope(alpha float32) slope {
	return func(dst, x, _ []float32) {
		kernels.Between(dst, x, 0, infinity)
		kernels.Affine(dst, dst, 1-alpha, alpha)
	}
}

func exponentialSlope(alpha, gamma, width float32) slope {
	return slopeOf(func(x float64) float64 {
		if x > 0 {
			return float64(gamma)
		}
		return float64(gamma*alpha/width) * math.Exp(x/float64(width))
	})
}

func sigmoidSlope(dst, y, _ []float32) {
	kernels.Sub(dst, justOne, y)
	kernels.Mul(dst, dst, y)
}

func hardSwishSlope(dst, x, gate []float32) {
	kernels.Between(dst, x, -3, 3)
	kernels.Mul(dst, dst, x)
	kernels.Affine(dst, dst, 1./6, 0)
	kernels.HardSigmoid(gate, x, 1./6, 0.5)
	kernels.Add(dst, dst, gate)
}

// gatedSlope is the slope of x * sigmoid(u). It starts with x times the slope of u in dst, and u in gate.
func gatedSlope(dst, gate []float32) {
	kernels.Sigmoid(gate, gate)
	kernels.Mul(dst, dst, gate)
	// sigmoid + dst*(1 - sigmoid) is 1 + (dst - 1)*(1 - sigmoid), which needs no third buffer.
	kernels.Affine(gate, gate, -1, 1)
	kernels.Sub(dst, dst, justOne)
	kernels.Mul(dst, dst, gate)
	kernels.Add(dst, dst, justOne)
}

func swishSlope(alpha float32) slope {
	return func(dst, x, gate []float32) {
		kernels.Affine(gate, x, alpha, 0)
		copy(dst, gate)
		gatedSlope(dst, gate)
	}
}

// mishSlope writes tanh(softplus(x)) as 1 - 2/(1 + (1 + e^x)^2).
func mishSlope(dst, x, gate []float32) {
	// Beyond this the gate is 1 in float32, and the square must not overflow.
	const saturated = 20
	kernels.Clamp(gate, x, -infinity, saturated)
	kernels.Exp(gate, gate)
	for i, e := range gate {
		inverse := 1 / (1 + (1+e)*(1+e))
		dst[i] = 1 - 2*inverse + 4*x[i]*(e*inverse)*((1+e)*inverse)
	}
}

// bell sets dst to height * exp(-rate * x^2).
func bell(dst, x []float32, rate, height float32) {
	// The tail is cut where its products with a gradient would be denormal, and slow.
	const negligible = -40
	kernels.Mul(dst, x, x)
	kernels.Affine(dst, dst, -rate, 0)
	kernels.Clamp(dst, dst, negligible, 0)
	kernels.Exp(dst, dst)
	kernels.Affine(dst, dst, height, 0)
}

// biasedGeluRule serves both terms of the sum, of which the second may be left out.
func biasedGeluRule(approximation string) ruleBuilder {
	return func(s ruleSpec) *Rule {
		of := geluSlope(approximation)
		if s.Node.Input(1) == nil {
			return s.elementwise(readsFirst, of)
		}
		return s.rule(readsInputs, func(r reverse) error {
			sum := r.floatScratch(r.g.Len())
			r.combine(kernels.Add, sum, r.floats(r.In[0]), r.In[1])
			r.unbroadcast(func(dst []float32) { r.fillTimesSlope(dst, sum, of) })
			return nil
		})
	}
}

func geluSlope(approximation string) slope {
	if approximation == "tanh" {
		const linear = 2 * math.Sqrt2 / math.SqrtPi
		const cubic = 0.044715 * linear
		return func(dst, x, gate []float32) {
			kernels.Mul(dst, x, x)
			kernels.Affine(gate, dst, cubic, linear)
			kernels.Mul(gate, gate, x)
			kernels.Affine(dst, dst, 3*cubic, linear)
			kernels.Mul(dst, dst, x)
			gatedSlope(dst, gate)
		}
	}
	return func(dst, x, below []float32) {
		bell(dst, x, 0.5, 1/(math.Sqrt2*math.SqrtPi))
		kernels.Mul(dst, dst, x)
		kernels.Affine(below, x, 1/math.Sqrt2, 0)
		kernels.Erf(below, below)
		kernels.Affine(below, below, 0.5, 0.5)
		kernels.Add(dst, dst, below)
	}
}
