"""ONNX Runtime's own fusions, made before quantization or after it, keep no weighted layer in float."""

import numpy as np
import onnx
import pytest
from onnx import helper

from harness import graphs, ort
from harness.arrays import worst_sqnr

ATTEND = "com.microsoft.Attention<num_heads=2"
EMBED = "com.microsoft.EmbedLayerNormalization"
CONV = "com.microsoft.FusedConv<activation"

# Each case computes t, and has that many products.
CASES = [
    (1, f't = {CONV}="Relu">(image, filters, eight, image)'),
    (1, f't = {CONV}="Clip", activation_params=[-0.5, 0.7]>(image, filters)'),
    (1, f't = {CONV}="HardSigmoid", activation_params=[0.3, 0.4]>(image, filters, eight)'),
    (1, 'r = Flatten<axis=2>(x)  t = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.3>(r, qkv)'),
    (1, "t = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, rows)"),
    (3, f"t = {ATTEND}>(x, qkv, biases, mask)"),
    (3, f"t = {ATTEND}, qkv_hidden_sizes=[6, 6, 12], scale=0.2>(x, qkv, biases)"),
    (3, f'a, p = {ATTEND}, unidirectional=1>(x, qkv, biases, "", past)  q = Flatten<axis=0>(p)'
        "  b = Flatten<axis=0>(a)  t = Concat<axis=1>(b, q)"),
    (3, f"e, n = {EMBED}(ids, mask, table, table, table, eight, eight, mask)  t = {ATTEND}>(e, qkv, biases, n)"),
    (0, f'e, n, s = {EMBED}(ids, "", table, table, "", eight, eight, "", ids)  t = Sub(e, s)'),
]  # fmt: skip


@pytest.mark.parametrize(("layers", "body"), CASES)
def test_fused_weights_are_quantized(qtool, trial, tmp_path, rng, layers, body):
    constants = {
        "filters": graphs.weights(rng, 8, 8, 1),
        "eight": rng.uniform(0.5, 1, 8),
        "qkv": graphs.weights(rng, 24, 8).T,
        "biases": rng.normal(size=24),
        "rows": graphs.weights(rng, 5, 8),
        "table": rng.normal(size=(512, 8)),
    }
    inputs = "float[2, 3, 8] x, float[2, 8, 3] image, float[2, 2, 2, 1, 4] past, int32[2, 3] ids, int32[2, 3] mask"
    text = f"g ({inputs}) => (float[a, b] y) {{ {body}  y = Flatten(t) }}"
    model = graphs.parse(text, **{name: value for name, value in constants.items() if name in body})
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    feeds = graphs.uniform_feeds(rng, x=(2, 3, 8), image=(2, 8, 3), past=(2, 2, 2, 1, 4))
    for feed in feeds:
        feed |= {"ids": rng.integers(0, 512, (2, 3), np.int32), "mask": np.int32([[1, 1, 1], [1, 1, 0]])}

    prepared = tmp_path / "prepared.onnx"
    qtool("prepare", graphs.save(model, tmp_path / "float.onnx"), "-o", prepared)
    assert worst_sqnr(ort.run(model, feeds), ort.run(onnx.load(prepared), feeds)) >= 80

    result = trial(model, feeds)
    result.assert_good("y", layers=layers)
    assert not result.graph.of_type("EmbedLayerNormalization")


@pytest.mark.parametrize("opset", [22, 23])
def test_linear_layers_of_fixed_shape_run_on_integers(trial, rng, opset):
    """ONNX Runtime fuses each into a Gemm behind a Reshape, across which it moves no DQ from opset 23 on."""
    text = "g (float[1, 5, 16] x) => (float[1, 5, 16] y) { t = MatMul(x, w)  y = Add(t, b) }"
    model = graphs.parse(text, opset=opset, ir_version=10, w=graphs.weights(rng, 16, 16), b=rng.normal(size=16))
    result = trial(model, graphs.uniform_feeds(rng, x=(1, 5, 16)))
    result.assert_good("y", layers=1)
    assert not {"Gemm", "MatMul"} & set(ort.optimized_ops(result.path))
