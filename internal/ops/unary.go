package ops

import (
	"math"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// unaryOp is an elementwise function. Like binaryOp, it has a form for each kind of type that it accepts.
type unaryOp struct {
	vector   func(dst, src []float32)
	float    func(float64) float64
	signed   func(int64) int64
	unsigned func(uint64) uint64
	// test makes the result bool.
	test bool
}

func init() {
	for _, e := range []struct {
		op    string
		since int
		unaryOp
	}{
		{"Abs", 1, unaryOp{float: math.Abs, signed: func(x int64) int64 { return max(x, -x) }, unsigned: func(x uint64) uint64 { return x }}},
		{"Neg", 1, unaryOp{vector: negate, float: func(x float64) float64 { return -x }, signed: func(x int64) int64 { return -x }}},
		{"Sign", 9, unaryOp{float: signOf[float64], signed: signOf[int64], unsigned: signOf[uint64]}},
		{"Not", 1, unaryOp{unsigned: func(x uint64) uint64 { return oneIf[uint64](x == 0) }}},
		{"BitwiseNot", 18, unaryOp{signed: func(x int64) int64 { return ^x }, unsigned: func(x uint64) uint64 { return ^x }}},
		{"IsNaN", 9, unaryOp{float: func(x float64) float64 { return oneIf[float64](math.IsNaN(x)) }, test: true}},
		{"Ceil", 1, unaryOp{float: math.Ceil}},
		{"Floor", 1, unaryOp{float: math.Floor}},
		{"Round", 11, unaryOp{float: math.RoundToEven}},
		{"Reciprocal", 1, unaryOp{float: func(x float64) float64 { return 1 / x }}},
		{"Sqrt", 1, unaryOp{vector: kernels.Sqrt, float: math.Sqrt}},
		{"Exp", 1, unaryOp{vector: kernels.Exp, float: math.Exp}},
		{"Log", 1, unaryOp{float: math.Log}},
		{"Erf", 9, unaryOp{vector: kernels.Erf, float: math.Erf, signed: func(x int64) int64 { return int64(math.Erf(float64(x))) }}},
		{"Sin", 7, unaryOp{float: math.Sin}},
		{"Cos", 7, unaryOp{float: math.Cos}},
		{"Tan", 7, unaryOp{float: math.Tan}},
		{"Asin", 7, unaryOp{float: math.Asin}},
		{"Acos", 7, unaryOp{float: math.Acos}},
		{"Atan", 7, unaryOp{float: math.Atan}},
		{"Sinh", 9, unaryOp{float: math.Sinh}},
		{"Cosh", 9, unaryOp{float: math.Cosh}},
		{"Tanh", 1, unaryOp{vector: kernels.Tanh, float: math.Tanh}},
		{"Asinh", 9, unaryOp{float: math.Asinh}},
		{"Acosh", 9, unaryOp{float: math.Acosh}},
		{"Atanh", 9, unaryOp{float: math.Atanh}},
	} {
		register(e.op, e.since, plainKernel(e.run))
	}
	register("IsInf", 10, buildIsInf)
}

var minusOne = []float32{-1}

func negate(dst, src []float32) { kernels.Mul(dst, src, minusOne) }

// signOf leaves zero and NaN as they are.
func signOf[T tensor.Number](x T) T {
	if x > 0 || x < 0 {
		return oneIf[T](x > 0) - oneIf[T](x < 0)
	}
	return x
}

func buildIsInf(s *Spec) (Kernel, error) {
	negative, positive := s.Bool("detect_negative", true), s.Bool("detect_positive", true)
	return unaryOp{test: true, float: func(x float64) float64 {
		return oneIf[float64](negative && math.IsInf(x, -1) || positive && math.IsInf(x, 1))
	}}.run, nil
}

func (op unaryOp) run(c *Call) error {
	x := c.In[0]
	result := x.Type
	if op.test {
		result = tensor.Bool
	}
	switch t := x.Type; {
	case fitsFloat32(t) && op.vector != nil:
		unaryVector(c, result, op.vector)
	case t.IsFloat() && op.float != nil:
		unaryEach(c, result, op.float)
	case t.IsSigned() && op.signed != nil:
		unaryEach(c, result, op.signed)
	case isUnsignedOrBool(t) && op.unsigned != nil:
		unaryEach(c, result, op.unsigned)
	default:
		return unsupportedType(t)
	}
	return nil
}

// unaryVector makes output 0 from input 0 with a routine that may be handed the same slice twice.
func unaryVector[T tensor.Number](c *Call, result tensor.DType, run func(dst, src []T)) {
	x := c.In[0]
	out := c.outputInPlace(1, result, x.Shape)
	dst := resultAs[T](c, out)
	run(dst, valuesAs[T](c, x))
	storeResult(out, dst)
}

func unaryEach[T tensor.Number](c *Call, result tensor.DType, f func(T) T) {
	unaryVector(c, result, func(dst, src []T) {
		for i, x := range src {
			dst[i] = f(x)
		}
	})
}
