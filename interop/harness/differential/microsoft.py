"""Recipes for ONNX Runtime's own operators."""

import numpy as np

from harness.differential.case import MICROSOFT, Case, recipe
from harness.differential.layers import SAFE_WEIGHT, window


def _ms(*ops: str) -> list[str]:
    return [f"{MICROSOFT}.{op}" for op in ops]


@recipe(*_ms("Gelu", "FastGelu", "BiasGelu", "QuickGelu"), since=13)
def gelu(g: Case) -> None:
    shape = g.shape()
    biased = g.op == "BiasGelu" or (g.op == "FastGelu" and g.flag())
    alpha = g.maybe(1.0) if g.op == "QuickGelu" else None
    g.emit(g.floats(*shape), g.weights(shape[-1]) if biased else None, alpha=alpha)


@recipe(*_ms("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"))
def skip_norm(g: Case) -> None:
    shape = [*g.several(2, 1, 3), g.size() + 3]
    optional = [g.maybe(g.weights(shape[-1])) for _ in range(2 if g.op == "SkipLayerNormalization" else 1)]
    skip = g.floats(*g.pick(shape, shape[1:], [1, *shape[1:]]))
    g.emit(g.floats(*shape), skip, g.weights(shape[-1]), *optional, outputs=g.pick(1, 4), epsilon=g.maybe(0.1))
    # ONNX Runtime leaves the statistics unwritten.
    del g.outputs[1:3]


@recipe(*_ms("EmbedLayerNormalization"))
def embed_norm(g: Case) -> None:
    batch, length, size, segmented = g.between(1, 3), g.between(1, 6), g.size() + 3, g.flag()
    ids = [g.input(g.rng.integers(0, top, (batch, length)), np.int32) for top in (11, 2, 8)]
    mask = g.input(np.arange(length) < g.rng.integers(1, length + 1, (batch, 1)), np.int32)
    g.emit(
        ids[0],
        ids[1] if segmented else None,
        g.weights(11, size),
        g.weights(8, size),
        g.weights(2, size) if segmented else None,
        g.weights(size),
        g.weights(size),
        g.maybe(mask),
        g.maybe(ids[2]),
        outputs=g.between(2, 3),
    )


@recipe(*_ms("QEmbedLayerNormalization"), half=False)
def quantized_embed_norm(g: Case) -> None:
    batch, length, size = g.between(1, 3), g.between(1, 6), g.size() + 3
    ids = [g.input(g.rng.integers(0, top, (batch, length)), np.int32) for top in (11, 2)]
    shapes = [(11, size), (8, size), (2, size), (size,), (size,)]
    tables, scales, zeros = zip(*(g.quantized(np.uint8, *shape) for shape in shapes), strict=True)
    g.emit(*ids, *tables, g.maybe(g.input(np.ones((batch, length)), np.int32)), *scales, *zeros, outputs=2)


def _padding(g: Case, batch: int, queries: int, keys: int) -> str | None:
    ends = g.rng.integers(1, keys + 1, batch)
    square = g.rng.random((batch, queries, keys)) < 0.7
    square[..., 0] = True
    masks = [ends, np.arange(keys) < ends[:, None], square]
    if g.op == "Attention":
        masks.append(np.concatenate([ends, np.zeros(batch)]))
    return g.maybe(g.input(g.pick(*masks), np.int32))


@recipe(*_ms("Attention"))
def attention(g: Case) -> None:
    batch, heads, length, width, size = *g.several(2, 1, 3), g.between(2, 9), g.size(), g.size()
    past = g.pick(0, 0, 3)
    widths = [heads * size, heads * size, heads * (size if past else g.pick(size, 4))]
    g.emit(
        g.floats(batch, length, width),
        g.weights(width, sum(widths)),
        g.weights(sum(widths)),
        _padding(g, batch, length, past + length),
        g.floats(2, batch, heads, past, size) if past else None,
        None if past else g.maybe(g.floats(g.pick(1, batch), g.pick(1, heads), length, length)),
        outputs=2 if past else 1,
        num_heads=heads,
        qkv_hidden_sizes=widths if widths[2] != widths[0] else None,
        unidirectional=g.flag(),
        scale=g.maybe(0.1),
    )


@recipe(*_ms("QAttention"), half=False)
def quantized_attention(g: Case) -> None:
    batch, heads, length, width, size = *g.several(2, 1, 3), g.between(2, 9), g.size(), g.size()
    x, x_scale, x_zero = g.quantized(np.uint8, batch, length, width)
    w = g.constant(g.codes(np.int8, width, 3 * heads * size, limit=SAFE_WEIGHT))
    scale, zero = g.grid(np.int8, 0.002, *g.pick([], [3 * heads * size]))
    mask = _padding(g, batch, length, length)
    g.emit(x, w, g.weights(3 * heads * size), x_scale, scale, mask, x_zero, zero, num_heads=heads)


