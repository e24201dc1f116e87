format: 1
description: Most keys of format 1
extends: int8
default:
  mode: static
  activations: {type: uint8, symmetric: false}
  weights: {bits: 8, granularity: channel}
  observer: minmax
rules:
  - {op: Conv, percentile: 99.999, bias_correction: false}
  - {pattern: "bo*", rounding: gptq, smoothing: 0.5}
  - {name: head, float: true}
io: {inputs: uint8, outputs: uint8}
steps: {fold_affine: true, reform: true, equalize: true, smooth: false, awq: false, fragile: true}
