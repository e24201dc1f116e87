package ops

import (
	"errors"
	"math"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	for _, e := range []struct {
		op    string
		since int
		read  func(s *Spec) unaryOp
	}{
		{"Relu", 1, reluOp}, {"LeakyRelu", 1, leakyReluOp}, {"ThresholdedRelu", 10, thresholdedReluOp},
		{"Elu", 1, eluOp}, {"Selu", 6, seluOp}, {"Celu", 12, celuOp},
		{"Sigmoid", 1, sigmoidOp}, {"HardSigmoid", 1, hardSigmoidOp}, {"Swish", 24, swishOp}, {"HardSwish", 14, hardSwishOp},
		{"Gelu", 20, geluOp}, {"Softplus", 1, softplusOp}, {"Softsign", 1, softsignOp}, {"Mish", 18, mishOp},
		{"Shrink", 9, shrinkOp},
	} {
		register(e.op, e.since, func(s *Spec) (Kernel, error) { return e.read(s).run, nil })
	}
	register("Clip", 1, buildClipByAttributes)
	register("Clip", 11, plainKernel(runClip))
	registerIn(FusedDomain, "Affine", 1, buildFusedAffine)
}

func buildFusedAffine(s *Spec) (Kernel, error) {
	scale, shift := s.Float("scale", 1), s.Float("shift", 0)
	return unaryOp{vector: func(dst, src []float32) { kernels.Affine(dst, src, scale, shift) }}.run, nil
}

func reluOp(*Spec) unaryOp {
	return unaryOp{
		vector: func(dst, src []float32) { kernels.Clamp(dst, src, 0, float32(math.Inf(1))) },
		float:  func(x float64) float64 { return max(x, 0) },
		signed: func(x int64) int64 { return max(x, 0) },
	}
}

func leakyReluOp(s *Spec) unaryOp {
	alpha := []float32{s.Float("alpha", 0.01)}
	return unaryOp{
		vector: func(dst, src []float32) { kernels.PRelu(dst, src, alpha) },
		float:  func(x float64) float64 { return leak(x, float64(alpha[0])) },
	}
}

func thresholdedReluOp(s *Spec) unaryOp {
	alpha := float64(s.Float("alpha", 1))
	return unaryOp{float: func(x float64) float64 {
		if x > alpha {
			return x
		}
		return 0
	}}
}

// exponentialUnit is gamma*x for positive x, and otherwise gamma*alpha*(exp(x/width) - 1).
func exponentialUnit(alpha, gamma, width float32) unaryOp {
	return unaryOp{float: func(x float64) float64 {
		if x <= 0 {
			x = float64(alpha) * math.Expm1(x/float64(width))
		}
		return float64(gamma) * x
	}}
}

func eluOp(s *Spec) unaryOp { return exponentialUnit(s.Float("alpha", 1), 1, 1) }

const seluAlpha, seluGamma = 1.67326319217681884765625, 1.05070102214813232421875

func seluOp(s *Spec) unaryOp {
	return exponentialUnit(s.Float("alpha", seluAlpha), s.Float("gamma", seluGamma), 1)
}

func celuOp(s *Spec) unaryOp {
	alpha := s.Float("alpha", 1)
	return exponentialUnit(alpha, 1, alpha)
}

func sigmoid64(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func sigmoidOp(*Spec) unaryOp { return unaryOp{vector: kernels.Sigmoid, float: sigmoid64} }

func swishOp(s *Spec) unaryOp {
	alpha := s.Float("alpha", 1)
	return unaryOp{
		vector: func(dst, src []float32) { kernels.Swish(dst, src, alpha) },
		float:  func(x float64) float64 { return x * sigmoid64(float64(alpha)*x) },
	}
}

func hardSigmoidOp(s *Spec) unaryOp {
	alpha, beta := s.Float("alpha", 0.2), s.Float("beta", 0.5)
	return unaryOp{
		vector: func(dst, src []float32) { kernels.HardSigmoid(dst, src, alpha, beta) },
		float:  func(x float64) float64 { return min(max(float64(alpha)*x+float64(beta), 0), 1) },
	}
}

func hardSwishOp(*Spec) unaryOp {
	return unaryOp{vector: kernels.HardSwish, float: func(x float64) float64 { return x * min(max(x/6+0.5, 0), 1) }}
}

var (
	unaryGelu     = unaryOp{vector: kernels.Gelu, float: func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) }}
	unaryGeluTanh = unaryOp{vector: kernels.GeluTanh, float: func(x float64) float64 {
		return x / 2 * (1 + math.Tanh(math.Sqrt2/math.SqrtPi*(x+0.044715*x*x*x)))
	}}
)

func geluOp(s *Spec) unaryOp {
	if s.Choice("approximate", "none", "tanh") == "tanh" {
		return unaryGeluTanh
	}
	return unaryGelu
}

// softplus64 is log(1 + exp(x)), arranged not to overflow.
func softplus64(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

func softplusOp(*Spec) unaryOp { return unaryOp{float: softplus64} }

func mishOp(*Spec) unaryOp {
	return unaryOp{float: func(x float64) float64 { return x * math.Tanh(softplus64(x)) }}
}

func softsignOp(*Spec) unaryOp {
	return unaryOp{float: func(x float64) float64 { return x / (1 + math.Abs(x)) }}
}

func shrinkOp(s *Spec) unaryOp {
	bias, lambda := float64(s.Float("bias", 0)), float64(s.Float("lambd", 0.5))
	shrink := func(x float64) float64 {
		switch {
		case x < -lambda:
			return x + bias
		case x > lambda:
			return x - bias
		}
		return 0
	}
	return unaryOp{
		float:    shrink,
		signed:   func(x int64) int64 { return int64(shrink(float64(x))) },
		unsigned: func(x uint64) uint64 { return uint64(int64(shrink(float64(x)))) },
	}
}

func buildClipByAttributes(s *Spec) (Kernel, error) {
	if len(s.Node.Inputs()) > 1 {
		return nil, errors.New("the bounds must be attributes before opset 11")
	}
	lo, hi := s.Float("min", -math.MaxFloat32), s.Float("max", math.MaxFloat32)
	return unaryOp{
		vector: func(dst, src []float32) { kernels.Clamp(dst, src, lo, hi) },
		float:  func(x float64) float64 { return min(max(x, float64(lo)), float64(hi)) },
	}.run, nil
}

func runClip(c *Call) error {
	switch t := c.In[0].Type; {
	case fitsFloat32(t):
		return clipWithin(c, float32(math.Inf(-1)), float32(math.Inf(1)), kernels.Clamp)
	case t.IsFloat():
		return clipWithin(c, math.Inf(-1), math.Inf(1), clampEach)
	case t.IsSigned():
		return clipWithin[int64](c, math.MinInt64, math.MaxInt64, clampEach)
	}
	return clipWithin[uint64](c, 0, math.MaxUint64, clampEach)
}

// clipWithin takes lo and hi for the bounds that the node leaves out.
func clipWithin[T tensor.Number](c *Call, lo, hi T, clamp func(dst, src []T, lo, hi T)) (err error) {
	bounds := [2]T{lo, hi}
	for i := range bounds {
		if bound := c.Input(1 + i); bound != nil {
			if bounds[i], err = scalarAs[T](c, bound); err != nil {
				return err
			}
		}
	}
	unaryVector(c, c.In[0].Type, func(dst, src []T) { clamp(dst, src, bounds[0], bounds[1]) })
	return nil
}

func clampEach[T tensor.Number](dst, src []T, lo, hi T) {
	for i, x := range src {
		dst[i] = min(max(x, lo), hi)
	}
}
