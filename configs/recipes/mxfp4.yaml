format: 2
description: 4-bit floats in blocks of 32 with powers of two for scales; more accurate with data
default:
  mode: weight-only
  weights: {type: float4e2m1, scales: float8e8m0}
