package kernels

import "math"

// The functions in this file work element by element, or on one row. Their dst may be the very slice that a
// source is, but may not overlap it otherwise.

// vectorRoutines is one tier's set of routines. Their callers have checked the lengths.
type vectorRoutines struct {
	add, sub, mul, div, prelu func(dst, a, b []float32)

	sqrt, exp, erf, tanh, sigmoid, hardSwish, gelu, geluTanh func(dst, src []float32)

	clamp, between, affine, hardSigmoid func(dst, src []float32, p, q float32)
	swish                               func(dst, src []float32, alpha float32)

	sum, least, greatest func(src []float32) float32
	dot                  func(a, b []float32) float32
	// squaredDistance sums (x - centre)^2.
	squaredDistance func(src []float32, centre float32) float32
	// expSum writes exp(x - peak), with negligible results flushed to zero, and returns their sum.
	expSum func(dst, src []float32, peak float32) float32
	// normalize writes (x - centre) * factor * gamma + beta.
	normalize func(dst, src, gamma, beta []float32, centre, factor float32)

	quantize     quantizeRoutine
	fakeQuantize func(dst, src []float32, scale, lo, hi float32)
	dequantize   dequantizeRoutine

	widenHalves  func(dst []float32, src []uint16)
	narrowHalves func(dst []uint16, src []float32)

	transpose transposeRoutine
}

type transposeRoutine func(dst []float32, dstStride int, src []float32, srcStride, rows, cols int)

// quantizeRoutine, like fakeQuantize, takes bounds that are relative to the zero point.
type quantizeRoutine func(dst []byte, src []float32, scale, lo, hi float32, zero int32)

// dequantizeRoutine takes the bytes as unsigned, once it has flipped the given bits.
type dequantizeRoutine func(dst []float32, src []byte, scale float32, zero, flip int32)

// vectorTiers starts as Go throughout; an architecture with assembly replaces its own tiers.
var vectorTiers = [...]*vectorRoutines{Go: &vectorTwins, NEON: &vectorTwins, AVX2: &vectorTwins, AVX512: &vectorTwins}

func vectors() *vectorRoutines { return vectorTiers[active] }

// Add sets dst to a + b. Each operand is as long as dst, or else one value that stands for all.
func Add(dst, a, b []float32) { pairs(vectors().add, dst, a, b) }

// Sub is Add for a - b.
func Sub(dst, a, b []float32) { pairs(vectors().sub, dst, a, b) }

// Mul is Add for a * b.
func Mul(dst, a, b []float32) { pairs(vectors().mul, dst, a, b) }

// Div is Add for a / b.
func Div(dst, a, b []float32) { pairs(vectors().div, dst, a, b) }

// PRelu is Add for x where that is positive, and x * slope elsewhere.
func PRelu(dst, x, slope []float32) { pairs(vectors().prelu, dst, x, slope) }

func pairs(routine func(dst, a, b []float32), dst, a, b []float32) {
	n := len(dst)
	if len(a) != n && len(a) != 1 || len(b) != n && len(b) != 1 {
		panic("kernels: operands differ in length")
	}
	if len(a) == n || len(b) == n {
		routine(dst, a, b)
	} else if n > 0 {
		routine(dst[:1], a, b)
		for i := range dst {
			dst[i] = dst[0]
		}
	}
}

// Sqrt sets dst to the square roots of src.
func Sqrt(dst, src []float32) { vectors().sqrt(dst[:len(src)], src) }

// Exp sets dst to e^x. Results too small to be normal floats are zero, since denormals slow down what follows.
func Exp(dst, src []float32) { vectors().exp(dst[:len(src)], src) }

// Erf sets dst to the error function of src.
func Erf(dst, src []float32) { vectors().erf(dst[:len(src)], src) }

// Tanh sets dst to the hyperbolic tangent of src.
func Tanh(dst, src []float32) { vectors().tanh(dst[:len(src)], src) }

// Sigmoid sets dst to 1 / (1 + e^-x).
func Sigmoid(dst, src []float32) { vectors().sigmoid(dst[:len(src)], src) }

// Swish sets dst to x * Sigmoid(alpha * x).
func Swish(dst, src []float32, alpha float32) { vectors().swish(dst[:len(src)], src, alpha) }

// HardSigmoid sets dst to alpha * x + beta, kept within [0, 1].
func HardSigmoid(dst, src []float32, alpha, beta float32) {
	vectors().hardSigmoid(dst[:len(src)], src, alpha, beta)
}

// HardSwish sets dst to x * HardSigmoid(x), with alpha 1/6 and beta 1/2.
func HardSwish(dst, src []float32) { vectors().hardSwish(dst[:len(src)], src) }

// Gelu sets dst to x times the chance that a standard normal value is below x.
func Gelu(dst, src []float32) { vectors().gelu(dst[:len(src)], src) }

// GeluTanh is the usual approximation to Gelu by a hyperbolic tangent.
func GeluTanh(dst, src []float32) { vectors().geluTanh(dst[:len(src)], src) }

// Between sets dst to 1 where lo < x < hi, and to 0 elsewhere.
func Between(dst, src []float32, lo, hi float32) { vectors().between(dst[:len(src)], src, lo, hi) }

