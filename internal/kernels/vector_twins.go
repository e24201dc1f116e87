package kernels

import (
	"math"

	"github.com/x448/float16"
)

const (
	// smallestExponent is where e^x stops being a normal float32.
	smallestExponent = -87.3
	// negligibleExponent is where a softmax term is flushed, early enough that products of it stay normal.
	negligibleExponent = -60
)

// vectorTwins is the definition of every vector routine, and what runs where there is no assembly.
var vectorTwins = vectorRoutines{
	add: func(dst, a, b []float32) { mapPairs(dst, a, b, func(x, y float32) float32 { return x + y }) },
	sub: func(dst, a, b []float32) { mapPairs(dst, a, b, func(x, y float32) float32 { return x - y }) },
	mul: func(dst, a, b []float32) { mapPairs(dst, a, b, func(x, y float32) float32 { return x * y }) },
	div: func(dst, a, b []float32) { mapPairs(dst, a, b, func(x, y float32) float32 { return x / y }) },
	prelu: func(dst, a, b []float32) {
		mapPairs(dst, a, b, func(x, slope float32) float32 {
			if x < 0 {
				return x * slope
			}
			return x
		})
	},

	sqrt:    func(dst, src []float32) { mapWide(dst, src, math.Sqrt) },
	exp:     func(dst, src []float32) { mapWide(dst, src, flushedExp) },
	erf:     func(dst, src []float32) { mapWide(dst, src, math.Erf) },
	tanh:    func(dst, src []float32) { mapWide(dst, src, math.Tanh) },
	sigmoid: func(dst, src []float32) { mapWide(dst, src, logistic) },
	swish: func(dst, src []float32, alpha float32) {
		mapWide(dst, src, func(x float64) float64 { return x * logistic(float64(alpha)*x) })
	},
	gelu: func(dst, src []float32) {
		mapWide(dst, src, func(x float64) float64 { return x / 2 * (1 + math.Erf(x/math.Sqrt2)) })
	},
	geluTanh: func(dst, src []float32) {
		mapWide(dst, src, func(x float64) float64 { return x * logistic(2*math.Sqrt2/math.SqrtPi*(x+0.044715*x*x*x)) })
	},
	hardSwish: func(dst, src []float32) {
		mapEach(dst, src, func(x float32) float32 { return x * min(max(x/6+0.5, 0), 1) })
	},
	hardSigmoid: func(dst, src []float32, alpha, beta float32) {
		mapEach(dst, src, func(x float32) float32 { return min(max(alpha*x+beta, 0), 1) })
	},
	clamp: func(dst, src []float32, lo, hi float32) {
		mapEach(dst, src, func(x float32) float32 { return min(max(x, lo), hi) })
	},
	between: func(dst, src []float32, lo, hi float32) {
		mapEach(dst, src, func(x float32) float32 {
			if lo < x && x < hi {
				return 1
			}
			return 0
		})
	},
	affine: func(dst, src []float32, scale, shift float32) {
		mapEach(dst, src, func(x float32) float32 { return x*scale + shift })
	},

	sum: sumTwin, least: leastTwin, greatest: greatestTwin, squaredDistance: squaredDistanceTwin,
	dot: dotTwin, expSum: expSumTwin, normalize: normalizeTwin,
	quantize: quantizeTwin, fakeQuantize: fakeQuantizeTwin, dequantize: dequantizeTwin,
	widenHalves: widenHalvesTwin, narrowHalves: narrowHalvesTwin, transpose: transposeTwin,
}

func dotTwin(a, b []float32) float32 {
	var sum float64
	for i, x := range a {
		sum += float64(x) * float64(b[i])
	}
	return float32(sum)
}

func mapPairs(dst, a, b []float32, f func(x, y float32) float32) {
	for i := range dst {
		dst[i] = f(a[min(i, len(a)-1)], b[min(i, len(b)-1)])
	}
}

func mapEach(dst, src []float32, f func(float32) float32) {
	for i, x := range src {
		dst[i] = f(x)
	}
}

func mapWide(dst, src []float32, f func(float64) float64) {
	for i, x := range src {
		dst[i] = float32(f(float64(x)))
	}
}

func flushedExp(x float64) float64 {
	if x < smallestExponent {
		return 0
	}
	return math.Exp(x)
}

func logistic(x float64) float64 {
	if x < negligibleExponent {
		return 0
	}
	return 1 / (1 + math.Exp(-x))
}

func sumTwin(src []float32) float32 {
	sum := 0.0
	for _, x := range src {
		sum += float64(x)
	}
	return float32(sum)
}

func leastTwin(src []float32) float32 {
	least := float32(math.Inf(1))
	for _, x := range src {
		if x < least {
			least = x
		}
	}
	return least
}

func greatestTwin(src []float32) float32 {
	greatest := float32(math.Inf(-1))
	for _, x := range src {
		if x > greatest {
			greatest = x
		}
	}
	return greatest
}

func squaredDistanceTwin(src []float32, centre float32) float32 {
	sum := 0.0
	for _, x := range src {
		d := float64(x - centre)
		sum += d * d
	}
	return float32(sum)
}

func expSumTwin(dst, src []float32, peak float32) float32 {
	for i, x := range src {
		if dst[i] = 0; !(x-peak < negligibleExponent) {
			dst[i] = float32(math.Exp(float64(x - peak)))
		}
	}
	return sumTwin(dst)
}

func normalizeTwin(dst, src, gamma, beta []float32, centre, factor float32) {
	for i, x := range src {
		dst[i] = (x-centre)*factor*gamma[i] + beta[i]
	}
}

// stepsTwin returns the whole number of steps nearest to x within [lo, hi].
func stepsTwin(x, scale, lo, hi float32) int32 {
	steps := x / scale
	if !(steps > lo) {
		return int32(lo)
	}
	return int32(math.RoundToEven(float64(min(steps, hi))))
}

func quantizeTwin(dst []byte, src []float32, scale, lo, hi float32, zero int32) {
	for i, x := range src {
		dst[i] = byte(stepsTwin(x, scale, lo, hi) + zero)
	}
}

func fakeQuantizeTwin(dst, src []float32, scale, lo, hi float32) {
	for i, x := range src {
		dst[i] = float32(stepsTwin(x, scale, lo, hi)) * scale
	}
}

func dequantizeTwin(dst []float32, src []byte, scale float32, zero, flip int32) {
	for i, q := range src {
		dst[i] = float32((int32(q)^flip)-zero) * scale
	}
}

func widenHalvesTwin(dst []float32, src []uint16) {
	for i, bits := range src {
		dst[i] = float16.Frombits(bits).Float32()
	}
}

func narrowHalvesTwin(dst []uint16, src []float32) {
	for i, x := range src {
		dst[i] = float16.Fromfloat32(x).Bits()
	}
}

// transposeTwin goes by strips of rows, so that the cache lines of both matrices are used whole.
func transposeTwin(dst []float32, dstStride int, src []float32, srcStride, rows, cols int) {
	const strip = 16
	for top := 0; top < rows; top += strip {
		for col := range cols {
			out := dst[col*dstStride+top:][:min(strip, rows-top)]
			for i := range out {
				out[i] = src[(top+i)*srcStride+col]
			}
		}
	}
}
