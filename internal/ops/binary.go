package ops

import (
	"errors"
	"math"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// binaryOp is an elementwise function of two broadcast operands. Apart from the vector routine it works in
// the widest type of its operands' kind, which gives the same result as their own type would.
// A kind whose function is nil is refused.
type binaryOp struct {
	vector   binaryRun[float32]
	float    binaryRun[float64]
	signed   binaryRun[int64]
	unsigned binaryRun[uint64]
	// test makes the result bool.
	test bool
}

// binaryRun fills dst from operands that are each as long as dst or else one element long.
type binaryRun[T any] func(dst, a, b []T)

type wideInteger interface{ int64 | uint64 }

func pairwise[T any](f func(a, b T) T) binaryRun[T] {
	return func(dst, a, b []T) {
		for i := range dst {
			dst[i] = f(a[min(i, len(a)-1)], b[min(i, len(b)-1)])
		}
	}
}

func numberOp(vector binaryRun[float32], f func(a, b float64) float64, s func(a, b int64) int64, u func(a, b uint64) uint64) binaryOp {
	return binaryOp{vector: vector, float: pairwise(f), signed: pairwise(s), unsigned: pairwise(u)}
}

func integerOp(s func(a, b int64) int64, u func(a, b uint64) uint64) binaryOp {
	return binaryOp{signed: pairwise(s), unsigned: pairwise(u)}
}

func comparisonOp(f func(a, b float64) bool, s func(a, b int64) bool, u func(a, b uint64) bool) binaryOp {
	return binaryOp{float: pairwiseTest(f), signed: pairwiseTest(s), unsigned: pairwiseTest(u), test: true}
}

func pairwiseTest[T tensor.Number](holds func(a, b T) bool) binaryRun[T] {
	return pairwise(func(a, b T) T { return oneIf[T](holds(a, b)) })
}

func oneIf[T tensor.Number](holds bool) T {
	if holds {
		return 1
	}
	return 0
}

var (
	binaryAdd = numberOp(kernels.Add, plus, plus, plus)
	binaryMul = numberOp(kernels.Mul, times, times, times)
)

func init() {
	and, or, xor := integerOp(bitAnd, bitAnd), integerOp(bitOr, bitOr), integerOp(bitXor, bitXor)
	for _, e := range []struct {
		op    string
		since int
		binaryOp
	}{
		{"Add", 1, binaryAdd},
		{"Sub", 1, numberOp(kernels.Sub, minus, minus, minus)},
		{"Mul", 1, binaryMul},
		{"Div", 1, numberOp(kernels.Div, func(a, b float64) float64 { return a / b }, quotient, quotient)},
		{"PRelu", 7, numberOp(kernels.PRelu, leak, leak, leak)},
		{"Equal", 1, comparisonOp(isEqual, isEqual, isEqual)},
		{"Less", 1, comparisonOp(isLess, isLess, isLess)},
		{"Greater", 1, comparisonOp(isGreater, isGreater, isGreater)},
		{"LessOrEqual", 12, comparisonOp(isAtMost, isAtMost, isAtMost)},
		{"GreaterOrEqual", 12, comparisonOp(isAtLeast, isAtLeast, isAtLeast)},
		{"And", 1, and}, {"Or", 1, or}, {"Xor", 1, xor},
		{"BitwiseAnd", 18, and}, {"BitwiseOr", 18, or}, {"BitwiseXor", 18, xor},
	} {
		register(e.op, e.since, plainKernel(e.ofTwo))
	}
	register("Sum", 1, plainKernel(binaryAdd.ofMany))
	register("Max", 1, plainKernel(numberOp(nil, larger, larger, larger).ofMany))
	register("Min", 1, plainKernel(numberOp(nil, smaller, smaller, smaller).ofMany))
	register("Mean", 1, plainKernel(meanOfMany))
	register("Mod", 10, buildMod)
	register("BitShift", 11, buildBitShift)
	register("Pow", 1, plainKernel(runPow))
	register("Where", 9, plainKernel(runWhere))
}

func plus[T tensor.Number](a, b T) T         { return a + b }
func minus[T tensor.Number](a, b T) T        { return a - b }
func times[T tensor.Number](a, b T) T        { return a * b }
func larger[T tensor.Number](a, b T) T       { return max(a, b) }
func smaller[T tensor.Number](a, b T) T      { return min(a, b) }
func isEqual[T tensor.Number](a, b T) bool   { return a == b }
func isLess[T tensor.Number](a, b T) bool    { return a < b }
func isGreater[T tensor.Number](a, b T) bool { return a > b }
func isAtMost[T tensor.Number](a, b T) bool  { return a <= b }
func isAtLeast[T tensor.Number](a, b T) bool { return a >= b }
func bitAnd[T wideInteger](a, b T) T         { return a & b }
func bitOr[T wideInteger](a, b T) T          { return a | b }
func bitXor[T wideInteger](a, b T) T         { return a ^ b }
func quotient[T wideInteger](a, b T) T       { return a / divisor(b) }
func truncatedMod[T wideInteger](a, b T) T   { return a % divisor(b) }

func divisor[T wideInteger](b T) T {
	if b == 0 {
		panic(errors.New("integer division by zero"))
	}
	return b
}

// flooredMod has the sign of the divisor.
func flooredMod(a, b int64) int64 {
	r := truncatedMod(a, b)
	if r != 0 && (r < 0) != (b < 0) {
		r += b
	}
	return r
}

func leak[T tensor.Number](x, slope T) T {
	if x < 0 {
		return x * slope
	}
	return x
}

func buildMod(s *Spec) (Kernel, error) {
	if s.Bool("fmod", false) {
		return numberOp(nil, math.Mod, truncatedMod, truncatedMod).ofTwo, nil
	}
	return integerOp(flooredMod, truncatedMod).ofTwo, nil
}

func buildBitShift(s *Spec) (Kernel, error) {
	s.Require("direction")
	shift := func(a, b uint64) uint64 { return a >> b }
	if s.Choice("direction", "LEFT", "RIGHT") == "LEFT" {
		shift = func(a, b uint64) uint64 { return a << b }
	}
	return binaryOp{unsigned: pairwise(shift)}.ofTwo, nil
}

func (op binaryOp) ofTwo(c *Call) error {
	if len(c.In) != 2 {
		return errors.New("needs two inputs")
	}
	return op.ofMany(c)
}

// ofMany applies op to any number of inputs of one type, from the left.
func (op binaryOp) ofMany(c *Call) error {
	t := c.In[0].Type
	for _, in := range c.In {
		if in.Type != t {
			return errors.New("the inputs differ in type")
		}
	}
	if len(c.In) == 1 {
		return runIdentity(c)
	}
	return op.compute(c, t)
}

// compute applies op with the function that suits the type t, whatever types the inputs have.
func (op binaryOp) compute(c *Call, t tensor.DType) error {
	result := c.In[0].Type
	if op.test {
		result = tensor.Bool
	}
	switch {
	case fitsFloat32(t) && op.vector != nil:
		return binaryFold(c, result, op.vector)
	case t.IsFloat() && op.float != nil:
		return binaryFold(c, result, op.float)
	case t.IsSigned() && op.signed != nil:
		return binaryFold(c, result, op.signed)
	case isUnsignedOrBool(t) && op.unsigned != nil:
		return binaryFold(c, result, op.unsigned)
	}
	return unsupportedType(t)
}

func fitsFloat32(t tensor.DType) bool { return t.IsFloat() && t != tensor.Float64 }

func isUnsignedOrBool(t tensor.DType) bool { return t == tensor.Bool || t.IsInteger() && !t.IsSigned() }

func binaryFold[T tensor.Number](c *Call, result tensor.DType, run binaryRun[T]) error {
	shape, err := c.broadcastInputs()
	if err != nil {
		return err
	}
	out := c.outputInPlace(2, result, shape)
	dst := resultAs[T](c, out)
	left, leftShape := valuesAs[T](c, c.In[0]), c.In[0].Shape
	for _, right := range c.In[1:] {
		binaryBroadcast(c, run, dst, shape, left, leftShape, valuesAs[T](c, right), right.Shape)
		left, leftShape = dst, shape
	}
	storeResult(out, dst)
	return nil
}

// broadcastInputs returns the shape to which all inputs stretch.
func (c *Call) broadcastInputs() (shape []int, err error) {
	shape = c.In[0].Shape
	for _, in := range c.In[1:] {
		if shape, err = c.broadcast(shape, in.Shape); err != nil {
			return nil, err
		}
	}
	return shape, nil
}

// binaryBroadcast fills dst from two operands that stretch to its shape. Either may be dst itself.
func binaryBroadcast[T any](c *Call, run binaryRun[T], dst []T, shape []int, a []T, aShape []int, b []T, bShape []int) {
	r := c.runs(shape, c.broadcastStrides(aShape, len(shape)), c.broadcastStrides(bShape, len(shape)))
	aLen, bLen := max(r.n*r.step[0], 1), max(r.n*r.step[1], 1)
	for ; r.more(); r.next() {
		run(dst[r.pos:][:r.n], a[r.at[0]:][:aLen], b[r.at[1]:][:bLen])
	}
}

func meanOfMany(c *Call) error {
	if t := c.In[0].Type; !t.IsFloat() {
		return unsupportedType(t)
	}
	if err := binaryAdd.ofMany(c); err != nil || len(c.In) == 1 {
		return err
	}
	sums := valuesAs[float64](c, c.Out[0])
	for i := range sums {
		sums[i] /= float64(len(c.In))
	}
	storeResult(c.Out[0], sums)
	return nil
}

var binaryPow = binaryOp{vector: powFloat32, float: pairwise(math.Pow), signed: pairwise(powInteger)}

// runPow works in floats if either the base or the exponent is one.
func runPow(c *Call) error {
	if len(c.In) != 2 {
		return errors.New("needs two inputs")
	}
	t := c.In[0].Type
	if !t.IsFloat() && c.In[1].Type.IsFloat() {
		t = tensor.Float64
	}
	return binaryPow.compute(c, t)
}

var powSlowly = pairwise(func(a, b float32) float32 { return float32(math.Pow(float64(a), float64(b))) })

func powFloat32(dst, base, exponent []float32) {
	switch simple := len(exponent) == 1 && len(base) == len(dst); {
	case simple && exponent[0] == 2:
		kernels.Mul(dst, base, base)
	case simple && exponent[0] == 3:
		for i, x := range base {
			dst[i] = x * x * x
		}
	default:
		powSlowly(dst, base, exponent)
	}
}

func powInteger(base, exponent int64) int64 {
	if exponent < 0 {
		return int64(math.Pow(float64(base), float64(exponent)))
	}
	result := int64(1)
	for ; exponent > 0; exponent, base = exponent>>1, base*base {
		if exponent&1 != 0 {
			result *= base
		}
	}
	return result
}

func runWhere(c *Call) error {
	cond, x, y := c.In[0], c.In[1], c.In[2]
	if cond.Type != tensor.Bool || x.Type != y.Type {
		return errors.New("needs a bool and two inputs of one type")
	}
	shape, err := c.broadcastInputs()
	if err != nil {
		return err
	}
	out, rank := c.Output(0, x.Type, shape...), len(shape)
	r := c.runs(shape, c.broadcastStrides(cond.Shape, rank), c.broadcastStrides(x.Shape, rank), c.broadcastStrides(y.Shape, rank))
	switch x.Type.Size() {
	case 1:
		whereRuns[uint8](out, cond.Bytes, x, y, &r)
	case 2:
		whereRuns[uint16](out, cond.Bytes, x, y, &r)
	case 4:
		whereRuns[uint32](out, cond.Bytes, x, y, &r)
	case 8:
		whereRuns[uint64](out, cond.Bytes, x, y, &r)
	default:
		return unsupportedType(x.Type)
	}
	return nil
}

func whereRuns[T tensor.Number](out *tensor.Tensor, cond []byte, x, y *tensor.Tensor, r *runs) {
	all, xs, ys := tensor.Data[T](out), tensor.Data[T](x), tensor.Data[T](y)
	for ; r.more(); r.next() {
		dst, atCond, atX, atY := all[r.pos:][:r.n], r.at[0], r.at[1], r.at[2]
		for i := range dst {
			v, other := xs[atX], ys[atY]
			if cond[atCond] == 0 {
				v = other
			}
			dst[i], atCond, atX, atY = v, atCond+r.step[0], atX+r.step[1], atY+r.step[2]
		}
	}
}
