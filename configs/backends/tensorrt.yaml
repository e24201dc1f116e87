format: 2
name: tensorrt
description: TensorRT's explicit quantization, with Q/DQ on the inputs of weighted layers and on residual skips
formats: [fakequant, qdq]
workarounds: [tensorrt-unshare-codes]

# From version 11 on, no flag lets it choose float16 for what the model computes in float32.
halves: {types: [float16, bfloat16], default: float16, quantizers: true}
types:
  - name: s8s8
    activation: {type: int8, symmetric: [true]}
    weight: {type: int8, min: -127, max: 127}
    bias: float32
  - {name: s4-blocks, mode: weight-only, weight: {type: int4, granularity: [block], block_sizes: [128, 64], whole_blocks: true}}
  # From Ada on. It has no E5M2.
  - {name: e4m3, activation: {type: float8e4m3fn}, weight: {type: float8e4m3fn}}
  # From Blackwell on. It has no MXFP4.
  - {name: nvfp4, mode: weight-only, weight: &floats {type: float4e2m1, scales: float8e4m3fn, granularity: [block], block_sizes: [16], whole_blocks: true, tensorrt_operators: true}}
  - {name: mxfp8, mode: weight-only, weight: {<<: *floats, type: float8e4m3fn, scales: float8e8m0, block_sizes: [32]}}

patterns:
  - &conv
    name: conv
    match: [Conv|ConvTranspose, {op: BatchNormalization, optional: true}, {op: Relu|Clip|LeakyRelu, optional: true}]
    operands: [activation, weight, bias]
    fuse: [batchnorm]
    output: none
  # Only the skip input is quantized, so that the convolution, the Add and the activation fuse.
  - {<<: *conv, name: conv-residual, match: [{op: Add, inputs: [Conv, "*"]}, {op: Relu|Clip, optional: true}]}
  - {<<: *conv, name: conv-swish, match: [Conv, Sigmoid, {op: Mul, inputs: [inner]}]}
  - {<<: *conv, name: gemm, match: [Gemm], when: {channels: {min: 16}}}
  - {<<: *conv, name: linear, match: [MatMul, {op: Add, inputs: [bias], optional: true}], when: {channels: {min: 16}}}
  # With E4M3 on the operands of both products, attention becomes one kernel.
  - {name: attention, match: [MatMul], when: {heads: 16}, types: [e4m3], output: none}

runtime:
  # The limits on channels above are for speed: smaller products run in int8 too.
  patterns:
    - {name: any-product, match: [Gemm|MatMul], operands: [activation, weight, bias], output: none}
  refuses: [QLinearConv, QLinearMatMul, ConvInteger, MatMulInteger, DynamicQuantizeLinear]
  refuses_floats: [float8e4m3fnuz, float8e5m2, float8e5m2fnuz, float8e8m0]
  refuses_other_types: true
  needs_symmetry: true
  # Version 11 has no flag that lets it choose float16 for what the model computes in float32.
  traps: [uneven-branches, nested-quantizer, shared-codes, widened-halves]
  versions: {widened-halves: TensorRT-RTX and from TensorRT 11 on}
