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
		transpose: byStrips(transposeStripAVX2),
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
		transpose: byStrips(transposeStripAVX2),
	}
}
