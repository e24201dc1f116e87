format: 1
name: onnxruntime
description: ONNX Runtime's CPU provider, on any x86-64 or ARM processor
formats: [qdq, qoperator, fakequant]
rewrites: [expand-hardswish, bound-activations]
shield_float: true

types:
  # uint8 activations, because on x86 an int8 tensor with two readers sends its neighbours back to float.
  # Without VNNI, products are added in pairs in 16 bits: 255 x 128 is the most that fits.
  - name: u8s8
    activation: {type: uint8, symmetric: [false, true]}
    weight: &int8 {type: int8, min: -127, max: 127, pair_sum: 128}
  - name: u8u8
    activation: {type: uint8, symmetric: [false, true]}
    weight: {type: uint8, symmetric: [true]}
  - name: u16s8
    activation: {type: uint16, symmetric: [false, true]}
    weight: &int8-whole {type: int8, min: -127, max: 127}
    emulated: true
  - name: s16s8
    activation: {type: int16, symmetric: [false, true]}
    weight: *int8-whole
    emulated: true
  - name: u16s16
    activation: {type: uint16, symmetric: [false, true]}
    weight: {type: int16, min: -32767, max: 32767}
    bias: float32
    emulated: true
  - name: dynamic
    mode: dynamic
    activation: {type: uint8}
    weight: *int8
  # Blocks of 512 give NaN.
  - name: u4-blocks
    mode: weight-only
    weight: &blocks {type: uint4, symmetric: [false, true], granularity: [block], block_sizes: [32, 16, 64, 128, 256], packed: true, accuracy_level: 4}
  - {name: u8-blocks, mode: weight-only, weight: {<<: *blocks, type: uint8}}
  # Standard ONNX, which the runtime turns into MatMulNBits where it can.
  - {name: s4-blocks, mode: weight-only, weight: {<<: *blocks, type: int4, packed: false}}

patterns:
  # A residual Add is a unit of its own here: Conv, Add, Relu runs as QLinearConv and then QLinearAdd.
  # An Add of a constant is folded into the bias.
  - name: conv
    match: [Conv, {op: BatchNormalization, optional: true}, &clamp {op: Relu|Clip, optional: true}]
    operands: [activation, weight, bias]
    types: &static [u8s8, u8u8, u16s8, s16s8, u16s16]
    fuse: [batchnorm, clamp]
    lower: QLinearConv
  - name: gemm
    match: [Gemm, {op: BatchNormalization, optional: true}, *clamp]
    when: {attributes: {alpha: [1], beta: [1]}}
    operands: [activation, weight, bias]
    fuse: [batchnorm, clamp]
    output: optional
    lower: QGemm
  - name: linear
    match: [MatMul, {op: Add, inputs: [bias], optional: true}]
    operands: [activation, weight]
    output: optional
    lower: QLinearMatMul
  # Quantizing both operands of attention's products costs more than their integer kernel saves.
  - name: matmul
    match: [MatMul]
    types: *static
    quantize: between
    output: optional
    lower: QLinearMatMul
  - name: embedding
    match: [Gather]
    when: {attributes: {axis: [0]}, rank: {min: 2, max: 2}, weights: {min: 4096}}
    operands: [weight]
    output: none
    lower: IntegerGather

  - &elementwise
    name: add
    match: [Add, *clamp]
    types: *static
    quantize: between
    fuse: [clamp]
    lower: QLinearAdd
  - {<<: *elementwise, name: mul, match: [Mul, *clamp], lower: QLinearMul}
  - {<<: *elementwise, name: concat, match: [Concat], lower: QLinearConcat}
  - {<<: *elementwise, name: sigmoid, match: [Sigmoid], lower: QLinearSigmoid}
  - {<<: *elementwise, name: leaky-relu, match: [LeakyRelu], lower: QLinearLeakyRelu}
  - {<<: *elementwise, name: global-average-pool, match: [GlobalAveragePool], lower: QLinearGlobalAveragePool}
  - {<<: *elementwise, name: average-pool, match: [AveragePool], lower: QLinearAveragePool, when: {attributes: {dilations: []}}}

  - &movement
    name: movement
    match: [Reshape|Transpose|Flatten|Squeeze|Unsqueeze|Gather|GatherElements|Slice|Expand|Tile|Split]
    operands: [activation]
    types: *static
    quantize: between
    output: shared
    lower: same
  - {<<: *movement, name: depth-to-space, match: [DepthToSpace], types: [u8s8, u8u8]}
  - {<<: *movement, name: max-pool, match: [MaxPool], types: [u8s8, u8u8], when: {opset: {min: 12, max: 21}}}
  - {<<: *movement, name: resize, match: [Resize], types: [u8s8, u8u8], when: {attributes: {mode: [nearest, linear], antialias: [0]}}}

# As measured on x86-64. On ARM, int8 activations need no rewriting and more of them run on integers.
runtime:
  types:
    - {name: s8s8, activation: {type: int8}, weight: {type: int8}}
  patterns:
    - {name: any-gemm, match: [Gemm], when: {attributes: {beta: [1]}}, operands: [activation, weight, bias], types: &bytes [u8s8, u8u8, s8s8], output: optional}
    - {name: any-elementwise, match: [Add|Mul|Concat|Sigmoid|LeakyRelu|Softmax|AveragePool|GlobalAveragePool], types: *bytes}
    - {name: where, match: [Where], operands: [ignore, activation, activation], types: *bytes}
    - {name: arg-max, match: [ArgMax], types: *bytes, output: none}
    - name: any-movement
      match: [Reshape|Transpose|Flatten|Squeeze|Unsqueeze|Gather|GatherElements|Slice|Expand|Tile|Split|DepthToSpace|ReduceMax|ReduceMin|Resize]
      operands: [activation]
      types: *bytes
      output: shared
    - {name: any-max-pool, match: [MaxPool], when: {opset: {min: 12, max: 21}}, types: *bytes, output: shared}
  failures:
    - {op: AveragePool, needs: {attributes: {dilations: []}}}
    - {op: Resize, needs: {attributes: {mode: [nearest, linear]}}}
  moves_across: [MaxPool, Reshape, Transpose, Squeeze, Unsqueeze, Slice]
  moves_until: {MaxPool: 21, Reshape: 22, Squeeze: 22, Unsqueeze: 22}
  converts_int8: true
  merges_bias: true
  blocked_weights: {min: 16, max_safe: 256}
  traps: [bias-scale, weight-axis, zero-points, axis-constant, double-pair]
  softmax_steps: 148
