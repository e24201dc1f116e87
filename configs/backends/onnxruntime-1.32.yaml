format: 2
name: onnxruntime-1.32
description: ONNX Runtime 1.32 alone, which fuses more in new opsets and has fewer traps
extends: onnxruntime
caches: [int8]

patterns:
  - {name: max-pool, when: {opset: {max: 27}}}

runtime:
  patterns:
    - {name: any-gemm, match: [Gemm], when: {attributes: {beta: [1]}}, operands: [activation, weight, bias], types: &bytes [u8s8, u8u8, s8s8], output: optional}
    - {name: any-elementwise, match: [Add|Mul|Concat|Sigmoid|LeakyRelu|Softmax|AveragePool|GlobalAveragePool], types: *bytes}
    - {name: where, match: [Where], operands: [ignore, activation, activation], types: *bytes}
    - {name: arg-max, match: [ArgMax], types: *bytes, output: none}
    - name: any-movement
      match: [Reshape|Transpose|Flatten|Squeeze|Unsqueeze|Gather|GatherElements|Slice|Expand|Tile|Split|DepthToSpace|ReduceMax|ReduceMin|MaxPool]
      operands: [activation]
      types: *bytes
      output: shared
  failures:
    - {op: AveragePool, needs: {attributes: {dilations: []}}}
  moves_until: {MaxPool: 27, Reshape: 27, Squeeze: 27, Unsqueeze: 27}
  checks_bias_scale: true
  blocked_weights: {max_safe: 0, gemm: true}
  traps: [weight-axis, double-pair, narrowed-input]
  softmax_steps: 0
