format: 2
description: 2-bit weights in blocks and float activations; meant for a budget of bits per weight, which needs data
default:
  mode: weight-only
  weights: {bits: 2}
