"""Recipes for products, convolutions, pools, normalisations, recurrences, attention and transforms."""

from typing import Any

import numpy as np

from harness.differential.case import Case, recipe

# Larger int8 weights saturate in ONNX Runtime on x86 without VNNI.
SAFE_WEIGHT = 63


def _matrices(g: Case, *, empty: bool = False) -> tuple[list[int], list[int]]:
    batch, (m, k, n) = g.several(g.between(0, 2), 1, 3), (g.size() for _ in range(3))
    if empty and g.random.random() < 0.15:
        return g.pick(([0, k], [k, n]), ([m, 0], [0, n]))
    return [*g.stretchable(batch), m, k], [*g.pick([], g.stretchable(batch)), k, n]


@recipe("MatMul")
def matmul(g: Case) -> None:
    a, b = _matrices(g, empty=True)
    g.emit(g.floats(*g.pick(a, a, a, a[-1:])), g.weights(*g.pick(b, b, b, b[-2:-1])))


@recipe("Gemm")
def gemm(g: Case) -> None:
    m, k, n, flip_a, flip_b = g.size(), g.size(), g.size(), g.flag(), g.flag()
    a, b = g.floats(*((k, m) if flip_a else (m, k))), g.weights(*((n, k) if flip_b else (k, n)))
    c = None if g.flag(11) else g.weights(*g.stretchable([m, n]))
    g.emit(a, b, c, transA=flip_a, transB=flip_b, alpha=g.maybe(0.5), beta=g.maybe(2.0))


@recipe("MatMulInteger", "QLinearMatMul", since=10, half=False)
def integer_matmul(g: Case) -> None:
    (a, b), dtype = _matrices(g), g.pick(np.uint8, np.int8)
    x, w = g.quantized(dtype, *a), g.operand(g.codes(np.int8, *b, limit=SAFE_WEIGHT))
    scale, zero = g.grid(np.int8, 0.02, *g.pick([], b[-1:] if len(b) == 2 else []))
    if g.op == "MatMulInteger":
        g.emit(x[0], w, x[2], zero)
    else:
        g.steps = 1
        g.emit(*x, w, scale, zero, *g.grid(dtype, 0.2))


