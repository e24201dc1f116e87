format: 1
name: fixture
description: Most keys of format 1
extends: onnxruntime
formats: [qdq, qoperator]
rewrites: [bound-activations]
shield_float: true
types:
  - name: narrow
    mode: static
    activation: {type: uint8, symmetric: [false], min_scale: 0.00001}
    weight: {type: int8, min: -31, max: 31, granularity: [channel, tensor], pair_sum: 0}
    bias: int32
patterns:
  - {name: conv, types: [narrow], when: {opset: {min: 13}, rank: {max: 4}, attributes: {group: [1]}}}
  - {name: embedding, disabled: true}
  - name: gate
    match: [{op: Mul, root: true, inputs: [Tanh, "*"]}, {op: Relu|Clip, optional: true}]
    types: [narrow]
    constants: float
    quantize: between
    fuse: [clamp]
    output_by_tensors: {1: shared, 2: fixed}
    fixed: {uint8: {scale: 0.0078125, zero_point: 128}}
runtime:
  refuses: [Loop]
