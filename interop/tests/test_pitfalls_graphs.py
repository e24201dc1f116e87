"""Graphs that have made other quantizers write a wrong model."""

import numpy as np
import onnx
import pytest

from harness import graphs, ort, targets
from harness.arrays import sqnr, worst_sqnr
from harness.graphs import parse, uniform_feeds, weights
from harness.quantized import DEQUANTIZE, QUANTIZE
from harness.trial import GOOD_SQNR

IMAGE = (1, 32, 8, 8)
MAP = "float[1, 32, 8, 8]"


def test_tiny_weights_do_not_overflow_the_bias(trial, rng):
    w = weights(rng, 32, 32, 1, 1)
    w[::2] *= 1e-8
    model = parse(
        f"g ({MAP} x) => ({MAP} y) {{ t = Conv(x, w, b) y = Conv(t, identity) }}",
        w=w,
        b=rng.uniform(4.5, 5.5, 32),
        identity=np.eye(32).reshape(32, 32, 1, 1),
    )
    done = trial(model, uniform_feeds(rng, x=IMAGE))
    done.assert_good("y", layers=2)
    first = done.graph.layers()[0]
    largest_sum = 255 * np.abs(first.weight.integers.astype(np.int64)).sum(axis=(1, 2, 3))
    assert (np.abs(first.bias.integers.astype(np.int64)) + largest_sum < 2**31).all()
    assert targets.violations(done.path, "onnxruntime") == []


def test_all_zero_filter_keeps_its_bias(trial, rng):
    w, b = weights(rng, 32, 64), rng.normal(size=32)
    w[5], b[5] = 0, 3.3
    model = parse("g (float[4, 64] x) => (float[4, 32] y) { y = Gemm<transB = 1>(x, w, b) }", w=w, b=b)
    done = trial(model, uniform_feeds(rng, x=(4, 64)))
    done.assert_good("y", layers=1)
    assert targets.violations(done.path, "onnxruntime") == []
    for _, got in done.results("y"):
        np.testing.assert_allclose(got[:, 5], 3.3, atol=0.02)


def test_shared_bias_is_encoded_for_each_consumer(trial, rng):
    model = parse(
        f"g ({MAP} small, {MAP} large) => ({MAP} y, {MAP} z) {{ y = Conv(small, w, b) z = Conv(large, w, b) }}",
        w=weights(rng, 32, 32, 1, 1),
        b=rng.normal(size=32),
    )
    done = trial(model, [f | {"large": 10 * f["large"]} for f in uniform_feeds(rng, small=IMAGE, large=IMAGE)])
    done.assert_good("y", "z", layers=2)
    assert targets.violations(done.path, "onnxruntime") == []


def test_tied_embedding_leaves_no_float_copy(trial, rng):
    model = parse(
        """g (int64[1, 16] ids) => (float[1, 16, 1000] y) {
            e = Gather(table, ids)
            h = Tanh(e)
            turned = Transpose(table)
            y = MatMul(h, turned)
        }""",
        table=rng.uniform(-1, 1, (1000, 128)),
    )
    done = trial(model, [{"ids": rng.integers(0, 1000, (1, 16))} for _ in range(8)])
    done.assert_good("y", layers=1)
    assert [name for name, value in done.graph.constants.items() if value.size > 1000 and value.itemsize > 1] == []


def test_conv_transpose_has_channel_scales_on_axis_1(trial, rng):
    model = parse(
        f"g ({MAP} x) => ({MAP} y) {{ y = ConvTranspose(x, w) }}",
        w=weights(rng, 32, 32, 1, 1) * np.geomspace(0.01, 1, 32).reshape(1, 32, 1, 1),
    )
    done = trial(model, uniform_feeds(rng, x=IMAGE), "--backend", "tensorrt")
    assert [layer.weight.axis for layer in done.graph.layers()] == [1]
    for want, got in done.results("y"):
        assert sqnr(want[:, 0], got[:, 0]) >= GOOD_SQNR


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_gemm_alpha_and_beta(trial, rng, form):
    model = parse(
        "g (float[4, 64] x) => (float[4, 64] y) { y = Gemm<alpha = 2.0, beta = 0.5>(x, w, b) }",
        w=weights(rng, 64, 64),
        b=rng.normal(size=64) * 3,
    )
    done = trial(model, uniform_feeds(rng, x=(4, 64)), "--format", form)
    done.assert_good("y", layers=1)
    assert ort.optimized_ops(done.path)["QGemm"] == 1