def window(g: Case, *, dilated: bool = True) -> tuple[list[int], dict[str, Any]]:
    """Return the spatial shape of an input, and the attributes of a window that fits in it."""
    axes = g.pick(1, 2, 2, 2, 3)
    kernel = g.pick([1] * axes, [3] * axes, g.several(axes, 1, 4))
    attrs: dict[str, Any] = {"kernel_shape": kernel, "strides": g.maybe(g.several(axes, 1, 3))}
    if g.random.random() < 0.2:
        attrs["auto_pad"] = g.pick("SAME_UPPER", "SAME_LOWER", "VALID")
        attrs["strides"] = [g.between(1, size) for size in kernel]
    else:
        attrs["pads"] = g.maybe([g.between(0, size - 1) for size in kernel * 2])
        attrs["dilations"] = g.maybe(g.several(axes, 1, 2)) if dilated else None
    return [2 * size + g.between(0, 24 // axes**2 + 2) for size in kernel], attrs


def _channels(g: Case) -> tuple[int, int, int]:
    """Return a number of groups, and the inputs and outputs of each."""
    return g.pick((1, g.size(), g.size()), (g.size(), 1, g.pick(1, 1, 2)), (g.between(2, 3), g.between(2, 9), 5))


@recipe("Conv")
def conv(g: Case) -> None:
    (space, attrs), (groups, inputs, outputs) = window(g), _channels(g)
    x, w = (
        g.floats(g.between(1, 2), groups * inputs, *space),
        g.weights(groups * outputs, inputs, *attrs["kernel_shape"]),
    )
    g.emit(x, w, g.maybe(g.weights(groups * outputs)), group=groups, **attrs)


@recipe("ConvTranspose")
def conv_transpose(g: Case) -> None:
    (space, attrs), (groups, inputs, outputs) = window(g), _channels(g)
    if "pads" in attrs and attrs["strides"]:
        attrs["output_padding"] = g.maybe([g.between(0, stride - 1) for stride in attrs["strides"]])
    x, w = (
        g.floats(g.between(1, 2), groups * inputs, *space),
        g.weights(groups * inputs, outputs, *attrs["kernel_shape"]),
    )
    g.emit(x, w, g.maybe(g.weights(groups * outputs)), group=groups, **attrs)


@recipe("ConvInteger", "QLinearConv", since=10, half=False)
def integer_conv(g: Case) -> None:
    (space, attrs), (groups, inputs, outputs) = window(g), _channels(g)
    dtype, filters = g.pick(np.uint8, np.int8), groups * outputs
    x = g.quantized(dtype, g.between(1, 2), groups * inputs, *space)
    w = g.operand(g.codes(np.int8, filters, inputs, *attrs["kernel_shape"], limit=SAFE_WEIGHT))
    zero = g.constant(g.pick(0, 0, 3), np.int8)
    if g.op == "ConvInteger":
        g.emit(x[0], w, x[2], zero, group=groups, **attrs)
        return
    g.steps = 1
    scale, bias = g.grid(np.int8, 0.02, *g.pick([], [filters]))[0], g.constant(g.codes(np.int32, filters, limit=2000))
    g.emit(*x, w, scale, zero, *g.grid(dtype, 0.2), g.maybe(bias), group=groups, **attrs)


@recipe("MaxPool", "AveragePool", "LpPool")
def pool(g: Case) -> None:
    space, attrs = window(g, dilated=g.opset >= {"MaxPool": 10, "LpPool": 18, "AveragePool": 19}[g.op])
    if "pads" in attrs:
        attrs["ceil_mode"] = g.maybe(1, since=18 if g.op == "LpPool" else 10)
    if g.op == "AveragePool":
        attrs["count_include_pad"] = g.flag()
        # From opset 19 ONNX Runtime counts the padding of the wrong axis. Where pads are even it is the better judge:
        # the reference evaluator shifts the windows when the last one hangs over by two.
        uneven = len(set(attrs.get("pads") or [])) > 1 or "SAME" in (attrs.get("auto_pad") or "")
        g.by_standard = bool(attrs["count_include_pad"]) and g.opset >= 19 and len(space) > 1 and uneven
    g.emit(g.floats(g.between(1, 2), g.size(), *space), outputs=1 + (g.op == "MaxPool" and g.flag(8)), **attrs)


@recipe("GlobalAveragePool", "GlobalMaxPool")
def global_pool(g: Case) -> None:
    g.emit(g.floats(*g.shape(3, 5)))


@recipe("BatchNormalization")
def batch_norm(g: Case) -> None:
    shape = g.shape(2)
    g.emit(
        g.floats(*shape), *(g.weights(shape[1]) for _ in range(3)), g.uniform(0.5, 2, shape[1]), epsilon=g.maybe(0.1)
    )


@recipe("InstanceNormalization")
@recipe("GroupNormalization", since=21)
def group_norm(g: Case) -> None:
    groups = g.between(1, 3)
    channels = groups * g.between(1, 3)
    x = g.floats(2, channels, 5, *g.shape(0, 2))
    g.emit(x, g.weights(channels), g.weights(channels), num_groups=groups if g.op == "GroupNormalization" else None)


@recipe("LayerNormalization", "SimplifiedLayerNormalization", since=17)
@recipe("RMSNormalization", since=23)
def layer_norm(g: Case) -> None:
    shape = [*g.shape(0, 3), g.size() + 3]
    axis = g.axis(len(shape))
    bias = g.maybe(g.weights(*shape[axis:])) if g.op == "LayerNormalization" else None
    g.emit(g.floats(*shape), g.weights(*shape[axis:]), bias, axis=axis, epsilon=g.maybe(0.1))


@recipe("LpNormalization")
def lp_norm(g: Case) -> None:
    shape = g.shape()
    g.emit(g.input(g.rng.integers(-2, 2, shape), g.dtype), axis=g.axis(len(shape)), p=g.between(1, 2))


@recipe("MeanVarianceNormalization", since=9, half=False)
def mean_variance_norm(g: Case) -> None:
    g.emit(g.floats(2, 3, 5, g.size()), axes=g.pick(None, [2, 3], [1, 2, 3]))


@recipe("LRN")
def lrn(g: Case) -> None:
    g.emit(g.floats(*g.shape(4, 4)), size=g.pick(1, 3, 5), alpha=0.3, beta=g.maybe(0.5), bias=g.maybe(2.0))


@recipe("Einsum", since=12)
def einsum(g: Case) -> None:
    sizes = dict(zip("abcdE", [g.size(), *g.several(4, 1, 5)], strict=True))
    terms = ["".join(g.random.sample(list(sizes), g.between(1, 3))) for _ in range(g.between(1, 3))]
    letters, batch = sorted(set("".join(terms))), g.several(g.flag(), 1, 3)
    dots, kept = "..." * len(batch), "".join(g.random.sample(letters, g.between(0, len(letters))))
    output = g.pick(f"->{dots}{kept}", f" -> {kept}{dots}", "->" + dots if "E" in letters else "")
    equation = ",".join(dots + term for term in terms) + output
    g.emit(*(g.floats(*batch, *(sizes[letter] for letter in term)) for term in terms), equation=equation)


@recipe("Det", since=11, half=False)
def det(g: Case) -> None:
    n = g.between(1, 5)
    g.emit(g.input(g.rng.normal(size=[*g.shape(0, 2), n, n]) + 3 * np.eye(n), g.dtype))


@recipe("RNN", "GRU", "LSTM", half=False)
def recurrent(g: Case) -> None:
    gates, steps, batch, width, size = {"RNN": 1, "GRU": 3, "LSTM": 4}[g.op], *g.several(2, 1, 4), g.size(), g.size()
    direction, lstm = g.pick("forward", "reverse", "bidirectional"), g.op == "LSTM"
    ways = 2 if direction == "bidirectional" else 1
    attrs: dict[str, Any] = {"hidden_size": size, "direction": direction, "clip": g.maybe(0.8)}
    if g.op != "RNN":
        attrs["input_forget" if lstm else "linear_before_reset"] = g.flag()
        if g.flag():
            attrs["activations"] = ["HardSigmoid", "Softsign", "Tanh"][: gates - 1] * ways
            attrs |= {"activation_alpha": [0.3, 0.1][:ways], "activation_beta": [0.4, 0.6][:ways]}
    g.emit(
        g.floats(steps, batch, width),
        g.weights(ways, gates * size, width),
        g.weights(ways, gates * size, size),
        g.maybe(g.weights(ways, 2 * gates * size)),
        g.maybe(g.input(g.several(batch, 1, steps), np.int32)),
        g.maybe(g.floats(ways, batch, size)),
        g.maybe(g.floats(ways, batch, size)) if lstm else None,
        g.maybe(g.weights(ways, 3 * size)) if lstm else None,
        outputs=2 + lstm,
        **attrs,
    )


@recipe("Attention", since=23, half=False)  # in float16, ONNX Runtime 1.24 gives NaN on some runs
def attention(g: Case) -> None:
    batch, shared, queries, keys, size = *g.several(2, 1, 2), g.size(), g.size(), g.size()
    heads, past, flat = shared * g.between(1, 3), g.pick(0, 3), g.flag()
    operands = [(heads, queries), (shared, keys), (shared, keys)]
    inputs = [g.floats(batch, n, count * size) if flat else g.floats(batch, count, n, size) for count, n in operands]
    shape = [*g.pick([], [batch, 1], [1, 1], [batch, heads] if heads == shared else []), queries, past + keys]
    visible = g.rng.random(shape) < 0.7
    visible[..., 0] = True
    g.emit(
        *inputs,
        g.pick(None, g.floats(*shape), g.input(visible)),
        *(g.floats(batch, shared, past, size) for _ in range(2 if past else 0)),
        outputs=3 if past else 1,
        q_num_heads=heads if flat else None,
        kv_num_heads=shared if flat else None,
        is_causal=g.flag() if queries > 1 else 0,  # ONNX Runtime ignores it for a single query
        scale=g.maybe(0.3),
    )


@recipe("RotaryEmbedding", since=23)
def rotary_embedding(g: Case) -> None:
    batch, heads, length, pairs, flat = *g.several(4, 1, 4), g.flag()
    size = 2 * pairs + g.pick(0, 4)
    x = g.floats(batch, length, heads * size) if flat else g.floats(batch, heads, length, size)
    positions = g.maybe(g.ints(g.rng.integers(0, 9, (batch, length))))
    cache = [9, pairs] if positions else [batch, length, pairs]
    g.emit(
        x,
        g.weights(*cache),
        g.weights(*cache),
        positions,
        num_heads=heads,
        rotary_embedding_dim=2 * pairs,
        interleaved=g.flag(),
    )


@recipe("DFT", since=17, half=False)
def dft(g: Case) -> None:
    shape, parts, inverse = [2, *g.several(g.between(1, 2), 2, 12)], g.between(1, 2), g.flag()
    axis, length = g.between(1, len(shape) - 1), g.maybe(g.constant(g.pick(4, 16), np.int64))
    given = g.since(20, g.constant(axis, np.int64))
    onesided = g.flag() if parts == 1 and not inverse else 0
    g.emit(g.floats(*shape, parts), length, given, axis=None if given else axis, inverse=inverse, onesided=onesided)


@recipe("STFT", since=17, half=False)
def stft(g: Case) -> None:
    length = g.pick(6, 8, 16)
    step, frame = g.constant(g.between(1, 5), np.int64), g.constant(length, np.int64)
    g.emit(g.floats(2, g.between(16, 40), 1), step, g.maybe(g.weights(length)), frame, onesided=g.flag())
