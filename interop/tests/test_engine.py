"""The engine's control flow, functions and fusions against ONNX Runtime."""

import numpy as np
import pytest

from harness import graphs, ort
from harness.arrays import save_feeds

COUNTED_LOOP = """
g (float[2] x, int64 n) => (float[2] last, float[n, 2] all) {
    last, all = Loop (n, "", x) <body = b (int64 i, bool c, float[2] v) => (bool more, float[2] w, float[2] row) {
        w = Mul (v, x)
        row = Identity (v)
        more = Less (i, two)
    }>
}"""

NESTED = """
g (float[2] x, int64 n) => (float[2] y) {
    outer = Neg (x)
    y = Loop (n, yes, x) <body = b (int64 i, bool c, float[2] v) => (bool more, float[2] w) {
        more = Identity (c)
        even = Equal (i, two)
        w = If (even) <
            then_branch = t () => (float[2] a) { a = Add (v, outer) },
            else_branch = e () => (float[2] r) {
                r = Loop (i, yes, v) <body = d (int64 j, bool k, float[2] u) => (bool again, float[2] z) {
                    again = Identity (k)
                    s = Tanh (u)
                    z = Sub (s, outer)
                }>
            }>
    }>
}"""

SEQUENCE_LOOP = """
g (float[2] x, int64 n) => (float[m] y) {
    start = SequenceConstruct (x)
    list = Loop (n, yes, start) <body = b (int64 i, bool c, seq(float[k]) s) => (bool more, seq(float[k]) t) {
        more = Identity (c)
        item = SequenceAt (s, i)
        grown = Concat <axis = 0> (item, x)
        t = SequenceInsert (s, grown)
    }>
    mapped = SequenceMap (list) <body = f (float[k] v) => (float[k] w) { w = Softmax (v) }>
    y = ConcatFromSequence <axis = 0> (mapped)
}"""

SCAN_BODY = "b (float[2] s, float[2] v) => (float[2] t, float[2] u) { t = Sub (v, s) u = Mul (t, v) }"

SCAN = f"""
g (float[2] s0, float[2, 5] x) => (float[2] last, float[2, 5] all) {{
    last, all = Scan (s0, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1], body = {SCAN_BODY}>
}}"""

BATCHED_SCAN = f"""
g (float[2, 2] s0, float[2, 4, 2] x) => (float[2, 2] last, float[2, 4, 2] all) {{
    last, all = Scan (lengths, s0, x) <num_scan_inputs = 1, directions = [1], body = {SCAN_BODY}>
}}"""

FUNCTIONS = """
g (float[3, 4] x) => (float[3, 4] y, float[3, 4] z) {
    y = local.Twice <slope = 0.3> (x)
    z = local.Once <rate = 0.7> (y)
}
<domain: "local", opset_import: ["": 17]>
Once <rate> (x) => (y) { y = LeakyRelu <alpha: float = @rate> (x) }
<domain: "local", opset_import: ["": 17, "local": 1]>
Twice <slope> (x) => (y) {
    half = local.Once <rate: float = @slope> (x)
    y = local.Once <rate: float = @slope> (half)
}"""

FUSED = """
g (float[2, 5, 8] x) => (float[2, 5, 8] y) {
    p = MatMul (x, w)  q = Add (bias, p)  r = Add (q, x)  s = Relu (r)
    mean = ReduceMean <axes = [-1]> (s)  d = Sub (s, mean)  dd = Mul (d, d)  var = ReduceMean <axes = [-1]> (dd)
    ve = Add (var, epsilon)  sd = Sqrt (ve)  unit = Div (d, sd)  gained = Mul (unit, bias)  t = Add (gained, bias)
    u = Div (t, root)  e = Erf (u)  e1 = Add (e, one)  te = Mul (t, e1)  gelu = Mul (te, half)
    m = Mul (gelu, root)  a = Add (m, half)  gate = Sigmoid (a)  silu = Mul (a, gate)
    quantized = QuantizeLinear (silu, step, zero)  y = DequantizeLinear (quantized, step, zero)
}"""


def assert_agrees(qtool, tmp_path, model, feeds):
    path = graphs.save(model, tmp_path / "model.onnx")
    results = qtool.outputs(path, save_feeds(tmp_path / "data", feeds))
    for want, got in zip(ort.run(path, feeds, optimize=False), results, strict=True):
        for name in want:
            np.testing.assert_allclose(got[name], want[name], rtol=1e-5, atol=1e-6, strict=True, err_msg=name)


@pytest.mark.parametrize("text", [COUNTED_LOOP, NESTED, SEQUENCE_LOOP], ids=["counted", "nested", "sequence"])
def test_loops(qtool, tmp_path, rng, text):
    feeds = [{"x": rng.normal(size=2).astype(np.float32), "n": np.array(trips)} for trips in (0, 1, 2, 6)]
    assert_agrees(qtool, tmp_path, graphs.parse(text, two=2, yes=True), feeds)


def test_scan(qtool, tmp_path, rng):
    assert_agrees(qtool, tmp_path, graphs.parse(SCAN), graphs.uniform_feeds(rng, 2, s0=[2], x=[2, 5]))


def test_scan_of_opset_8(qtool, tmp_path, rng):
    model = graphs.parse(BATCHED_SCAN, opset=8, lengths=[4, 2])
    assert_agrees(qtool, tmp_path, model, graphs.uniform_feeds(rng, 2, s0=[2, 2], x=[2, 4, 2]))


def test_functions(qtool, tmp_path, rng):
    model = graphs.parse(FUNCTIONS)
    model.opset_import.add(domain="local", version=1)
    assert_agrees(qtool, tmp_path, model, graphs.uniform_feeds(rng, 2, x=[3, 4]))


def test_fused_patterns(qtool, tmp_path, rng):
    numbers = {"epsilon": 1e-5, "root": np.sqrt(2), "one": 1.0, "half": 0.5, "step": 0.02, "zero": np.uint8(20)}
    model = graphs.parse(FUSED, opset=13, w=graphs.weights(rng, 8, 8), bias=rng.normal(size=8), **numbers)
    assert_agrees(qtool, tmp_path, model, graphs.uniform_feeds(rng, 2, x=[2, 5, 8]))


def test_npz_output_is_read_by_numpy(qtool, tmp_path, rng):
    model = graphs.parse("g (float[n, 3] x) => (float[n, 3] y, int64 size) { y = Neg (x)  size = Size (x) }")
    x = rng.normal(size=(5, 3)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    qtool("run", graphs.save(model, tmp_path / "m.onnx"), "--data", tmp_path / "x.npy", "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_array_equal(saved["y"], -x, strict=True)
        np.testing.assert_array_equal(saved["size"], [3] * 5)
