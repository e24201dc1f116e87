"""Small float models, each around a construct that some target gets wrong or refuses once it is quantized."""

import re

import numpy as np
import onnx

from harness import graphs
from harness.arrays import Feed

_IMAGE, _ROWS, _SEQUENCE = (1, 16, 9, 9), (4, 64), (1, 6, 64)


def _between(nodes: str) -> tuple[tuple[int, ...], str]:
    """Put nodes, which compute n from a, between two convolutions."""
    return _IMAGE, f"a = Conv(x, w1, b1) {nodes} y = Conv(n, w2, b2)"


_MLP = "a = MatMul(x, m1) b = Add(a, c1) r = Relu(b) n = MatMul(r, m2) y = Add(n, c2)"
_PLAIN = ("Relu", "Abs", "Neg", "Exp", "Elu", "Sigmoid", "Tanh", "HardSwish", "Softmax", "GlobalMaxPool")
_CASES = {
    **{op: _between(f"n = {op}(a)") for op in _PLAIN},
    "PRelu": _between("n = PRelu(a, slopes)"),
    "Div": _between("s = Sigmoid(a) d = Add(s, two) n = Div(a, d)"),
    "Max": _between("s = Conv(x, w3) n = Max(a, s)"),
    "Pad": _between("p = Pad(a, pads) n = Tanh(p)"),
    "Pad-MaxPool": _between("p = Pad(a, pads) n = MaxPool<kernel_shape=[2,2]>(p)"),
    **{f"Pad-{mode}": _between(f'n = Pad<mode="{mode}">(a, uneven)') for mode in ("edge", "reflect")},
    "Clip-above-zero": _between("n = Clip(a, half, two)"),
    "lone-Clip": _between("t = Tanh(a) n = Clip(t, half, two)"),
    "Clip-after-Relu6": _between("c = Clip(a, zero, two) p = MaxPool<kernel_shape=[2,2]>(c) n = Clip(p, half, two)"),
    "Clip-below-zero": _between("n = Clip(a, minus, fraction)"),
    "Clip-Relu": _between("c = Clip(a, minus, two) n = Relu(c)"),
    "ReduceMax": _between("n = ReduceMax<axes=[2,3]>(a)"),
    "ReduceMin": _between("n = ReduceMin<axes=[2,3]>(a)"),
    "Relu-ReduceMax": _between("r = Relu(a) n = ReduceMax<axes=[2,3]>(r)"),
    "Relu-GlobalMaxPool": _between("r = Relu(a) n = GlobalMaxPool(r)"),
    "MaxPool": _between("n = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(a)"),
    "AveragePool": _between("n = AveragePool<kernel_shape=[2,2], strides=[2,2]>(a)"),
    "AveragePool-ceil": _between("n = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(a)"),
    "AveragePool-ceil-padded": _between(
        "n = AveragePool<kernel_shape=[3,3], strides=[3,3], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(a)"
    ),
    "AveragePool-tiled": _between(
        "n = AveragePool<kernel_shape=[3,3], strides=[3,3], pads=[1,1,1,1], count_include_pad=1>(a)"
    ),
    "AveragePool-smoothing": _between("n = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(a)"),
    "Pad-AveragePool": _between("p = Pad(a, pads) n = AveragePool<kernel_shape=[3,3], strides=[3,3]>(p)"),
    "AveragePool-uneven": _between("n = AveragePool<kernel_shape=[3,3], pads=[1,1,0,0], count_include_pad=1>(a)"),
    **{
        f"Resize-{mode}": _between(
            f'n = Resize<nearest_mode="{mode}", coordinate_transformation_mode="asymmetric">(a, , twice)'
        )
        for mode in ("ceil", "floor", "round_prefer_ceil", "round_prefer_floor")
    },
    "Resize": _between("n = Resize(a, , twice)"),
    "Resize-linear": _between('n = Resize<mode="linear">(a, , twice)'),
    "ConvTranspose": _between("n = ConvTranspose<strides=[2,2]>(a, up)"),
    "ConvTranspose-grouped": _between("n = ConvTranspose<strides=[2,2], group=2>(a, halves)"),
    "ConvTranspose-depthwise": _between("n = ConvTranspose<strides=[2,2], group=16>(a, singles)"),
    "Gather-negative": _between("n = Gather<axis=2>(a, indices)"),
    "Conv": _between("n = Conv(a, w3)"),
    "residual": _between("c = Conv(a, w3) s = Add(c, a) n = Relu(s)"),
    "MatMul-rows": (_ROWS, _MLP),
    "MatMul-row": ((1, 64), _MLP),
    "MatMul-bare": (_ROWS, "a = MatMul(x, m1) r = Relu(a) y = MatMul(r, m2)"),
    "MatMul-chain": (_ROWS, "a = MatMul(x, m1) n = MatMul(a, m2) y = MatMul(n, m3)"),
    "MatMul-sequence": (_SEQUENCE, _MLP),
    "MatMul-ragged": ((4, 200), "n = MatMul(x, ragged) y = MatMul(n, m2)"),
    "Gemm": (_ROWS, "a = Gemm<transB=1>(x, m1, c1) r = Relu(a) y = Gemm(r, m2, c2)"),
    "attention": (
        _SEQUENCE,
        "q = MatMul(x, m1) k = MatMul(x, m2) t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) p = Softmax(s) "
        "n = MatMul(p, x) y = MatMul(n, m3)",
    ),
    "LayerNormalization": (_SEQUENCE, "a = MatMul(x, m1) n = LayerNormalization(a, c1, c2) y = MatMul(n, m2)"),
}
NAMES = list(_CASES)


def build(name: str) -> tuple[onnx.ModelProto, list[Feed]]:
    """Return a model and its samples."""
    shape, body = _CASES[name]
    rng = np.random.default_rng(0)
    constants = {
        **{key: graphs.weights(rng, 16, 16, 1, 1) * 2 for key in ("w1", "w2", "w3")},
        **{key: graphs.weights(rng, 64, 64) for key in ("m1", "m2", "m3")},
        **{key: rng.normal(0, 0.3, size) for key, size in {"b1": 16, "b2": 16, "c1": 64, "c2": 64}.items()},
        **{key: graphs.weights(rng, 16, size, 2, 2) for key, size in {"up": 16, "halves": 8, "singles": 1}.items()},
        "ragged": graphs.weights(rng, 200, 64),
        "slopes": rng.uniform(0, 0.5, (16, 1, 1)),
        "twice": np.array([1.0, 1, 2, 2]),
        "pads": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
        "uneven": np.array([0, 0, 4, 3, 0, 0, 4, 5]),
        "indices": np.array([0, -1]),
        **{
            key: np.array(value)
            for key, value in {"zero": 0.0, "fraction": -0.25, "half": 0.5, "two": 2.0, "minus": -1.0}.items()
        },
    }
    used = {key: value for key, value in constants.items() if re.search(rf"\b{key}\b", body)}
    unknown = ",".join("?" * len(shape))
    model = graphs.parse(
        f"g (float{list(shape)} x) => (float[{unknown}] y) {{ {body} }}", opset=17, ir_version=8, **used
    )
    return model, graphs.uniform_feeds(rng, x=shape)
