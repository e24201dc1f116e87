format: 2
name: onnxruntime
description: ONNX Runtime's CPU provider, on any x86-64 or ARM processor
formats: [qdq, qoperator, fakequant]
rewrites: [expand-hardswish, bound-activations, pool-means]
workarounds: [ort-shield-float-layers, ort-shield-wide-products, ort-shield-padding, ort-shield-captures]

# On x86-64 the CPU provider has almost no float16 kernels, and casts around its float32 ones. The same file suits the GPU providers.
halves: {types: [float16], emulated: true}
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
  - {name: u2-blocks, mode: weight-only, weight: {<<: *blocks, type: uint2}}
  # Standard ONNX, which the runtime turns into MatMulNBits where it can.
  - {name: s4-blocks, mode: weight-only, weight: {<<: *blocks, type: int4, packed: false}}

storage: {type: int8, min: -127, max: 127}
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
  # DynamicQuantizeLSTM. GRU and RNN have no integer kernel, and get storage.
  - name: lstm
    match: [LSTM]
    when: {attributes: {layout: [0]}}
    operands: [activation, weight, weight, ignore, ignore, ignore, ignore, ignore]
    types: [dynamic]
    output: none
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
  # With both ceil_mode and count_include_pad, the integer kernel divides the last window by another count than the float one.
  - &average {<<: *elementwise, name: average-pool, match: [AveragePool], lower: QLinearAveragePool, when: {attributes: {dilations: [], ceil_mode: [0]}}}
  - {<<: *average, name: average-pool-rounding-up, when: {attributes: {dilations: [], count_include_pad: [0]}}}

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

# As measured on x86-64, with the fusions of version 1.24 and the traps of 1.32 too.
# On ARM, int8 activations need no rewriting and more of them run on integers.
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
    - {op: Resize, needs: {attributes: {mode: [nearest, linear]}}, versions: &old version 1.24 but not 1.32}
  # Version 1.32 has no QuantizeLinear of opset 28. Version 1.24 stops at opset 25.
  max_opset: 27
  refuses_floats: [float4e2m1, float8e8m0]
  moves_across: [MaxPool, Reshape, Transpose, Squeeze, Unsqueeze, Slice]
  moves_until: {MaxPool: 21, Reshape: 22, Squeeze: 22, Unsqueeze: 22}
  converts_int8: true
  merges_bias: true
  blocked_weights: {min: 16, max_safe: 256}
  traps: [bias-scale, weight-axis, zero-points, axis-constant, double-pair, narrowed-input, padded-max-pool, half-quantizer]
  versions:
    {narrowed-input: version 1.32 but not 1.24, bias-scale: *old, zero-points: *old, axis-constant: *old, softmax-scale: *old, block-size: *old, padded-max-pool: *old, half-quantizer: *old}
  softmax_steps: 148