// Dot sums the products of a's elements with those of b.
func Dot(a, b []float32) float32 { return vectors().dot(a, b[:len(a)]) }

// Clamp sets dst to src, raised to lo and then lowered to hi. NaN stays NaN.
func Clamp(dst, src []float32, lo, hi float32) { vectors().clamp(dst[:len(src)], src, lo, hi) }

// Affine sets dst to x * scale + shift.
func Affine(dst, src []float32, scale, shift float32) {
	vectors().affine(dst[:len(src)], src, scale, shift)
}

// Sum adds up src.
func Sum(src []float32) float32 {
	// Long rows go by halves, which keeps rounding errors from growing with their length.
	const longest = 1 << 13
	if half := len(src) / 2; len(src) > longest {
		return Sum(src[:half]) + Sum(src[half:])
	}
	return vectors().sum(src)
}

// Mean returns the mean of src.
func Mean(src []float32) float32 { return Sum(src) / float32(len(src)) }

// Least returns the smallest value in src other than NaN, or else +Inf.
func Least(src []float32) float32 { return vectors().least(src) }

// Greatest returns the largest value in src other than NaN, or else -Inf.
func Greatest(src []float32) float32 { return vectors().greatest(src) }

// Softmax sets dst to the softmax of the row src. Results below about 1e-26 of the largest are zero.
func Softmax(dst, src []float32) {
	dst = dst[:len(src)]
	total := vectors().expSum(dst, src, Greatest(src))
	Affine(dst, dst, 1/total, 0)
}

// LogSoftmax sets dst to the logarithm of the softmax of the row src.
func LogSoftmax(dst, src []float32) {
	dst = dst[:len(src)]
	Affine(dst, src, 1, -Greatest(src))
	total := 0.0
	for _, x := range dst {
		total += math.Exp(float64(x))
	}
	Affine(dst, dst, 1, -float32(math.Log(total)))
}

// LayerNorm sets dst to the row src, brought to mean 0 and variance 1, times gamma plus beta; either may be nil.
// It returns the row's mean, and the factor by which it was scaled.
func LayerNorm(dst, src, gamma, beta []float32, epsilon float32) (mean, factor float32) {
	mean = Mean(src)
	return mean, normalizeAbout(dst, src, gamma, beta, mean, epsilon)
}

// RMSNorm is LayerNorm without the centring.
func RMSNorm(dst, src, gamma, beta []float32, epsilon float32) (factor float32) {
	return normalizeAbout(dst, src, gamma, beta, 0, epsilon)
}

func normalizeAbout(dst, src, gamma, beta []float32, centre, epsilon float32) (factor float32) {
	v, n := vectors(), len(src)
	dst = dst[:n]
	factor = float32(1 / math.Sqrt(float64(v.squaredDistance(src, centre)/float32(n)+epsilon)))
	if gamma != nil && beta != nil {
		v.normalize(dst, src, gamma[:n], beta[:n], centre, factor)
		return factor
	}
	if centre != 0 {
		v.affine(dst, src, 1, -centre)
		src = dst
	}
	v.affine(dst, src, factor, 0)
	if gamma != nil {
		Mul(dst, dst, gamma)
	}
	if beta != nil {
		Add(dst, dst, beta)
	}
	return factor
}

// Quantize divides by scale, rounds ties to even, adds zero, saturates to [lo, hi] and stores the low byte.
// NaN gives lo.
func Quantize(dst []byte, src []float32, scale float32, zero, lo, hi int32) {
	vectors().quantize(dst[:len(src)], src, scale, float32(lo-zero), float32(hi-zero), zero)
}

// Dequantize sets dst to (q - zero) * scale, for each signed or unsigned byte q.
func Dequantize(dst []float32, src []byte, signed bool, scale float32, zero int32) {
	var flip int32
	if signed {
		flip = 0x80
	}
	vectors().dequantize(dst[:len(src)], src, scale, zero+flip, flip)
}

// FakeQuantize gives exactly what quantizing and then dequantizing would, for integers of up to 16 bits.
func FakeQuantize(dst, src []float32, scale float32, zero, lo, hi int32) {
	vectors().fakeQuantize(dst[:len(src)], src, scale, float32(lo-zero), float32(hi-zero))
}

// WidenHalves converts the bits of float16 values to float32.
func WidenHalves(dst []float32, src []uint16) { vectors().widenHalves(dst[:len(src)], src) }

// NarrowHalves rounds float32 values to the bits of float16, ties to even.
func NarrowHalves(dst []uint16, src []float32) { vectors().narrowHalves(dst[:len(src)], src) }

// Transpose writes a matrix of rows by cols, whose rows start srcStride apart, as one of cols by rows.
// It moves bits, so it serves any type of this width. The two may not overlap.
func Transpose(dst []float32, dstStride int, src []float32, srcStride, rows, cols int) {
	if rows > 0 && cols > 0 {
		vectors().transpose(dst[:(cols-1)*dstStride+rows], dstStride, src[:(rows-1)*srcStride+cols], srcStride, rows, cols)
	}
}
