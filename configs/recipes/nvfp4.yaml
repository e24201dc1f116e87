format: 2
description: 4-bit floats in blocks of 16 with E4M3 scales; more accurate with data
default:
  mode: weight-only
  weights: {type: float4e2m1, scales: float8e4m3fn}
