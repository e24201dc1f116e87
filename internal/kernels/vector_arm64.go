package kernels

func init() {
	vectorTiers[NEON] = &vectorRoutines{
		add: addNEON, sub: subNEON, mul: mulNEON, div: divNEON, prelu: preluNEON,
		sqrt: sqrtNEON, exp: expNEON, erf: erfNEON, tanh: tanhNEON, sigmoid: sigmoidNEON,
		hardSwish: hardSwishNEON, gelu: geluNEON, geluTanh: geluTanhNEON, swish: swishNEON,
		clamp: clampNEON, affine: affineNEON, hardSigmoid: hardSigmoidNEON, fakeQuantize: fakeQuantizeNEON,
		sum: sumNEON, least: leastNEON, greatest: greatestNEON, dot: dotNEON, between: betweenNEON,
		squaredDistance: squaredDistanceNEON, expSum: expSumNEON, normalize: normalizeNEON,
		quantize: withQuantizeTail(8, quantizeNEON), dequantize: withDequantizeTail(8, dequantizeNEON),
		widenHalves: withTail(widenHalvesNEON, widenHalvesTwin), narrowHalves: withTail(narrowHalvesNEON, narrowHalvesTwin),
		transpose: byStrips(transposeStripNEON),
	}
}
