format: 2
name: openvino
description: OpenVINO's CPU plugin, which runs an operator in int8 when its inputs are quantized
formats: [qdq, fakequant]
# A chain of small MatMuls on matrices of fixed shape can give garbage, where Gemms do not.
# A padded AveragePool with ceil_mode counts what its last window has beyond the padding.
rewrites: [matmul-as-gemm, pad-overhanging-pools]
workarounds: [openvino-shield-fusions, openvino-keep-weights-plain]

halves: {types: [float16, bfloat16]}
types:
  # Like ONNX Runtime, it adds products in pairs in 16 bits on x86 without VNNI.
  - name: u8s8
    activation: {type: uint8, symmetric: [false, true]}
    weight: &int8 {type: int8, min: -127, max: 127, pair_sum: 128}
    bias: float32
  - name: s8s8
    activation: {type: int8, symmetric: [true, false]}
    weight: *int8
    bias: float32
  - {name: u4-blocks, mode: weight-only, weight: &blocks {type: uint4, symmetric: [false], granularity: [block], block_sizes: [32, 16, 64, 128]}}
  - {name: s4-blocks, mode: weight-only, weight: {<<: *blocks, type: int4, symmetric: [true]}}
  - {name: u8-blocks, mode: weight-only, weight: {<<: *blocks, type: uint8}}
  - {name: s8-blocks, mode: weight-only, weight: {<<: *blocks, type: int8, symmetric: [true]}}

storage: {type: int8, min: -127, max: 127}
patterns:
  - &weighted
    name: conv
    match: [Conv|Gemm, {op: BatchNormalization, optional: true}, &activation {op: Relu|Clip|LeakyRelu|PRelu|HardSwish|Gelu|Sigmoid, optional: true}]
    operands: [activation, weight, bias]
    fuse: [batchnorm]
    output: none
  - {<<: *weighted, name: conv-swish, match: [Conv, Sigmoid, {op: Mul, inputs: [inner]}]}
  - {<<: *weighted, name: linear, match: [MatMul, {op: Add, inputs: [bias], optional: true}, *activation]}
  - name: embedding
    match: [Gather]
    when: {attributes: {axis: [0]}, rank: {min: 2, max: 2}, weights: {min: 4096}}
    operands: [weight]
    output: none
  - {name: add, match: [Add, {op: Relu|Clip, optional: true}], constants: float, quantize: between, output: none}
  - {name: concat, match: [Concat], quantize: between, output: shared}
  - name: movement
    match: [MaxPool|Reshape|Transpose|Flatten|Squeeze|Unsqueeze|Slice|Split]
    operands: [activation]
    quantize: between
    output: shared

runtime:
  types:
    - {name: u8u8, activation: {type: uint8}, weight: {type: uint8}}
  patterns:
    - {name: any-product, match: [Conv|Gemm|MatMul], operands: [activation, weight, bias], output: none}
    - {name: conv-transpose, match: [ConvTranspose], when: {attributes: {group: [1]}}, operands: [activation, weight, bias], output: none}
  no_zero_points: [ConvTranspose]
  moves_across: [MaxPool, Pad, Reshape, Transpose, Flatten, Squeeze, Unsqueeze, Slice, Split, Concat]
  any_bias: true
  traps: [fused-extreme, uneven-branches]
