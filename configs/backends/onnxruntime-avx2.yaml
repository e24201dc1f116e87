format: 2
name: onnxruntime-avx2
description: ONNX Runtime with every weight within 64, so that no order of adding saturates without VNNI
extends: onnxruntime

types:
  - {name: u8s8, weight: &within-64 {min: -64, max: 64, pair_sum: 0}}
  - {name: dynamic, weight: *within-64}

costs: {use: avx2}