@pytest.mark.parametrize("backend", targets.RULES)
def test_boxes_do_not_erase_scores(trial, rng, backend):
    model = parse(
        f"""g ({MAP} x) => (float[1, 64, 8, 8] y) {{
            box_logits = Conv(x, w1)
            unit_boxes = Sigmoid(box_logits)
            boxes = Mul(unit_boxes, side)
            score_logits = Conv(x, w2)
            scores = Sigmoid(score_logits)
            y = Concat<axis = 1>(boxes, scores)
        }}""",
        w1=weights(rng, 32, 32, 1, 1),
        w2=weights(rng, 32, 32, 1, 1),
        side=640.0,
    )
    done = trial(model, uniform_feeds(rng, x=IMAGE), "--backend", backend)
    done.assert_good("y", layers=2)
    for want, got in done.results("y"):
        assert sqnr(want[:, 32:], got[:, 32:]) >= GOOD_SQNR


@pytest.mark.parametrize("activation", ["Relu(t)", "Clip(t, zero, high)", "Clip(t, low, high)", "Clip(t, high, top)"])
@pytest.mark.parametrize("activations", ["{type: int8, symmetric: true}", "{type: int8, symmetric: false}"])
def test_clamps_survive_unless_the_range_enforces_them(trial, rng, tmp_path, activation, activations):
    model = parse(
        f"g ({MAP} x) => ({MAP} y) {{ t = Conv(x, w1) a = {activation} y = Conv(a, w2) }}",
        w1=2 * weights(rng, 32, 32, 1, 1),
        w2=weights(rng, 32, 32, 1, 1),
        low=-0.5,
        zero=0.0,
        high=1.5,
        top=3.0,
    )
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(f"format: 1\nextends: int8\ndefault: {{activations: {activations}}}\n")
    done = trial(model, uniform_feeds(rng, x=IMAGE), "--backend", "xnnpack", "--recipe", recipe)
    done.assert_good("y", layers=2)
    assert done.graph.layers()[1].input.zero_point.any() == ("false" in activations)


@pytest.mark.parametrize(
    ("outputs", "tail"), [(["y"], "s = Add(r, t) y = Conv(s, w2)"), (["y", "t"], "y = Conv(r, w2)")]
)
def test_input_of_relu_keeps_its_negatives_for_other_readers(trial, rng, outputs, tail):
    declared = ", ".join(f"{MAP} {name}" for name in outputs)
    model = parse(
        f"g ({MAP} x) => ({declared}) {{ t = Conv(x, w1) r = Relu(t) {tail} }}",
        w1=weights(rng, 32, 32, 1, 1),
        w2=weights(rng, 32, 32, 1, 1),
    )
    trial(model, uniform_feeds(rng, x=IMAGE)).assert_good(*outputs, layers=2)


@pytest.mark.parametrize("masking", ["Add(scores, bias)", "Where(keep, scores, hidden)"])
@pytest.mark.parametrize("hidden", [-3.4e38, -np.inf, -10000.0])
@pytest.mark.parametrize("backend", ["onnxruntime", "qnn"])
def test_mask_does_not_erase_the_scores(trial, rng, backend, hidden, masking):
    model = parse(
        f"""g (float[1, 16, 64] x, bool[1, 1, 16] keep) => (float[1, 16, 16] y) {{
            scores = MatMul(x, w)
            bias = Where(keep, zero, hidden)
            masked = {masking}
            y = Softmax(masked)
        }}""",
        w=weights(rng, 16, 64).T * 2,
        zero=0.0,
        hidden=hidden,
    )
    feeds = [f | {"keep": np.arange(16)[None, None] < 6 + i} for i, f in enumerate(uniform_feeds(rng, x=(1, 16, 64)))]
    done = trial(model, feeds, "--backend", backend)
    done.assert_good("y", layers=1)
    assert min(done.graph.encoding(node).bounds[0] for node in done.graph.of_type(QUANTIZE)) > -100


LAYER_NORM = """mean = ReduceMean<axes = [-1]>(t)
    centred = Sub(t, mean)
    squared = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squared)
    padded = Add(variance, epsilon)
    deviation = Sqrt(padded)
    unit = Div(centred, deviation)
    scaled = Mul(unit, gain)
    u = Add(scaled, shift)"""
GELU = """narrowed = Div(t, root_two)
    odd = Erf(narrowed)
    gate = Add(odd, one)
    gated = Mul(t, gate)
    u = Mul(gated, half)"""


