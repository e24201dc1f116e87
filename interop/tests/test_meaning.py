"""What a model means survives quantization, as ONNX Runtime judges it."""

import numpy as np
import onnx
import pytest

from harness import graphs, ort
from harness.arrays import save_feeds, sqnr

STATIC = "format: 1\nextends: int8\ndefault: {mode: static}\n"


@pytest.fixture
def quantize(qtool, tmp_path):
    """quantize(model, recipe, feeds, *flags) returns the result's path and what was printed."""

    def run(model, recipe, feeds=None, *flags):
        if "\n" in recipe:
            (tmp_path / "r.yaml").write_text(recipe)
            recipe = tmp_path / "r.yaml"
        data = ("--data", save_feeds(tmp_path / "data", feeds)) if feeds else ()
        source, out = graphs.save(model, tmp_path / "float.onnx"), tmp_path / "q.onnx"
        done = qtool("quantize", source, "--recipe", recipe, "-o", out, *data, *flags)
        ort.check(out)
        return out, done.stdout + done.stderr

    return run


def assert_tracks(source, result, feeds, least=25):
    want = np.stack([run["y"] for run in ort.run(source, feeds, optimize=False)])
    for optimize in (True, False):
        got = np.stack([run["y"] for run in ort.run(result, feeds, optimize=optimize)])
        assert got.shape == want.shape
        assert sqnr(want, got) >= least, optimize


def count(path, op):
    return sum(node.op_type == op for node in onnx.load(path).graph.node)


def with_foreign(rng):
    text = """g (float[4,64] x) => (float[4,64] y) {
        a = MatMul(x, u)  b = acme.Squash(a)  c = MatMul(b, v)  y = acme.Squash(c) }"""
    model = graphs.parse(text, u=graphs.weights(rng, 64, 64), v=graphs.weights(rng, 64, 64))
    model.opset_import.add(domain="acme", version=1)
    return model


def as_standard(model):
    for node in model.graph.node:
        if node.domain == "acme":
            node.domain, node.op_type = "", "Tanh"
    return model


@pytest.mark.parametrize("recipe", ["int8", STATIC, "dynamic", "int4-weights"])
def test_layers_on_both_sides_of_a_foreign_operator_shrink(quantize, rng, recipe):
    model, feeds = with_foreign(rng), graphs.uniform_feeds(rng, x=(4, 64))
    out, printed = quantize(model, recipe, feeds)
    assert count(out, "Squash") == 2
    assert out.stat().st_size < 0.4 * model.ByteSize()
    assert "NOT CHECKED" in printed
    assert ("to calibrate what follows" in printed) == ("int8" in recipe)
    assert_tracks(as_standard(model), as_standard(onnx.load(out)), feeds, 15)


@pytest.mark.parametrize("recipe", ["int8", "dynamic", "int4-weights"])
def test_an_optional_input_can_still_be_fed(quantize, qtool, tmp_path, rng, recipe):
    text = "g (float[4,64] x, float[64] gain) => (float[4,64] y) { a = MatMul(x, w)  y = Mul(a, gain) }"
    model, feeds = (
        graphs.parse(text, w=graphs.weights(rng, 64, 64), gain=np.ones(64)),
        graphs.uniform_feeds(rng, x=(4, 64)),
    )
    out, _ = quantize(model, recipe, feeds)
    assert_tracks(model, out, feeds, 18)
    assert_tracks(model, out, [feed | {"gain": np.float32(rng.normal(0, 9, 64))} for feed in feeds], 18)

    data, prepared, stats = ("--data", tmp_path / "data"), tmp_path / "p.onnx", tmp_path / "p.stats"
    qtool("prepare", tmp_path / "float.onnx", "--recipe", recipe, *data, "-o", prepared)
    qtool("calibrate", prepared, *data, "-o", stats)
    qtool("convert", prepared, "--stats", stats, "-o", tmp_path / "staged.onnx")
    assert (tmp_path / "staged.onnx").read_bytes() == out.read_bytes()


def test_freezing_weights_that_are_inputs_is_said(quantize, rng):
    text = "g (float[4,64] x, float[64,64] w) => (float[4,64] y) { y = MatMul(x, w) }"
    out, printed = quantize(graphs.parse(text, w=graphs.weights(rng, 64, 64)), "dynamic")
    assert "frozen, and can no longer be fed (w)" in printed
    assert count(out, "MatMulInteger") == 1


