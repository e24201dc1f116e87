"""Each number format's codes, against ml_dtypes and ONNX's reference evaluator."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from harness import graphs, ort, reference
from harness.arrays import save_feeds
from harness.reference import E2M1, E4M3, E8M0, in_blocks, saturated

SMALL = {"float8e4m3fn": E4M3, "float8e5m2": ml_dtypes.float8_e5m2, "float4e2m1": E2M1}
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def hard_values(dtype):
    """Return every finite value of a type and every tie, each with its two neighbours in float32."""
    bits = ml_dtypes.finfo(dtype).bits
    with np.errstate(invalid="ignore"):
        values = np.arange(2**bits, dtype=f"u{max(bits // 8, 1)}").view(dtype).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    exact = np.concatenate([values, (values[1:] + values[:-1]) / 2, [-0.0]]).astype(np.float32)
    around = np.concatenate([exact, np.nextafter(exact, np.float32(np.inf)), np.nextafter(exact, np.float32(-np.inf))])
    return np.clip(around, values[0], values[-1]).astype(np.float32)


def beyond(dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(over="ignore"):
        sizes = np.array(
            [largest * factor for factor in (1.0001, 1.0003, 1.003, 1.04, 1.08, 2, 1e4, np.inf)], np.float32
        )
    return np.concatenate([sizes, -sizes])


def assert_same_bits(got, want):
    assert got.dtype == want.dtype
    np.testing.assert_array_equal(got.astype(np.float32).view(np.uint32), want.astype(np.float32).view(np.uint32))


def both_judges(qtool, tmp_path, model, x):
    """Return the outputs of the engine and of the reference evaluator."""
    path = graphs.save(model, tmp_path / "m.onnx")
    return qtool.outputs(path, save_feeds(tmp_path / "data", [{"x": x}])) + reference.run(path, [{"x": x}])


@pytest.mark.parametrize("name", SMALL)
def test_engine_quantizes(qtool, tmp_path, name):
    dtype = SMALL[name]
    x = np.concatenate([hard_values(dtype), beyond(dtype)]) / 4
    text = (
        f"g (float[n] x) => ({name}[n] q, float[n] y) {{ q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }}"
    )
    model = graphs.parse(text, opset=23, ir_version=11, s=0.25, z=np.zeros((), dtype))
    want = saturated(4 * x, dtype)
    for got in both_judges(qtool, tmp_path, model, x):
        # Adding the zero point may or may not turn -0 into 0.
        np.testing.assert_array_equal(got["q"].astype(np.float32), want.astype(np.float32))
        np.testing.assert_array_equal(got["y"], want.astype(np.float32) / 4)


@pytest.mark.parametrize("name", HALVES)
def test_engine_casts(qtool, tmp_path, name):
    dtype = HALVES[name]
    x = np.concatenate([hard_values(dtype), beyond(dtype)])
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = graphs.parse(f"g (float[n] x) => ({name}[n] y) {{ y = Cast<to={to}>(x) }}", opset=22)
    with np.errstate(over="ignore"):
        for got in both_judges(qtool, tmp_path, model, x):
            assert_same_bits(got["y"], x.astype(dtype))


def test_engine_quantizes_to_two_bits(qtool, tmp_path):
    x = np.arange(-12, 24, dtype=np.float32) / 4
    text = "g (float[n] x) => (uint2[n] q) { q = QuantizeLinear(x, s, z) }"
    model = graphs.parse(text, opset=25, ir_version=13, s=1.0, z=np.ones((), ml_dtypes.uint2))
    for got in both_judges(qtool, tmp_path, model, x):
        assert_same_bits(got["q"], np.clip(np.rint(x) + 1, 0, 3).astype(ml_dtypes.uint2))


@pytest.mark.parametrize(
    ("node", "codes", "scales", "size"),
    [
        ("trt.TRT_FP4DynamicQuantize<axis=-1, block_size=16, scale_type=17>(x, unit)", E2M1, E4M3, 16),
        ("trt.TRT_MXFP8DynamicQuantize<axis=-1, block_size=32, output_dtype=17>(x)", E4M3, E8M0, 32),
    ],
)
def test_engine_quantizes_blocks(qtool, tmp_path, node, codes, scales, size):
    """The largest values of the blocks are the hard ones for the scales, and the others are hard for the codes."""
    largest, unit = float(ml_dtypes.finfo(codes).max), 1 if scales is E8M0 else 0.5
    peaks = np.abs(np.concatenate([hard_values(E4M3), [500, 1e5]])).astype(np.float32) * unit
    x = np.resize(hard_values(codes), (len(peaks), size))
    x[:, 0] = largest
    x *= peaks[:, None]
    model = graphs.parse(f"g (float[n,{size}] x) => (q, s) {{ q, s = {node} }}", opset=23, unit=float(unit))
    model.opset_import.append(helper.make_opsetid("trt", 1))
    (got,) = qtool.outputs(graphs.save(model, tmp_path / "m.onnx"), save_feeds(tmp_path / "data", [{"x": x}]))
    want, steps = in_blocks(x, size, codes, scales, unit)
    np.testing.assert_array_equal(got["s"].view(np.uint8), steps.view(np.uint8))
    np.testing.assert_array_equal(got["q"].astype(np.float32), want.astype(np.float32))


def converted(qtool, tmp_path, w, recipe):
    """Return the initializers that a product by w is written with, and the matrix that they stand for."""
    k, n = w.shape
    source = graphs.save(
        graphs.parse(f"g (float[n,{k}] x) => (float[n,{n}] y) {{ y = MatMul(x, w) }}", w=w), tmp_path / "m.onnx"
    )
    (tmp_path / "r.yaml").write_text(f"format: 2\n{recipe}\n")
    feeds, output = [{"x": np.eye(k, dtype=np.float32)}], tmp_path / "q.onnx"
    data = ("--data", save_feeds(tmp_path / "data", feeds)) if "float8\n" in recipe else ()
    qtool("quantize", source, *data, "--backend", "onnx", "--recipe", tmp_path / "r.yaml", "-o", output)
    ort.check(output)
    stored = {t.name: numpy_helper.to_array(t) for t in onnx.load(output).graph.initializer}
    return stored, reference.run(output, feeds)[0]["y"]


@pytest.mark.parametrize("name", HALVES)
def test_converter_writes_halves(qtool, tmp_path, name):
    w = hard_values(HALVES[name])
    w = w[np.abs(w) < 1e30][None]  # larger values are masks
    stored, _ = converted(qtool, tmp_path, w, f"extends: {name}")
    assert_same_bits(stored["w"], w.astype(HALVES[name]))


@pytest.mark.parametrize("name", ["float8e4m3fn", "float8e5m2"])
def test_converter_writes_float8(qtool, tmp_path, name):
    dtype = SMALL[name]
    w = np.resize(hard_values(dtype), (48, 32))
    w[-1] = ml_dtypes.finfo(dtype).max
    types = f"activations: {{type: {name}}}, weights: {{type: {name}}}"
    stored, _ = converted(qtool, tmp_path, w / 8, f"extends: float8\ndefault: {{{types}, rounding: nearest}}")
    np.testing.assert_array_equal(stored["w_scale"], 1 / 8)
    assert_same_bits(stored["w_quantized"], w.astype(dtype))


@pytest.mark.parametrize(
    ("recipe", "codes", "scales", "size"),
    [("nvfp4", E2M1, E4M3, 16), ("mxfp4", E2M1, E8M0, 32), ("mxfp8", E4M3, E8M0, 32)],
)
def test_converter_writes_blocks(qtool, tmp_path, rng, recipe, codes, scales, size):
    hard = np.resize(hard_values(codes), (50, size))
    hard[:, 0] = ml_dtypes.finfo(codes).max
    rows = np.concatenate([hard / 64, rng.normal(size=(50, size)) * np.exp2(rng.uniform(-6, 0, (50, 1)))])
    rows = rows.astype(np.float32).reshape(-1, 2 * size)
    stored, product = converted(qtool, tmp_path, rows.T, f"extends: {recipe}\ndefault: {{rounding: nearest}}")
    unit = float(stored.get("w_global_scale", 1))
    want, steps = in_blocks(rows, size, codes, scales, unit)
    assert_same_bits(stored["w_scale" if scales is E8M0 else "w_block_scale"].T, steps)
    assert_same_bits(stored["w_quantized"].T, want)
    np.testing.assert_array_equal(product.T, want.astype(np.float32) * steps.astype(np.float32).repeat(size, 1) * unit)