costs:
  tables:
    # Fitted to ONNX Runtime 1.24 on one thread of a Skylake Xeon, which has AVX-512 and no VNNI.
    # `make bench-costs` fits these rows again on any machine, and prints them. It fits the units that a row names.
    # The conversions of feature maps include the changes of layout around convolutions. Beside a conversion, MaxPool
    # gets a slow integer kernel, and ReduceMean a slow float one. Around a Pad, float changes layout and integers do not.
    - name: plain
      processors: [plain]
      rows:
        - {op: QuantizeLinear, when: {spatial: true, channels: {max: 7}}, ns: {call: 4790, output: 1.34}}
        - {op: QuantizeLinear, when: {after: Pad}, ns: {output: 0}}
        - {op: QuantizeLinear, when: {after: MaxPool}, ns: {input: 44.6}}
        - {op: QuantizeLinear, when: {before: MaxPool}, ns: {input: 16.2}}
        - {op: QuantizeLinear, when: {spatial: true}, ns: {call: 3220, output: 0.649}}
        - {op: QuantizeLinear, ns: {call: 341, output: 0}}
        - {op: DequantizeLinear, when: {before: Pad}, ns: {output: 0}}
        - {op: DequantizeLinear, when: {spatial: true, before: ReduceMean}, ns: {call: 3120, output: 1.38}}
        - {op: DequantizeLinear, when: {spatial: true}, ns: {call: 2810, output: 0.895}}
        - {op: DequantizeLinear, ns: {call: 1770, output: 0.833}}
        - {op: [Reshape, Flatten, Squeeze, Unsqueeze, Identity, Shape, Size, If, Loop, Scan], ns: {call: 0}}
        - {op: Conv, when: {depthwise: true, multiple: 4}, tile: 16, ns: {call: 0, multiply_add: 0.058, output: 0.0549, uncached: 0}}
        - {op: Conv, when: {depthwise: true}, ns: {multiply_add: 0.73, output: 0.593}}
        - {op: Conv, when: {positions: {max: 1}}, ns: {call: 3120, weight: 1.82}}
        - {op: Conv, when: {channels: {max: 15}}, tile: 16, ns: {call: 3470, multiply_add: 0.0369, output: 0.496, uncached: 0}}
        - {op: Conv, when: {taps: {max: 1}}, tile: 16, ns: {call: 985, multiply_add: 0.0224, input: 0, output: 0, weight: 0.179, uncached: 0.113}}
        - {op: Conv, tile: 16, ns: {call: 2960, multiply_add: 0.024, output: 0.919, weight: 0.495, uncached: 0}}
        - {op: ConvTranspose, ns: {multiply_add: 0.0493, output: 0.513}}
        - {op: [MatMul, Gemm, LSTM, GRU, RNN], ns: {call: 0, multiply_add: 0.0281, output: 0.112, weight: 0.232}}
        - {op: [Relu, BatchNormalization], when: {after: [Conv, Gemm, Add, BatchNormalization]}}
        - {op: [Clip, LeakyRelu, HardSigmoid, Sigmoid, Tanh], when: {after: [Conv, BatchNormalization]}, ns: {output: 0.747}}
        - {op: Add, when: {after: [Conv, BatchNormalization]}, ns: {output: 0.0704}}
        - {op: Add, when: {after: [MatMul, Gemm]}, ns: {output: 1.01}}
        - {op: Mul, when: {after: Sigmoid, spatial: true, tensors: 2}, ns: {call: 2280, output: 0.73, uncached: 0.0306}}
        - {op: [Add, Sub, Mul, Div], when: {spatial: true}, ns: {call: 1910, output: 0.267, uncached: 0.125}}
        - {op: [Add, Sub, Mul, Div], ns: {call: 1750, output: 0.198}}
        - {op: [Clip, Relu, LeakyRelu], ns: {call: 2170, output: 1.42}}
        - {op: [HardSwish, HardSigmoid], ns: {call: 1990, output: 0.942, uncached: 1.75}}
        - {op: [Sigmoid, Tanh, Exp], ns: {output: 1.57}}
        - {op: [Gelu, Erf], ns: {output: 3.54}}
        - {op: [LayerNormalization, RMSNormalization, InstanceNormalization, GroupNormalization], ns: {output: 1.25}}
        - {op: [Softmax, LogSoftmax], ns: {output: 0.121}}
        - {op: [MaxPool, AveragePool], when: {multiple: 16}, ns: {input: 0, output: 0}}
        - {op: [MaxPool, AveragePool], ns: {input: 1.2}}
        - {op: GlobalAveragePool, ns: {call: 3210, input: 0.184}}
        - {op: [ReduceMean, ReduceSum, ReduceMax], ns: {call: 0, input: 1.22}}
        - {op: Transpose, ns: {call: 4620, output: 0.944}}
        - {op: Resize, ns: {output: 0.971}}
        - {ns: {call: 2510, output: 2.09}}
        - {op: Conv, mode: static, when: {wide: true, depthwise: true}, ns: {multiply_add: 0.791, output: 0.675}}
        - {op: Conv, mode: static, when: {wide: true}, ns: {multiply_add: 0.0315, input: 3.93, output: 1.08, weight: 3.31}}
        - {op: [MatMul, Gemm], mode: static, when: {wide: true}, ns: {multiply_add: 0.125, output: 0.725, weight: 1.26}}
        - {op: [Relu, Clip, Reshape, Flatten, Squeeze, Unsqueeze], mode: static}
        - {mode: static, when: {wide: true}, ns: {call: 7080, output: 1.57}}
        - {op: Conv, mode: static, when: {depthwise: true, multiple: 16}, ns: {call: 0, multiply_add: 0.11, output: 0.37, tap: 1.96, position: 13.8}}
        - {op: Conv, mode: static, when: {depthwise: true, multiple: 8}, ns: {multiply_add: 0.172, output: 1.2, tap: 4.83}}
        - {op: Conv, mode: static, when: {depthwise: true}, ns: {multiply_add: 0.0318, tap: 13.5}}
        - {op: Conv, mode: static, when: {positions: {max: 1}}, ns: {call: 4990, weight: 0.969}}
        - {op: Conv, mode: static, when: {taps: {max: 1}}, tile: 16, ns: {call: 2880, multiply_add: 0.0137, input: 0, output: 0.0161, weight: 0, position: 9.79}}
        - {op: Conv, mode: static, when: {multiple: 4}, tile: 16, ns: {call: 2000, multiply_add: 0.0129, output: 1.19, weight: 0.203, tap: 4.04}}
        - {op: Conv, mode: static, when: {channels: {max: 1}}, tile: 16, ns: {call: 1580, multiply_add: 0.0831, output: 0.533, tap: 0.829, position: 50.7}}
        - {op: Conv, mode: static, tile: 16, ns: {call: 3430, multiply_add: 0.0375, output: 1.18, tap: 0.883, position: 31.9}}
        - {op: [MatMul, Gemm], mode: static, ns: {call: 2500, multiply_add: 0.0195, input: 0.0736, output: 1.16, weight: 0.0603}}
        - {op: Add, mode: static, when: {after: MatMul, tensors: 1}, ns: {output: 1.01}}
        - {op: [Add, Mul], mode: static, when: {broadcast: true}, ns: {call: 350, output: 0.00658, position: 79.1}}
        - {op: [Add, Mul], mode: static, ns: {call: 1500, output: 0.446}}
        - {op: [Sigmoid, LeakyRelu], mode: static, ns: {output: 1.48}}
        - {op: MaxPool, mode: static, ns: {input: 0.494}}
        - {op: AveragePool, mode: static, ns: {input: 4.49}}
        - {op: GlobalAveragePool, mode: static, ns: {call: 4020, input: 0}}
        - {op: Resize, mode: static, ns: {output: 1.56}}
        - {op: [Concat, Transpose, Gather, GatherElements, Slice, Expand, Tile, Split, DepthToSpace], mode: static, ns: {call: 4270, output: 1.55}}
        - {op: [MatMul, Gemm, LSTM], mode: dynamic, ns: {call: 2200, multiply_add: 0.0202, input: 0.479, output: 0, weight: 0.0474}}
        - {op: [MatMul, Gemm], mode: weight-only, ns: {call: 2270, multiply_add: 0.0497, input: 6.12, output: 1.23, weight: 0.0214}}
    # The same rows, fitted on an AMD Zen 4, which has VNNI.
    - name: dot-product
      processors: [dot-product]
      rows:
        - {op: QuantizeLinear, when: {spatial: true, channels: {max: 7}}, ns: {call: 1670, output: 0.712}}
        - {op: QuantizeLinear, when: {after: Pad}, ns: {output: 0}}
        - {op: QuantizeLinear, when: {after: MaxPool}, ns: {input: 15.7}}
        - {op: QuantizeLinear, when: {before: MaxPool}, ns: {input: 5.61}}
        - {op: QuantizeLinear, when: {spatial: true}, ns: {call: 85.7, output: 0.39}}
        - {op: QuantizeLinear, ns: {call: 78.1, output: 0}}
        - {op: DequantizeLinear, when: {before: Pad}, ns: {output: 0}}
        - {op: DequantizeLinear, when: {spatial: true, before: ReduceMean}, ns: {call: 0, output: 0.481}}
        - {op: DequantizeLinear, when: {spatial: true}, ns: {call: 1240, output: 0.259}}
        - {op: DequantizeLinear, ns: {call: 2270, output: 0.0921}}
        - {op: [Reshape, Flatten, Squeeze, Unsqueeze, Identity, Shape, Size, If, Loop, Scan], ns: {call: 0}}
        - {op: Conv, when: {depthwise: true, multiple: 4}, tile: 16, ns: {call: 0, multiply_add: 0.0356, output: 0, uncached: 0}}
        - {op: Conv, when: {depthwise: true}, ns: {multiply_add: 0.242, output: 0.855}}
        - {op: Conv, when: {positions: {max: 1}}, ns: {call: 1090, weight: 0.495}}
        - {op: Conv, when: {channels: {max: 15}}, tile: 16, ns: {call: 1050, multiply_add: 0.02, output: 0.224, uncached: 0}}
        - {op: Conv, when: {taps: {max: 1}}, tile: 16, ns: {call: 510, multiply_add: 0.0223, input: 0, output: 0, weight: 0.0223, uncached: 0}}
        - {op: Conv, tile: 16, ns: {call: 2570, multiply_add: 0.0211, output: 0, weight: 0.072, uncached: 0}}
        - {op: ConvTranspose, ns: {multiply_add: 0.0286, output: 1.05}}
        - {op: [MatMul, Gemm, LSTM, GRU, RNN], ns: {call: 1390, multiply_add: 0.021, output: 0.0228, weight: 0.0388}}
        - {op: [Relu, BatchNormalization], when: {after: [Conv, Gemm, Add, BatchNormalization]}}
        - {op: [Clip, LeakyRelu, HardSigmoid, Sigmoid, Tanh], when: {after: [Conv, BatchNormalization]}, ns: {output: 0.171}}
        - {op: Add, when: {after: [Conv, BatchNormalization]}, ns: {output: 0.16}}
        - {op: Add, when: {after: [MatMul, Gemm]}, ns: {output: 0.248}}
        - {op: Mul, when: {after: Sigmoid, spatial: true, tensors: 2}, ns: {call: 1700, output: 0.439, uncached: 0}}
        - {op: [Add, Sub, Mul, Div], when: {spatial: true}, ns: {call: 253, output: 0.227, uncached: 0.0111}}
        - {op: [Add, Sub, Mul, Div], ns: {call: 254, output: 0}}
        - {op: [Clip, Relu, LeakyRelu], ns: {call: 1840, output: 0.135}}
        - {op: [HardSwish, HardSigmoid], ns: {call: 1910, output: 0.368, uncached: 0.11}}
        - {op: [Sigmoid, Tanh, Exp], ns: {output: 0.338}}
        - {op: [Gelu, Erf], ns: {output: 1.14}}
        - {op: [LayerNormalization, RMSNormalization, InstanceNormalization, GroupNormalization], ns: {output: 1.44}}
        - {op: [Softmax, LogSoftmax], ns: {output: 0.375}}
        - {op: [MaxPool, AveragePool], when: {multiple: 16}, ns: {input: 0, output: 0}}
        - {op: [MaxPool, AveragePool], ns: {input: 0.809}}
        - {op: GlobalAveragePool, ns: {call: 399, input: 0.0978}}
        - {op: [ReduceMean, ReduceSum, ReduceMax], ns: {call: 2620, input: 0}}
        - {op: Transpose, ns: {call: 2850, output: 0.45}}
        - {op: Resize, ns: {output: 0.841}}
        - {ns: {call: 3480, output: 0.546}}
        - {op: Conv, mode: static, when: {wide: true, depthwise: true}, ns: {multiply_add: 0.471, output: 0.801}}
        - {op: Conv, mode: static, when: {wide: true}, ns: {multiply_add: 0.027, input: 0.115, output: 0.866, weight: 0.657}}
        - {op: [MatMul, Gemm], mode: static, when: {wide: true}, ns: {multiply_add: 0.0333, output: 0.0717, weight: 0.727}}
        - {op: [Relu, Clip, Reshape, Flatten, Squeeze, Unsqueeze], mode: static}
        - {mode: static, when: {wide: true}, ns: {call: 7370, output: 0.453}}
        - {op: Conv, mode: static, when: {depthwise: true, multiple: 16}, ns: {call: 248, multiply_add: 0.0227, output: 0.246, tap: 1.13, position: 4.13}}
        - {op: Conv, mode: static, when: {depthwise: true, multiple: 8}, ns: {multiply_add: 0.0288, output: 1.75, tap: 1.8}}
        - {op: Conv, mode: static, when: {depthwise: true}, ns: {multiply_add: 0.0474, tap: 5.47}}
        - {op: Conv, mode: static, when: {positions: {max: 1}}, ns: {call: 2760, weight: 0.149}}
        - {op: Conv, mode: static, when: {taps: {max: 1}}, tile: 16, ns: {call: 1120, multiply_add: 0.00594, input: 0.00144, output: 0.0746, weight: 0, position: 1.14}}
        - {op: Conv, mode: static, when: {multiple: 4}, tile: 16, ns: {call: 1880, multiply_add: 0.00451, output: 0.657, weight: 0.0357, tap: 1.27}}
        - {op: Conv, mode: static, when: {channels: {max: 1}}, tile: 16, ns: {call: 0, multiply_add: 0.00137, output: 0.763, tap: 0.764, position: 34.6}}
        - {op: Conv, mode: static, tile: 16, ns: {call: 158, multiply_add: 0.0054, output: 0.756, tap: 0.796, position: 16.3}}
        - {op: [MatMul, Gemm], mode: static, ns: {call: 2650, multiply_add: 0.00545, input: 0, output: 0.299, weight: 0.0151}}
        - {op: Add, mode: static, when: {after: MatMul, tensors: 1}, ns: {output: 0.288}}
        - {op: [Add, Mul], mode: static, when: {broadcast: true}, ns: {call: 0, output: 0.273, position: 17.5}}
        - {op: [Add, Mul], mode: static, ns: {call: 736, output: 0.15}}
        - {op: [Sigmoid, LeakyRelu], mode: static, ns: {output: 0.432}}
        - {op: MaxPool, mode: static, ns: {input: 0.0758}}
        - {op: AveragePool, mode: static, ns: {input: 2}}
        - {op: GlobalAveragePool, mode: static, ns: {call: 16.7, input: 0}}
        - {op: Resize, mode: static, ns: {output: 1.06}}
        - {op: [Concat, Transpose, Gather, GatherElements, Slice, Expand, Tile, Split, DepthToSpace], mode: static, ns: {call: 3120, output: 0.345}}
        - {op: [MatMul, Gemm, LSTM], mode: dynamic, ns: {call: 2120, multiply_add: 0.0059, input: 0.151, output: 0, weight: 0.0149}}
        - {op: [MatMul, Gemm], mode: weight-only, ns: {call: 1970, multiply_add: 0.0158, input: 1.02, output: 0.767, weight: 0.00443}}
    # The same rows, fitted on an AMD Zen 3, which has neither AVX-512 nor VNNI.
    - name: avx2
      processors: [avx2]
      rows:
        - {op: QuantizeLinear, when: {spatial: true, channels: {max: 7}}, ns: {call: 2600, output: 0.673}}
        - {op: QuantizeLinear, when: {after: Pad}, ns: {output: 0}}
        - {op: QuantizeLinear, when: {after: MaxPool}, ns: {input: 15.8}}
        - {op: QuantizeLinear, when: {before: MaxPool}, ns: {input: 5.98}}
        - {op: QuantizeLinear, when: {spatial: true}, ns: {call: 1700, output: 0.498}}
        - {op: QuantizeLinear, ns: {call: 0, output: 0}}
        - {op: DequantizeLinear, when: {before: Pad}, ns: {output: 0.258}}
        - {op: DequantizeLinear, when: {spatial: true, before: ReduceMean}, ns: {call: 0, output: 0.531}}
        - {op: DequantizeLinear, when: {spatial: true}, ns: {call: 1390, output: 0.066}}
        - {op: DequantizeLinear, ns: {call: 2040, output: 0.272}}
        - {op: [Reshape, Flatten, Squeeze, Unsqueeze, Identity, Shape, Size, If, Loop, Scan], ns: {call: 0}}
        - {op: Conv, when: {depthwise: true, multiple: 4}, tile: 16, ns: {call: 278, multiply_add: 0.0505, output: 0, uncached: 0}}
        - {op: Conv, when: {depthwise: true}, ns: {multiply_add: 0.259, output: 0.38}}
        - {op: Conv, when: {positions: {max: 1}}, ns: {call: 1390, weight: 0.239}}
        - {op: Conv, when: {channels: {max: 15}}, tile: 16, ns: {call: 1130, multiply_add: 0.0214, output: 0.0545, uncached: 0.0503}}
        - {op: Conv, when: {taps: {max: 1}}, tile: 16, ns: {call: 1120, multiply_add: 0.021, input: 0, output: 0, weight: 0.0889, uncached: 0}}
        - {op: Conv, tile: 16, ns: {call: 1090, multiply_add: 0.0202, output: 0.0666, weight: 0.0813, uncached: 0.556}}
        - {op: ConvTranspose, ns: {multiply_add: 0.0311, output: 0.425}}
        - {op: [MatMul, Gemm, LSTM, GRU, RNN], ns: {call: 1090, multiply_add: 0.0192, output: 0.164, weight: 0.0584}}
        - {op: [Relu, BatchNormalization], when: {after: [Conv, Gemm, Add, BatchNormalization]}}
        - {op: [Clip, LeakyRelu, HardSigmoid, Sigmoid, Tanh], when: {after: [Conv, BatchNormalization]}, ns: {output: 0.167}}
        - {op: Add, when: {after: [Conv, BatchNormalization]}, ns: {output: 0}}
        - {op: Add, when: {after: [MatMul, Gemm]}, ns: {output: 0.199}}
        - {op: Mul, when: {after: Sigmoid, spatial: true, tensors: 2}, ns: {call: 1830, output: 0.276, uncached: 0.0263}}
        - {op: [Add, Sub, Mul, Div], when: {spatial: true}, ns: {call: 499, output: 0.202, uncached: 0.0171}}
        - {op: [Add, Sub, Mul, Div], ns: {call: 422, output: 0}}
        - {op: [Clip, Relu, LeakyRelu], ns: {call: 1470, output: 0.181}}
        - {op: [HardSwish, HardSigmoid], ns: {call: 1740, output: 0.377, uncached: 0.121}}
        - {op: [Sigmoid, Tanh, Exp], ns: {output: 0.407}}
        - {op: [Gelu, Erf], ns: {output: 1.03}}
        - {op: [LayerNormalization, RMSNormalization, InstanceNormalization, GroupNormalization], ns: {output: 1.66}}
        - {op: [Softmax, LogSoftmax], ns: {output: 0.561}}
        - {op: [MaxPool, AveragePool], when: {multiple: 16}, ns: {input: 0, output: 0.514}}
        - {op: [MaxPool, AveragePool], ns: {input: 0.0979}}
        - {op: GlobalAveragePool, ns: {call: 928, input: 0.205}}
        - {op: [ReduceMean, ReduceSum, ReduceMax], ns: {call: 2150, input: 0}}
        - {op: Transpose, ns: {call: 2090, output: 0.0671}}
        - {op: Resize, ns: {output: 0.021}}
        - {ns: {call: 1790, output: 0.415}}
        - {op: Conv, mode: static, when: {wide: true, depthwise: true}, ns: {multiply_add: 0.38, output: 0.474}}
        - {op: Conv, mode: static, when: {wide: true}, ns: {multiply_add: 0.0231, input: 0.365, output: 0.428, weight: 0.587}}
        - {op: [MatMul, Gemm], mode: static, when: {wide: true}, ns: {multiply_add: 0.0356, output: 0, weight: 0.455}}
        - {op: [Relu, Clip, Reshape, Flatten, Squeeze, Unsqueeze], mode: static}
        - {mode: static, when: {wide: true}, ns: {call: 6570, output: 0.605}}
        - {op: Conv, mode: static, when: {depthwise: true, multiple: 16}, ns: {call: 741, multiply_add: 0.0396, output: 0.142, tap: 0.62, position: 0}}
        - {op: Conv, mode: static, when: {depthwise: true, multiple: 8}, ns: {multiply_add: 0.0277, output: 1.32, tap: 1.51}}
        - {op: Conv, mode: static, when: {depthwise: true}, ns: {multiply_add: 0.101, tap: 4.81}}
        - {op: Conv, mode: static, when: {positions: {max: 1}}, ns: {call: 2010, weight: 0}}
        - {op: Conv, mode: static, when: {taps: {max: 1}}, tile: 16, ns: {call: 1400, multiply_add: 0.0101, input: 0, output: 0.0851, weight: 0.0476, position: 4.88}}
        - {op: Conv, mode: static, when: {multiple: 4}, tile: 16, ns: {call: 2460, multiply_add: 0.00934, output: 0.87, weight: 0.0337, tap: 0.294}}
        - {op: Conv, mode: static, when: {channels: {max: 1}}, tile: 16, ns: {call: 1800, multiply_add: 0.00601, output: 0.577, tap: 0.644, position: 15.4}}
        - {op: Conv, mode: static, tile: 16, ns: {call: 814, multiply_add: 0.011, output: 0.348, tap: 0.776, position: 14.7}}
        - {op: [MatMul, Gemm], mode: static, ns: {call: 2470, multiply_add: 0.00976, input: 0.182, output: 0.229, weight: 0.0123}}
        - {op: Add, mode: static, when: {after: MatMul, tensors: 1}, ns: {output: 0.336}}
        - {op: [Add, Mul], mode: static, when: {broadcast: true}, ns: {call: 0, output: 0.25, position: 13.4}}
        - {op: [Add, Mul], mode: static, ns: {call: 765, output: 0.153}}
        - {op: [Sigmoid, LeakyRelu], mode: static, ns: {output: 0.375}}
        - {op: MaxPool, mode: static, ns: {input: 0.0242}}
        - {op: AveragePool, mode: static, ns: {input: 1.58}}
        - {op: GlobalAveragePool, mode: static, ns: {call: 1600, input: 0.0262}}
        - {op: Resize, mode: static, ns: {output: 1.73}}
        - {op: [Concat, Transpose, Gather, GatherElements, Slice, Expand, Tile, Split, DepthToSpace], mode: static, ns: {call: 2240, output: 0.0513}}
        - {op: [MatMul, Gemm, LSTM], mode: dynamic, ns: {call: 1910, multiply_add: 0.0101, input: 0.382, output: 0, weight: 0.014}}
        - {op: [MatMul, Gemm], mode: weight-only, ns: {call: 1710, multiply_add: 0.0293, input: 1.39, output: 0.758, weight: 0.00444}}
