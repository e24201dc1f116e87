package ops

import (
	"math"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	registerRule(layerNormRule, "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
	registerRule(skipNormRule(true, 4), ir.MicrosoftDomain+".SkipLayerNormalization")
	registerRule(skipNormRule(false, 3), ir.MicrosoftDomain+".SkipSimplifiedLayerNormalization")
	registerRule(groupNormRule, "InstanceNormalization", "GroupNormalization")
	registerRule(batchNormRule, "BatchNormalization")
	registerRule(lpNormRule, "LpNormalization")
}

// standardising is a normalisation of rows of a given size, followed by a scale and a bias.
type standardising struct {
	size    int
	epsilon float32
	centred bool
	// The shapes under which x, the scale and the bias broadcast to g.
	shapes [3][]int
	gShape []int
}

func (n standardising) row(dst, x []float32) (factor float32) {
	if !n.centred {
		return kernels.RMSNorm(dst, x, nil, nil, n.epsilon)
	}
	_, factor = kernels.LayerNorm(dst, x, nil, nil, n.epsilon)
	return factor
}

func (n standardising) gradient(r reverse, input int) {
	g := r.g.Floats()
	if input >= 2 || len(g) == 0 {
		r.sumInto(r.result(), n.shapes[min(input, 2)], g, n.gShape)
		return
	}
	x := r.floats(r.In[0])
	if input == 1 {
		standard, products := r.floatScratch(len(x)), r.floatScratch(len(g))
		for at := 0; at < len(x); at += n.size {
			n.row(standard[at:][:n.size], x[at:][:n.size])
		}
		binaryBroadcast(r.Call, kernels.Mul, products, n.gShape, g, n.gShape, standard, n.shapes[0])
		r.sumInto(r.result(), n.shapes[1], products, n.gShape)
		return
	}
	r.unbroadcast(func(dst []float32) {
		binaryBroadcast(r.Call, kernels.Mul, dst, n.gShape, g, n.gShape, r.floats(r.In[1]), n.shapes[1])
	})
	n.takeBack(r, r.Out[0].Floats(), x)
}

// takeBack turns the gradient of the standardised rows of x into that of x, in place.
func (n standardising) takeBack(r reverse, dst, x []float32) {
	standard := r.floatScratch(n.size)
	for at := 0; at < len(x); at += n.size {
		row := dst[at:][:n.size]
		factor := n.row(standard, x[at:][:n.size])
		var mean float32
		if n.centred {
			mean = kernels.Mean(row)
		}
		kernels.Affine(standard, standard, kernels.Dot(row, standard)/float32(n.size), mean)
		kernels.Sub(row, row, standard)
		kernels.Affine(row, row, factor, 0)
	}
	dropNonFinite(dst)
}

func layerNormRule(s ruleSpec) *Rule {
	if anyIsRead(s.Node.Outputs()[1:]) {
		return nil
	}
	given, epsilon := s.Int("axis", -1), s.Float("epsilon", 1e-5)
	return s.rule(readsInputs, func(r reverse) error {
		x := r.In[0]
		axis, err := normAxis(given, x.Rank())
		if err != nil {
			return err
		}
		standardising{size: tensor.Count(x.Shape[axis:]), epsilon: epsilon, centred: s.Node.Is("LayerNormalization"),
			shapes: [3][]int{x.Shape, r.In[1].Shape, r.x.Shape}, gShape: r.g.Shape}.gradient(r, s.input)
		return nil
	})
}

// skipNormRule serves the terms of the sum, of which the last is input bias. The sum is output 3 too.
func skipNormRule(centred bool, bias int) ruleBuilder {
	return func(s ruleSpec) *Rule {
		if s.input > 1 && s.input != bias {
			return nil
		}
		add, epsilon := s.part("Add"), s.Float("epsilon", 1e-12)
		return s.rule(readsInputs, func(r reverse) error {
			p := steps{call: r.Call}
			sum := p.do(add, r.widened(r.In[0]), r.widened(r.In[1]))
			if b := r.Input(bias); b != nil {
				sum = p.do(add, sum, r.widened(b))
			}
			if p.err != nil {
				return p.err
			}
			total := r.floatScratch(sum.Len())
			clear(total)
			if r.g != nil && sum.Len() > 0 {
				r.combine(kernels.Mul, total, r.g.Floats(), r.In[2])
				standardising{size: sum.Shape[sum.Rank()-1], epsilon: epsilon, centred: centred}.takeBack(r, total, sum.Floats())
			}
			if len(r.gradients) > 3 && r.gradients[3] != nil {
				kernels.Add(total, total, r.gradients[3].Floats())
			}
			r.sumInto(r.result(), r.x.Shape, total, sum.Shape)
			return nil
		})
	}
}

func groupNormRule(s ruleSpec) *Rule {
	groups, epsilon := s.Int("num_groups", 0), s.Float("epsilon", 1e-5)
	return s.rule(readsInputs, func(r reverse) error {
		x, params := r.In[0], r.In[1].Len()
		sample := tensor.Count(x.Shape[1:])
		shape, each := []int{x.Shape[0], params, sample / params}, []int{params, 1}
		n := standardising{size: shape[2], epsilon: epsilon, centred: true, shapes: [3][]int{shape, each, each}, gShape: shape}
		if groups > 0 {
			n.size = sample / groups
		}
		n.gradient(r, s.input)
		return nil
	})
}

// batchNormRule has no rule for the running statistics.
func batchNormRule(s ruleSpec) *Rule {
	if s.input > 2 {
		return nil
	}
	epsilon, reads := s.Float("epsilon", 1e-5), readsSettings
	if s.input == 1 {
		reads = readsInputs
	}
	return s.rule(reads, func(r reverse) error {
		g, channels := r.g.Floats(), r.In[1].Len()
		if len(g) == 0 {
			r.clearedResult()
			return nil
		}
		shape, each := []int{r.g.Shape[0], channels, len(g) / r.g.Shape[0] / channels}, []int{channels, 1}
		factors := r.floatScratch(channels)
		for i, variance := range r.floats(r.In[4]) {
			factors[i] = float32(1 / math.Sqrt(float64(variance+epsilon)))
		}
		switch s.input {
		case 0:
			kernels.Mul(factors, factors, r.floats(r.In[1]))
			binaryBroadcast(r.Call, kernels.Mul, r.resultInPlace(), shape, g, shape, factors, each)
		case 1:
			products, dst := r.floatScratch(len(g)), r.result()
			binaryBroadcast(r.Call, kernels.Sub, products, shape, r.floats(r.In[0]), shape, r.floats(r.In[3]), each)
			kernels.Mul(products, products, g)
			r.sumInto(dst, each, products, shape)
			kernels.Mul(dst, dst, factors)
		default:
			r.sumInto(r.result(), each, g, shape)
		}
		return nil
	})
}

// lpNormRule is (g - y*sum(g*y)) / norm, for the Euclidean norm alone.
func lpNormRule(s ruleSpec) *Rule {
	if s.Int("p", 2) != 2 {
		return nil
	}
	axes := ir.Ints("axes", s.Int("axis", -1))
	norm, sum := s.partAt(11, "ReduceL2", axes), s.partAt(11, "ReduceSum", axes)
	mul, sub, div := s.part("Mul"), s.part("Sub"), s.part("Div")
	return s.rule(readsFirst|readsOutput, func(r reverse) error {
		p, y := steps{call: r.Call}, r.widened(r.y)
		along := p.do(mul, y, p.do(sum, p.do(mul, r.g, y)))
		if dst := p.into(0, div, p.do(sub, r.g, along), p.do(norm, r.widened(r.x))); dst != nil {
			dropNonFinite(dst.Floats())
		}
		return p.err
	})
}