@recipe(*_ms("DynamicQuantizeLSTM"), half=False)
def dynamic_lstm(g: Case) -> None:
    steps, batch, width, size, ways = g.between(1, 3), g.between(1, 2), g.size(), g.between(1, 9), g.between(1, 2)
    shape = g.pick([ways], [ways, 4 * size])
    grids = [
        (g.constant(g.rng.uniform(0.004, 0.008, shape), g.dtype), g.constant(np.zeros(shape), np.int8)) for _ in "WR"
    ]
    g.emit(
        g.floats(steps, batch, width),
        *(g.constant(g.codes(np.int8, ways, depth, 4 * size, limit=SAFE_WEIGHT)) for depth in (width, size)),
        g.maybe(g.weights(ways, 8 * size)),
        None,
        *(g.maybe(g.floats(ways, batch, size)) for _ in range(2)),
        None,
        *grids[0],
        *grids[1],
        outputs=3,
        hidden_size=size,
        direction="bidirectional" if ways == 2 else g.pick("forward", "reverse"),
    )


@recipe(*_ms("MultiHeadAttention"))
def multi_head_attention(g: Case) -> None:
    batch, heads, queries, size = *g.several(2, 1, 3), g.between(1, 9), g.size()
    past, cached_cross = g.pick((0, False), (3, False), (0, True))
    causal = 0 if cached_cross else g.flag()
    keys = queries if causal or past else g.between(2, 9)
    shape = [batch, heads, keys, size] if cached_cross else [batch, keys, heads * size]
    g.emit(
        g.floats(batch, queries, heads * size),
        g.floats(*shape),
        g.floats(*shape),
        g.maybe(g.weights(3 * heads * size)),
        _padding(g, batch, queries, past + keys),
        g.maybe(g.floats(g.pick(1, batch), g.pick(1, heads), queries, past + keys)),
        *(g.floats(batch, heads, past, size) for _ in range(2 if past else 0)),
        outputs=3 if past else 1,
        num_heads=heads,
        unidirectional=causal,
        scale=g.maybe(0.1),
    )


