format: 2
description: 8-bit weights in blocks and float activations, for language models; more accurate with data
default:
  mode: weight-only
  weights: {bits: 8}
