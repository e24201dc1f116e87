format: 1
name: alone
description: A whole backend of format 1, which extends no other
formats: [qdq, qoperator]
shield_float: true
types:
  - name: u8s8
    activation: {type: uint8, symmetric: [false, true]}
    weight: {type: int8, min: -127, max: 127, pair_sum: 128}
patterns:
  - name: conv
    match: [Conv, {op: Relu|Clip, optional: true}]
    operands: [activation, weight, bias]
    fuse: [clamp]
    lower: QLinearConv
  - {name: linear, match: [MatMul], operands: [activation, weight], output: optional, lower: QLinearMatMul}
  - {name: sigmoid, match: [Sigmoid], lower: QLinearSigmoid}
runtime:
  moves_across: [Reshape]
  merges_bias: true
