package kernels

func init() {
	vectorTiers[AVX2] = &vectorRoutines{
		add: addAVX2, sub: subAVX2, mul: mulAVX2, div: divAVX2, prelu: preluAVX2,
		sqrt: sqrtAVX2, exp: expAVX2, erf: erfAVX2, tanh: tanhAVX2, sigmoid: sigmoidAVX2,
		hardSwish: hardSwishAVX2, gelu: geluAVX2, geluTanh: geluTanhAVX2, swish: swishAVX2,
		clamp: clampAVX2, affine: affineAVX2, hardSigmoid: hardSigmoidAVX2, fakeQuantize: fakeQuantizeAVX2,
		sum: sumAVX2, least: leastAVX2, greatest: greatestAVX2, dot: dotAVX2, between: betweenAVX2,
		squaredDistance: squaredDistanceAVX2, expSum: expSumAVX2, normalize: normalizeAVX2,
		quantize: withQuantizeTail(8, quantizeAVX2), dequantize: withDequantizeTail(8, dequantizeAVX2),
		widenHalves: withTail(widenHalvesAVX2, widenHalvesTwin), narrowHalves: withTail(narrowHalvesAVX2, narrowHalvesTwin),
		transpose: transposeAVX2,
	}
	vectorTiers[AVX512] = &vectorRoutines{
		add: addAVX512, sub: subAVX512, mul: mulAVX512, div: divAVX512, prelu: preluAVX512,
		sqrt: sqrtAVX512, exp: expAVX512, erf: erfAVX512, tanh: tanhAVX512, sigmoid: sigmoidAVX512,
		hardSwish: hardSwishAVX512, gelu: geluAVX512, geluTanh: geluTanhAVX512, swish: swishAVX512,
		clamp: clampAVX512, affine: affineAVX512, hardSigmoid: hardSigmoidAVX512, fakeQuantize: fakeQuantizeAVX512,
		sum: sumAVX512, least: leastAVX512, greatest: greatestAVX512, dot: dotAVX512, between: betweenAVX512,
		squaredDistance: squaredDistanceAVX512, expSum: expSumAVX512, normalize: normalizeAVX512,
		quantize: withQuantizeTail(16, quantizeAVX512), dequantize: withDequantizeTail(16, dequantizeAVX512),
		widenHalves: withTail(widenHalvesAVX2, widenHalvesTwin), narrowHalves: withTail(narrowHalvesAVX2, narrowHalvesTwin),
		transpose: transposeAVX2,
	}
}

// withTail completes an AVX2 routine that handles whole vectors only. The two after it do so for any width.
func withTail[To, From any](whole, twin func(dst []To, src []From)) func(dst []To, src []From) {
	return func(dst []To, src []From) {
		n := len(src) &^ 7
		whole(dst, src)
		twin(dst[n:], src[n:])
	}
}

func withQuantizeTail(lanes int, whole quantizeRoutine) quantizeRoutine {
	return func(dst []byte, src []float32, scale, lo, hi float32, zero int32) {
		n := len(src) &^ (lanes - 1)
		whole(dst, src, scale, lo, hi, zero)
		quantizeTwin(dst[n:], src[n:], scale, lo, hi, zero)
	}
}

func withDequantizeTail(lanes int, whole dequantizeRoutine) dequantizeRoutine {
	return func(dst []float32, src []byte, scale float32, zero, flip int32) {
		n := len(src) &^ (lanes - 1)
		whole(dst, src, scale, zero, flip)
		dequantizeTwin(dst[n:], src[n:], scale, zero, flip)
	}
}

// transposeAVX2 goes by tiles that stay in cache. At an edge the last block overlaps the one before it.
func transposeAVX2(dst []float32, dstStride int, src []float32, srcStride, rows, cols int) {
	const block, tile = 8, 32
	if rows < block || cols < block {
		transposeTwin(dst, dstStride, src, srcStride, rows, cols)
		return
	}
	for left := 0; left < cols; {
		left = min(left, cols-block)
		blocks := min(tile, cols-left) / block
		for top := 0; top < rows; top += block {
			top = min(top, rows-block)
			transposeStripAVX2(&dst[left*dstStride+top], dstStride, &src[top*srcStride+left], srcStride, blocks)
		}
		left += blocks * block
	}
}
