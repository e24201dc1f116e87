format: 2
description: E4M3 in blocks of 32 with powers of two for scales; more accurate with data
default:
  mode: weight-only
  weights: {type: float8e4m3fn, scales: float8e8m0}
