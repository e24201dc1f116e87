format: 2
name: onnxruntime-vnni
description: ONNX Runtime with the whole weight range, for ARM and for x86 with VNNI only
extends: onnxruntime

types:
  - {name: u8s8, weight: {pair_sum: 0}}
  - {name: dynamic, weight: {pair_sum: 0}}

costs: {use: dot-product}
