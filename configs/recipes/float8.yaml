format: 2
description: E4M3 weights and activations, with ranges from calibration
default:
  activations: {type: float8e4m3fn}
  weights: {type: float8e4m3fn}
  rounding: gptq
# A float's error does not depend on the size of its channel.
steps: {equalize: false, smooth: false}
