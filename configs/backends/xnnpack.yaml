format: 2
name: xnnpack
description: ONNX Runtime's XNNPACK provider, all int8; what it leaves goes to the CPU provider
formats: [qdq, qoperator, fakequant]
rewrites: [expand-hardswish, bound-activations, pool-means, pad-overhanging-pools]
workarounds: [ort-shield-float-layers, ort-shield-padding, ort-shield-captures]

types:
  # The library refuses a kernel whose input scale x weight scale / output scale reaches 256.
  - name: s8s8
    activation: &int8 {type: int8, symmetric: [false, true], min_scale: 0.000244140625}
    weight: {type: int8, min: -127, max: 127}
  - name: s8s8-per-tensor
    activation: *int8
    weight: {type: int8, min: -127, max: 127, granularity: [tensor]}
  - name: u8u8
    activation: {type: uint8, min_scale: 0.000244140625}
    weight: {type: uint8, symmetric: [false], granularity: [tensor]}

storage: {type: int8, min: -127, max: 127}
patterns:
  - &conv
    name: conv
    match: [Conv, {op: BatchNormalization, optional: true}, &clamp {op: Relu|Clip, optional: true}]
    when: {rank: {min: 4, max: 4}, attributes: {auto_pad: [NOTSET, VALID, SAME_UPPER]}}
    operands: [activation, weight, bias]
    fuse: [batchnorm, clamp]
    lower: QLinearConv
  - {<<: *conv, name: conv-transpose, match: [ConvTranspose, *clamp], types: [s8s8-per-tensor, u8u8], lower: null}
  - name: gemm
    match: [Gemm, *clamp]
    when: {attributes: {alpha: [1], beta: [1]}}
    operands: [activation, weight, bias]
    fuse: [clamp]
    output: optional
    lower: QGemm
  - name: linear
    match: [MatMul, {op: Add, inputs: [bias], optional: true}]
    operands: [activation, weight]
    output: optional
    lower: QLinearMatMul
  - name: embedding
    match: [Gather]
    when: {attributes: {axis: [0]}, rank: {min: 2, max: 2}, weights: {min: 4096}}
    operands: [weight]
    types: [s8s8]
    output: none
    lower: IntegerGather

  - &elementwise {name: add, match: [Add, *clamp], quantize: between, fuse: [clamp], lower: QLinearAdd}
  - {<<: *elementwise, name: mul, match: [Mul, *clamp], lower: QLinearMul}
  - {<<: *elementwise, name: concat, match: [Concat], lower: QLinearConcat}
  - {<<: *elementwise, name: global-average-pool, match: [GlobalAveragePool], lower: QLinearGlobalAveragePool}
  - &average {<<: *elementwise, name: average-pool, match: [AveragePool], lower: QLinearAveragePool, when: {attributes: {dilations: [], ceil_mode: [0]}}}
  - {<<: *average, name: average-pool-rounding-up, when: {attributes: {dilations: [], count_include_pad: [0]}}}
  # In int8 it goes to the CPU provider. In float after a Conv, version 1.16 gets it wrong.
  - name: softmax
    match: [Softmax]
    quantize: between
    output: fixed
    fixed: {uint8: {scale: 0.00390625, zero_point: 0}, int8: {scale: 0.00390625, zero_point: -128}}

  - &movement
    name: movement
    match: [Reshape|Transpose|Flatten|Squeeze|Unsqueeze|Slice|Split]
    operands: [activation]
    quantize: between
    output: shared
    lower: same
  - {<<: *movement, name: max-pool, match: [MaxPool], when: {opset: {min: 12, max: 21}}}
  - {<<: *movement, name: resize, match: [Resize], when: {attributes: {mode: [nearest], antialias: [0]}}}

runtime:
  max_opset: 27
  failures:
    - {op: Resize, needs: {attributes: {mode: [nearest]}}}
  patterns:
    - {name: any-elementwise, match: [Sigmoid|LeakyRelu|AveragePool]}
    - {name: any-resize, match: [Resize], operands: [activation], output: shared}
  moves_across: [MaxPool, Reshape, Transpose, Squeeze, Unsqueeze, Slice]
  moves_until: {MaxPool: 21, Reshape: 22, Squeeze: 22, Unsqueeze: 22}
  merges_bias: true
  needs_symmetry: true
  blocked_weights: {min: 16, max_safe: 256}
  traps: [bias-scale, double-pair, padded-max-pool]
  max_multiplier: 256
