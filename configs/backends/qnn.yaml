format: 2
name: qnn
description: Qualcomm's HTP through ONNX Runtime's QNN provider, with nearly every operator quantized
formats: [qdq, fakequant]
# The HTP drops a Clip after a Conv. It gets wrong an AveragePool with ceil_mode or with padding that it counts, a Pad
# that repeats the edge, and most ways of rounding in a nearest Resize.
rewrites: [shift-clips, pad-pools, resize-as-gather, pad-as-gather]
workarounds: [qnn-shield-float-layers, ort-shield-captures]

types:
  # The smallest real range is 1e-4.
  - {name: u16s8, activation: &uint16 {type: uint16, min_scale: 1.526e-9}, weight: &by-channel {type: int8, min: -127, max: 127, min_scale: 3.94e-7}}
  - {name: u8s8, activation: &uint8 {type: uint8, min_scale: 3.93e-7}, weight: *by-channel}
  - {name: u16u8, activation: *uint16, weight: &by-tensor {type: uint8, symmetric: [false, true], granularity: [tensor], min_scale: 3.93e-7}}
  - {name: u8u8, activation: *uint8, weight: *by-tensor}

patterns:
  - &conv
    name: conv
    match: [Conv, &norm {op: BatchNormalization, optional: true}, &clamp {op: Relu|Clip, optional: true}]
    operands: [activation, weight, bias]
    fuse: [batchnorm, clamp]
  - {<<: *conv, name: conv-transpose, match: &transposed [ConvTranspose, *norm, *clamp], when: {attributes: {group: [1]}}}
  # With groups, scales per channel give wrong results or do not load.
  - {<<: *conv, name: grouped-conv-transpose, match: *transposed, types: &per-tensor [u16u8, u8u8]}
  - {name: gemm, match: [Gemm, *clamp], operands: [activation, weight, bias], fuse: [clamp]}
  - {name: linear, match: [MatMul], operands: [activation, weight]}
  # A product of two 16-bit tensors needs a recent HTP, so only 8 x 8 is written.
  - {name: matmul, match: [MatMul], types: [u8u8], quantize: between}
  - {name: layer-norm, match: [LayerNormalization|InstanceNormalization], operands: [activation, weight, bias], types: *per-tensor}
  - name: embedding
    match: [Gather]
    when: {attributes: {axis: [0]}, rank: {min: 2, max: 2}}
    operands: [weight]
    types: *per-tensor
    output: none

  - {name: arithmetic, match: [Add|Sub|Mul, *clamp], fuse: [clamp]}
  - {name: concat, match: [Concat]}
  - {name: unary, match: [Relu|Clip|LeakyRelu|HardSwish|HardSigmoid|Gelu|GlobalAveragePool|ReduceMean], operands: [activation]}
  - {name: other-unary, match: [Abs|Neg|Elu|Pad|GlobalMaxPool|ReduceMax|ReduceMin], operands: [activation], quantize: between}
  - {name: other-binary, match: [PRelu|Max|Min], quantize: between}
  - {name: average-pool, match: [AveragePool], when: {attributes: {dilations: []}}}
  - name: sigmoid
    match: [Sigmoid|Softmax]
    output: fixed
    fixed: {uint16: {scale: 0.0000152587890625, zero_point: 0}, uint8: {scale: 0.00390625, zero_point: 0}}
  - name: tanh
    match: [Tanh]
    output: fixed
    fixed: {uint16: {scale: 0.000030517578125, zero_point: 32768}, uint8: {scale: 0.0078125, zero_point: 128}}
  - &movement
    name: movement
    match: [Reshape|Transpose|Flatten|Squeeze|Unsqueeze|Gather|Slice|Expand|Tile|Split|MaxPool]
    operands: [activation]
    quantize: between
    output: shared
  - {<<: *movement, name: resize, match: [Resize], when: {attributes: {mode: [nearest, linear]}}}

runtime:
  max_opset: 27
  patterns:
    - {name: any-unary, match: [Exp], operands: [activation]}
    - {name: any-matmul, match: [MatMul], types: [u16u8]}
    - {name: any-binary, match: [Div]}
  failures:
    - {op: AveragePool, needs: {attributes: {ceil_mode: [0]}}, wrong: true}
    - {op: Pad, needs: {attributes: {mode: [constant, reflect]}}, wrong: true}
    - {op: Resize, needs: {attributes: {nearest_mode: [floor, round_prefer_floor]}}, wrong: true}
  refuses: [Loop, Scan, RNN]
  refuses_doubles: true
  moves_across: [MaxPool, Reshape, Transpose, Squeeze, Unsqueeze, Slice]
  needs_symmetry: true
  traps: [dynamic-shape, nested-quantizer]
