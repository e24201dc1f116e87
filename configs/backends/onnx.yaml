format: 2
name: onnx
description: Standard operators alone, in every number format, for the reference evaluator and for runtimes without a backend
formats: [qdq, fakequant]

halves: {types: [float16, bfloat16], quantizers: true}
types:
  - name: s8s8
    activation: {type: int8, symmetric: [true, false]}
    weight: {type: int8, min: -127, max: 127}
    bias: float32
  - {name: e4m3, activation: {type: float8e4m3fn}, weight: {type: float8e4m3fn}}
  - {name: e5m2, activation: {type: float8e5m2}, weight: {type: float8e5m2}}
  - {name: e5m2-e4m3, activation: {type: float8e5m2}, weight: {type: float8e4m3fn}}
  - {name: s4-blocks, mode: weight-only, weight: &blocks {type: int4, granularity: [block], block_sizes: [32, 16, 64, 128]}}
  - {name: s8-blocks, mode: weight-only, weight: {<<: *blocks, type: int8}}
  - {name: nvfp4, mode: weight-only, weight: {<<: *blocks, type: float4e2m1, scales: float8e4m3fn, block_sizes: [16]}}
  - {name: mxfp4, mode: weight-only, weight: &mx {<<: *blocks, type: float4e2m1, scales: float8e8m0, block_sizes: [32]}}
  - {name: mxfp8, mode: weight-only, weight: {<<: *mx, type: float8e4m3fn}}

patterns:
  - &conv
    name: conv
    match: [Conv|ConvTranspose|Gemm, {op: BatchNormalization, optional: true}]
    operands: [activation, weight, bias]
    fuse: [batchnorm]
    output: none
  - {<<: *conv, name: linear, match: [MatMul, {op: Add, inputs: [bias], optional: true}]}