@recipe(*_ms("GroupQueryAttention"))
def group_query_attention(g: Case) -> None:
    shared, size, past, rotary = g.between(1, 2), g.pick(16, 32), g.pick(0, 5), g.flag()
    batch, length = g.pick((1, 4), (2, 1), (1, 1)) if past else (g.between(1, 2), g.between(2, 6))
    widths = [shared * g.between(1, 3) * size, shared * size, shared * size]
    separate = [g.floats(batch, length, width) for width in widths]
    last = [past + length - 1 - (b if past else 0) for b in range(batch)]
    g.emit(
        *(separate if g.flag() else [g.floats(batch, length, sum(widths)), None, None]),
        *(g.floats(batch, shared, past, size) for _ in range(2)),
        g.input(last, np.int32),
        g.input(past + length, np.int32),
        *(g.weights(16, pairs) if rotary else None for pairs in [g.pick(8, size // 2)] * 2),
        g.maybe(g.input(g.rng.integers(0, 16, (batch, length)))) if rotary and past else None,
        g.maybe(g.floats(g.pick(1, batch), 1, length, past + length)),
        g.maybe(g.weights(widths[0] // size)),
        outputs=3,
        num_heads=widths[0] // size,
        kv_num_heads=shared,
        do_rotary=rotary,
        rotary_interleaved=g.flag(),
        local_window_size=g.maybe(3),
        softcap=g.maybe(2.0),
        smooth_softmax=g.maybe(1),
        scale=g.maybe(0.1),
    )


@recipe(*_ms("RotaryEmbedding"))
def rotary_embedding(g: Case) -> None:
    batch, heads, length, pairs = g.several(4, 1, 4)
    size = 2 * pairs + g.pick(0, 4)
    x = g.floats(*g.pick([batch, length, heads * size], [batch, heads, length, size]))
    positions = g.ints(g.pick(np.array([3]), g.rng.integers(0, 9, (batch, length))))
    partial = {"num_heads": heads, "rotary_embedding_dim": 2 * pairs} if size > 2 * pairs else {}
    g.outputs = g.node(
        g.op, [x, positions, g.weights(9, pairs), g.weights(9, pairs)], 1, g.domain, interleaved=g.flag(), **partial
    )


@recipe(*_ms("GatherBlockQuantized"))
def gather_block_quantized(g: Case) -> None:
    rows, blocks, block, bits = g.between(1, 6), g.between(1, 3), g.pick(16, 32), g.pick(4, 8)
    data = g.constant(g.codes(np.uint8, rows, blocks * block * bits // 8))
    # ONNX Runtime 1.24 misreads zero points whose rows end in half a byte.
    zeros = g.maybe(g.constant(g.codes(np.uint8, rows, blocks * bits // 8))) if blocks * bits % 8 == 0 else None
    indices = g.input(g.rng.integers(-rows, rows, g.shape(1, 2)))
    g.emit(data, indices, g.constant(g.rng.random((rows, blocks)), g.dtype), zeros, bits=bits, block_size=block)


@recipe(*_ms("FusedMatMul"))
def fused_matmul(g: Case) -> None:
    batch, m, k, n, flip_a, flip_b = g.several(g.flag(), 1, 3), g.size(), g.size(), g.size(), g.flag(), g.flag()
    a, b = g.floats(*batch, *((k, m) if flip_a else (m, k))), g.weights(*batch, *((n, k) if flip_b else (k, n)))
    g.emit(a, b, transA=flip_a, transB=flip_b, alpha=g.maybe(0.5))


@recipe(*_ms("MatMulNBits"))
def matmul_n_bits(g: Case) -> None:
    k, n, block, bits = g.size() + 16, g.size(), g.pick(16, 32), g.pick(4, 8)
    blocks = -(-k // block)
    w = g.constant(g.codes(np.uint8, n, blocks, block * bits // 8))
    scales = g.constant(g.rng.uniform(0.01, 0.02, n * blocks), g.dtype)
    zeros = g.maybe(g.constant(g.codes(np.uint8, n * -(-blocks * bits // 8))))
    g.emit(g.floats(2, g.size(), k), w, scales, zeros, K=k, N=n, bits=bits, block_size=block)


@recipe(*_ms("QGemm", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"), half=False)
def integer_product(g: Case) -> None:
    m, k, n = g.size(), g.size(), g.size()
    flip = g.flag() if g.op == "QGemm" else 0
    x, w = g.quantized(np.uint8, m, k), g.constant(g.codes(np.int8, *((n, k) if flip else (k, n)), limit=SAFE_WEIGHT))
    scale, zero = g.grid(np.int8, 0.02, *g.pick([], [n]))
    if g.op == "QGemm":
        g.steps, bias = 1, g.maybe(g.constant(g.codes(np.int32, n, limit=2000)))
        g.emit(*x, w, scale, zero, bias, *g.pick([], g.grid(np.uint8, 0.2)), transB=flip, alpha=g.maybe(0.5))
    elif g.op == "MatMulIntegerToFloat":
        g.emit(x[0], w, x[1], scale, x[2], zero, g.maybe(g.weights(n)))
    else:
        g.emit(g.floats(m, k), w, scale, zero, g.maybe(g.weights(n)))


@recipe(*_ms("QLinearAdd", "QLinearMul", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearWhere"), half=False)
def qlinear_elementwise(g: Case) -> None:
    g.steps, shape, dtype = 1, g.shape(), g.pick(np.uint8, np.int8)
    inputs = g.quantized(dtype, *shape)
    if g.op in ("QLinearAdd", "QLinearMul", "QLinearWhere"):
        inputs += g.quantized(dtype, *g.stretchable(shape))
    if g.op == "QLinearWhere":
        inputs.insert(0, g.input(g.rng.random(shape) < 0.5))
    g.emit(*inputs, *g.grid(dtype), alpha=0.3 if g.op == "QLinearLeakyRelu" else None)


@recipe(*_ms("QLinearSoftmax"), half=False)
def qlinear_softmax(g: Case) -> None:
    g.steps, shape = 1, [size + 2 for size in g.shape(2)]
    output = [g.constant(1 / 256, np.float32), g.constant(0, np.uint8)]
    g.emit(*g.quantized(np.uint8, *shape), *output, axis=g.between(-1, len(shape) - 1), opset=g.pick(11, 13))


@recipe(*_ms("QLinearConcat"), half=False)
def qlinear_concat(g: Case) -> None:
    g.steps, shape, dtype = 1, g.shape(), g.pick(np.uint8, np.int8)
    parts = [name for _ in range(g.between(1, 3)) for name in g.quantized(dtype, *shape)]
    g.emit(*g.grid(dtype), *parts, axis=g.axis(len(shape)))


@recipe(*_ms("QLinearAveragePool", "QLinearGlobalAveragePool"), half=False)
def qlinear_pool(g: Case) -> None:
    g.steps, dtype, (space, attrs) = 1, g.pick(np.uint8, np.int8), window(g, dilated=False)
    attrs = {**attrs, "count_include_pad": g.flag()} if g.op == "QLinearAveragePool" else {}
    g.emit(*g.quantized(dtype, 2, g.size(), *space), *g.grid(dtype, 0.01), **attrs)