@pytest.mark.parametrize(
    "recipe", ["int4-weights", "format: 1\nextends: int8\ndefault: {mode: static, rounding: gptq}\n"]
)
def test_pruned_weights_stay_zero(quantize, rng, recipe):
    w = graphs.weights(rng, 64, 64)
    w[0::4] = w[3::4] = 0
    mix = rng.normal(size=(8, 64))
    feeds = [{"x": np.float32(rng.normal(size=(64, 8)) @ mix + 0.2 * rng.normal(size=(64, 64)))} for _ in range(8)]
    out, _ = quantize(graphs.parse("g (float[64,64] x) => (float[64,64] y) { y = MatMul(x, w) }", w=w), recipe, feeds)
    (rows,) = ort.run(out, [{"x": 4 * np.eye(64, dtype=np.float32)}])
    assert np.abs(rows["y"][w == 0]).max() < 1e-6
    assert rows["y"][w != 0].any()


@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape=[3,3], strides=[2,2], ceil_mode=1",
        "kernel_shape=[3,2], strides=[3,3], pads=[1,1,1,1], ceil_mode=1",
        "kernel_shape=[3,3], pads=[0,0,2,1]",
    ],
)
def test_raising_the_opset_keeps_a_pools_divisor(quantize, rng, window):
    text = f"""g (float[1,8,8,8] x) => (float[1,8,h,w] y) {{
        a = Conv(x, k)  b = Abs(a)  y = AveragePool<count_include_pad=1, {window}>(b) }}"""
    model, feeds = graphs.parse(text, k=graphs.weights(rng, 8, 8, 1, 1)), graphs.uniform_feeds(rng, x=(1, 8, 8, 8))
    out, _ = quantize(model, "int16-activations", feeds)
    assert onnx.load(out).opset_import[0].version == 21
    assert_tracks(model, out, feeds, 38)


@pytest.mark.parametrize("recipe", ["dynamic", STATIC, "int8-weights"])
@pytest.mark.parametrize("product", ["MatMul", "Gemm"])
def test_a_bias_of_higher_rank_keeps_its_axes(quantize, rng, recipe, product):
    text = f"g (float[4,64] x) => (float[1,4,64] y) {{ a = {product}(x, w)  y = Add(a, b) }}"
    model = graphs.parse(text, w=graphs.weights(rng, 64, 64), b=rng.normal(size=(1, 1, 64)))
    feeds = graphs.uniform_feeds(rng, x=(4, 64))
    assert_tracks(model, quantize(model, recipe, feeds)[0], feeds)


def test_trained_scales_cross_a_transpose_without_a_second_pair(quantize, rng):
    text = """g (float[1,8,6,6] x) => (float[1,8,6,6] y) {
        a = Conv(x, u)  b = Transpose<perm=[0,2,3,1]>(a)
        q = QuantizeLinear(b, s, z)  d = DequantizeLinear(q, s, z)
        e = Transpose<perm=[0,3,1,2]>(d)  y = Conv(e, v) }"""
    u, v = graphs.weights(rng, 8, 8, 1, 1), graphs.weights(rng, 8, 8, 1, 1)
    model, feeds = graphs.parse(text, u=u, v=v, s=0.02, z=np.int8(0)), graphs.uniform_feeds(rng, x=(1, 8, 6, 6))
    out, _ = quantize(model, STATIC, feeds)
    assert count(out, "QuantizeLinear") == 3  # the input's, the trained one and the output's
    assert ort.optimized_ops(out)["QLinearConv"] == 2
    assert_tracks(model, out, feeds)


@pytest.mark.parametrize("recipe", ["dynamic", STATIC])
def test_a_spectrum_keeps_its_faint_bins(quantize, rng, recipe):
    text = """g (float[8,64] x) => (float[8,32] y) {
        f = MatMul(x, basis)  p = Mul(f, f)  m = MatMul(p, bank)  l = Log(m)  y = MatMul(l, w) }"""
    time = np.arange(64)
    basis = np.cos(np.outer(time, time + 0.5) * np.pi / 64) * np.hanning(64)[:, None]
    model = graphs.parse(text, basis=basis, bank=np.repeat(np.eye(16), 4, 0), w=graphs.weights(rng, 16, 32))
    tones = np.sin(rng.uniform(0.1, 3, (8, 8, 1)) * time) + 1e-3 * rng.normal(size=(8, 8, 64))
    feeds = [{"x": np.float32(tone)} for tone in tones]
    out, printed = quantize(model, recipe, feeds)
    assert "2 MatMul" in next(line for line in printed.splitlines() if "spectrum" in line)
    assert_tracks(model, out, feeds)