@pytest.mark.parametrize("body", [LAYER_NORM, GELU], ids=["LayerNorm", "Gelu"])
@pytest.mark.parametrize("backend", ["onnxruntime", "qnn"])
def test_written_out_pattern_is_one_unit(trial, rng, backend, body):
    model = parse(
        f"g (float[1, 16, 64] x) => (float[1, 16, 64] y) {{ t = MatMul(x, w1) {body} y = MatMul(u, w2) }}",
        opset=13,
        w1=weights(rng, 64, 64),
        w2=weights(rng, 64, 64),
        gain=rng.uniform(0.5, 1.5, 64),
        shift=rng.normal(size=64) / 10,
        **{"two": 2.0, "epsilon": 1e-5, "root_two": np.sqrt(2), "one": 1.0, "half": 0.5},
    )
    done = trial(model, uniform_feeds(rng, x=(1, 16, 64)), "--backend", backend)
    done.assert_good("y", layers=2)
    # At most the model's input and output, and the pattern's.
    assert len(done.graph.of_type(QUANTIZE)) <= 4


@pytest.mark.parametrize(
    ("opset", "body", "shape"),
    [
        (11, "y = Softmax(t)", "1, 32, 8, 8"),
        (9, "y = Slice<starts = [1, 2], ends = [9, -1], axes = [1, 3]>(t)", "1, 8, 8, 5"),
        (9, "y = Clip<min = -0.25, max = 0.5>(t)", "1, 32, 8, 8"),
        (9, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 0.5>(t)", "1, 32, 9, 10"),
        (9, "y = Unsqueeze<axes = [1, 4]>(t)", "1, 1, 32, 8, 1, 8"),
        (9, 'y = Upsample<mode = "nearest">(t, scales)', "1, 32, 12, 20"),
        (9, 'y = Upsample<mode = "linear">(t, scales)', "1, 32, 12, 20"),
    ],
)
def test_old_opsets_are_converted_node_by_node(qtool, trial, rng, tmp_path, opset, body, shape):
    model = parse(
        f"g ({MAP} x) => (float[{shape}] y) {{ t = Conv(x, w) {body} }}",
        opset=opset,
        ir_version=6,
        w=weights(rng, 32, 32, 1, 1),
        scales=[1.0, 1.0, 1.5, 2.5],
    )
    done = trial(model, uniform_feeds(rng, x=IMAGE))
    done.assert_good("y", layers=1)
    prepared = tmp_path / "prepared.onnx"
    qtool("prepare", done.source, "-o", prepared)
    assert onnx.load(prepared).opset_import[0].version >= 13
    assert worst_sqnr(ort.run(model, done.feeds), ort.run(prepared, done.feeds)) >= 100


def test_branch_that_calibration_missed_keeps_float_activations(trial, rng):
    model = parse(
        f"""g ({MAP} x, bool first) => ({MAP} y) {{
            y = If(first) <
                then_branch = seen () => ({MAP} a) {{ taken = Conv(x, w) a = Abs(taken) }},
                else_branch = unseen () => ({MAP} b) {{ loud = Mul(x, x) missed = Conv(loud, w) b = Neg(missed) }}
            >
        }}""",
        w=weights(rng, 32, 32, 1, 1),
    )
    feeds = [feed | {"first": np.array(True)} for feed in uniform_feeds(rng, x=IMAGE)]
    done = trial(model, feeds)
    done.assert_good("y", layers=1)
    assert "missed" in done.printed
    # Far outside any range that calibration saw.
    for want, got in done.results("y", [{"x": 10 * feed["x"], "first": np.array(False)} for feed in feeds]):
        assert sqnr(want, got) >= GOOD_SQNR


def test_ties_round_to_even(trial, rng):
    # Each filter's largest weight is 127 steps of 1/128, and the others lie exactly between two steps.
    w = (rng.integers(-20, 20, (64, 64)) + 0.5) / 128
    w[:, 0] = 127 / 128
    model = parse("g (float[4, 64] x) => (float[4, 64] y) { y = Gemm<transB = 1>(x, w) }", w=w)
    weight = trial(model, uniform_feeds(rng, x=(4, 64)), "--backend", "onnxruntime-vnni").graph.layers()[0].weight
    np.testing.assert_array_equal(weight.scale, 1 / 128)
    np.testing.assert_array_equal(weight.integers, np.rint(w * 128))


def test_quantizing_divides_by_the_scale(qtool, tmp_path):
    scale = np.float32(0.3)
    x = ((np.arange(-120, 120, dtype=np.float32) + 0.5) * scale)[None]
    assert (np.rint(x / scale) != np.rint(x * (1 / scale))).any()
    text = f"g (float[1, 240] x) => (float[1, 240] y) {{ q = {QUANTIZE}(x, s, z) y = {DEQUANTIZE}(q, s, z) }}"
    model = graphs.save(parse(text, s=scale, z=np.int8(0)), tmp_path / "pair.onnx")
    np.save(tmp_path / "x.npy", x)
    np.testing.assert_array_equal(qtool.outputs(model, tmp_path / "x.npy")[0]["y"], np.rint(x / scale) * scale)
