"""What a recipe asks for is what ONNX Runtime then runs."""

import re

import numpy as np
import onnx
import pytest

from harness import graphs, ort, targets, zoo
from harness.arrays import save_feeds, sqnr, worst_sqnr
from harness.graphs import parse, uniform_feeds, weights
from harness.paths import STATIC
from harness.quantized import Quantized

IMAGE = (1, 32, 8, 8)
MAP = "float[1, 32, 8, 8]"


@pytest.fixture
def recipe(tmp_path):
    def write(text):
        (tmp_path / "recipe.yaml").write_text(f"format: 1\n{text}\n")
        return "--recipe", tmp_path / "recipe.yaml"

    return write


@pytest.fixture
def chain(rng):
    text = f"""g ({MAP} x) => ({MAP} y) {{
        first = Conv(x, w1, b) a = Relu(first) second = Conv(a, w2, b) c = Relu(second) y = Conv(c, w3)
    }}"""
    return parse(text, b=rng.normal(size=32) / 4, **{f"w{i}": weights(rng, 32, 32, 1, 1) for i in (1, 2, 3)})


@pytest.fixture
def linears(rng):
    text = """g (float[n, 64] x) => (float[n, 48] y) {
        p = MatMul(x, w1) first = Add(p, b1) a = Relu(first) y = Gemm<transB = 1>(a, w2, b2)
    }"""
    return parse(text, w1=weights(rng, 64, 64), b1=rng.normal(size=64), w2=weights(rng, 48, 64), b2=rng.normal(size=48))


@pytest.mark.parametrize("form", ["qdq", "qoperator", "fakequant"])
def test_excluded_layer_runs_in_float(trial, chain, rng, form):
    done = trial(chain, uniform_feeds(rng, x=IMAGE), "--exclude", "second", "--format", form)
    done.assert_good("y", layers=2)
    ops = ort.optimized_ops(done.path)
    assert (ops["QLinearConv"], ops["Conv"] + ops["FusedConv"]) == (2, 1)


def test_exact_name_beats_pattern_beats_operator(trial, chain, rng, recipe):
    rules = """rules:
      - {name: second, weights: {granularity: tensor}, float: false}
      - {pattern: "sec*", float: true}
      - {pattern: "fir??", float: false}
      - {op: Conv, float: true}"""
    layers = trial(chain, uniform_feeds(rng, x=IMAGE), *recipe(rules)).graph.layers()
    assert [(layer.node.name, layer.weight.axis) for layer in layers] == [("first", 0), ("second", None)]


def test_sixteen_bit_activations_gain_on_eight(trial, chain, rng, recipe):
    feeds = uniform_feeds(rng, x=IMAGE)
    narrow = trial(chain, feeds)
    wide = trial(chain, feeds, *recipe("default: {activations: {bits: 16}, weights: {bits: 16}}"))
    assert min(sqnr(*pair) for pair in wide.results("y")) > max(sqnr(*pair) for pair in narrow.results("y")) + 30
    assert "computes them in float" in wide.printed


@pytest.mark.parametrize("backend", ["onnxruntime", "qnn"])
def test_preset_for_sixteen_bit_activations(trial, chain, rng, backend):
    done = trial(chain, uniform_feeds(rng, x=IMAGE), "--recipe", "int16-activations", "--backend", backend)
    done.assert_good("y", layers=3)
    assert {(layer.input.dtype, layer.weight.dtype) for layer in done.graph.layers()} == {("uint16", "int8")}


def test_one_wide_layer_leaves_its_neighbours_on_integer_kernels(trial, chain, rng, recipe):
    done = trial(chain, uniform_feeds(rng, x=IMAGE), *recipe("rules: [{name: second, activations: {bits: 16}}]"))
    done.assert_good("y", layers=3)
    assert [layer.input.dtype for layer in done.graph.layers()] == ["uint8", "uint16", "uint8"]
    assert ort.optimized_ops(done.path)["QLinearConv"] == 2


def test_choice_that_the_backend_lacks_is_reported(trial, chain, rng, recipe):
    flags = recipe("rules: [{name: second, activations: {symmetric: false}}]")
    done = trial(chain, uniform_feeds(rng, x=IMAGE), "--backend", "tensorrt", *flags)
    assert re.search(r"warning: .*cannot run .*asymmetric activations.*second", done.printed)
    assert len(done.graph.layers()) == 2


def test_dynamic_needs_no_data(qtool, linears, rng, tmp_path):
    source, output = graphs.save(linears, tmp_path / "float.onnx"), tmp_path / "dynamic.onnx"
    qtool("quantize", source, "--recipe", "dynamic", "-o", output)
    ort.check(output)
    assert ort.optimized_ops(output)["DynamicQuantizeMatMul"] == 2
    # No one range would suit both sizes.
    for size in (1, 1000):
        feeds = [{"x": size * feed["x"]} for feed in uniform_feeds(rng, x=(4, 64))]
        assert worst_sqnr(ort.run(source, feeds), ort.run(output, feeds)) > 30


def test_dynamic_minilm(qtool, tmp_path):
    model, output = zoo.MODELS["minilm"], tmp_path / "dynamic.onnx"
    qtool("quantize", model.path, "--recipe", "dynamic", "-o", output)
    ops, feeds = ort.optimized_ops(output), model.data.feeds("eval", 8)
    assert ops["DynamicQuantizeMatMul"] + ops["MatMulIntegerToFloat"] == 36
    assert model.score(ort.run(model.path, feeds), ort.run(output, feeds)) > 0.98


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16"])
def test_integer_inputs_and_outputs(qtool, trial, chain, rng, recipe, dtype, form):
    done = trial(
        chain, uniform_feeds(rng, x=IMAGE), "--format", form, *recipe(f"io: {{inputs: {dtype}, outputs: {dtype}}}")
    )
    ports = re.findall(rf'"(\w)" is {dtype}, with scale (\S+) and zero point (-?\d+)', done.printed)
    (x_scale, x_zero), (y_scale, y_zero) = ((float(scale), int(zero)) for _, scale, zero in ports)
    limits = np.iinfo(dtype)
    feeds = [
        {"x": np.clip(np.rint(f["x"] / x_scale) + x_zero, limits.min, limits.max).astype(dtype)} for f in done.feeds
    ]
    got = [{"y": (result["y"].astype(int) - y_zero) * y_scale} for result in ort.run(done.path, feeds)]
    assert worst_sqnr(ort.run(done.source, done.feeds), got) > 28
    assert ort.optimized_ops(done.path)["QLinearConv"] == 3
    assert float(re.search(r'Output "y": SQNR (\S+) dB', done.printed)[1]) > 28
    report = qtool.json("compare", done.source, done.path, "--data", done.path.with_name("data"))
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(worst_sqnr(ort.run(done.source, done.feeds), got), abs=0.5)


@pytest.fixture
def with_function(rng):
    model = parse(
        f"g ({MAP} x) => ({MAP} y) {{ a = Conv(x, w1) b = local.Block(a, w2) y = local.Block(b, w3) }}",
        **{f"w{i}": weights(rng, 32, 32, 1, 1) for i in (1, 2, 3)},
    )
    text = '<domain: "local", opset_import: ["": 17]> Block (v, w) => (out) { t = Conv(v, w) out = Relu(t) }'
    model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    return model


def test_local_functions_are_quantized_call_by_call(trial, with_function, rng):
    done = trial(with_function, uniform_feeds(rng, x=IMAGE))
    done.assert_good("y", layers=3)
    assert ort.optimized_ops(done.path)["QLinearConv"] == 3


def test_kept_function_stays_whole_and_float(trial, with_function, rng, recipe):
    done = trial(with_function, uniform_feeds(rng, x=IMAGE), *recipe("keep: [Block]"))
    done.assert_good("y", layers=1)
    assert len(done.graph.of_type("Block")) == 2
    assert ort.optimized_ops(done.path)["QLinearConv"] == 1


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_layers_in_a_loop(trial, rng, form):
    model = parse(
        f"""g ({MAP} x) => ({MAP} y) {{
            start = Conv(x, w1)
            y = Loop(trips, always, start) <body = step (int64 i, bool go, {MAP} state) => (bool on, {MAP} next) {{
                on = Identity(go) t = Conv(state, w2) a = Relu(t) u = Conv(a, w3) next = Add(u, start)
            }}>
        }}""",
        trips=np.int64(3),
        always=True,
        **{f"w{i}": weights(rng, 32, 32, 1, 1) * 0.7 for i in (1, 2, 3)},
    )
    done = trial(model, uniform_feeds(rng, x=IMAGE), "--format", form)
    done.assert_good("y", layers=3)
    assert ort.optimized_ops(done.path)["QLinearConv"] == 3
    assert targets.violations(done.path, "onnxruntime") == []


def test_layers_in_a_scan(trial, rng):
    model = parse(
        """g (float[4, 64] first, float[6, 4, 64] x) => (float[4, 64] last, float[6, 4, 64] y) {
            last, y = Scan(first, x) <num_scan_inputs = 1, body = step (float[4, 64] h, float[4, 64] row)
                => (float[4, 64] next, float[4, 64] out) {
                a = MatMul(h, w1) b = MatMul(row, w2) s = Add(a, b) next = Tanh(s) out = Identity(next)
            }>
        }""",
        w1=weights(rng, 64, 64),
        w2=weights(rng, 64, 64),
    )
    done = trial(model, uniform_feeds(rng, first=(4, 64), x=(6, 4, 64)))
    done.assert_good("last", "y", layers=2)
    assert ort.optimized_ops(done.path).keys().isdisjoint({"MatMul", "Gemm"})


def _trained(rng):
    """Q/DQ on the inputs and float weights of two convolutions, as training tools export them, and one without."""
    constants = {"zero": np.int8(0), "zeros": np.zeros(32, np.int8), "x_scale": 1 / 127, "a_scale": 0.021}
    for i in (1, 2, 3):
        constants[f"w{i}"] = weights(rng, 32, 32, 1, 1)
    for i in (1, 2):
        constants[f"s{i}"] = np.abs(constants[f"w{i}"]).max(axis=(1, 2, 3)) / 60
    constants |= {"gain": rng.uniform(-1.2, 1.2, 32), "variance": rng.uniform(0.8, 1.2, 32)}
    constants |= {"shift": rng.normal(size=32) / 9, "mean": rng.normal(size=32) / 9}
    text = f"""g ({MAP} x) => ({MAP} y) {{
        xq = QuantizeLinear(x, x_scale, zero) xd = DequantizeLinear(xq, x_scale, zero)
        q1 = QuantizeLinear<axis = 0>(w1, s1, zeros) d1 = DequantizeLinear<axis = 0>(q1, s1, zeros)
        first = Conv(xd, d1) n = BatchNormalization(first, gain, shift, mean, variance) a = Relu(n)
        aq = QuantizeLinear(a, a_scale, zero) ad = DequantizeLinear(aq, a_scale, zero)
        q2 = QuantizeLinear<axis = 0>(w2, s2, zeros) d2 = DequantizeLinear<axis = 0>(q2, s2, zeros)
        second = Conv(ad, d2, shift) c = Relu(second)
        y = Conv(c, w3)
    }}"""
    return parse(text, **constants), constants


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_trained_scales_are_kept_and_the_rest_is_completed(trial, rng, form):
    model, trained = _trained(rng)
    done = trial(model, uniform_feeds(rng, x=IMAGE), "--format", form)
    done.assert_good("y", layers=3)
    first, second, _ = done.graph.layers()
    assert (first.input.scale, second.input.scale) == pytest.approx((trained["x_scale"], trained["a_scale"]))
    np.testing.assert_array_equal(second.weight.scale, np.float32(trained["s2"]))
    np.testing.assert_array_equal(second.weight.integers, np.rint(trained["w2"] / trained["s2"].reshape(32, 1, 1, 1)))
    assert not any(value.size == 32 * 32 and value.itemsize > 1 for value in done.graph.constants.values())
    assert ort.optimized_ops(done.path)["QLinearConv"] == 3


def test_new_target_with_a_new_fused_pattern_in_yaml_alone(qtool, trial, rng, tmp_path):
    backend = tmp_path / "npu.yaml"
    backend.write_text("""
format: 1
name: npu
types:
  - {name: bytes, activation: {type: int8, symmetric: true}, weight: {type: int8, min: -31, max: 31}, bias: float32}
patterns:
  - name: gated-residual
    match: [Conv, Tanh, {op: Sub, inputs: ["*"]}, {op: Elu, optional: true}]
    operands: [activation, weight, bias]
""")
    model = parse(
        f"g ({MAP} x, {MAP} skip) => ({MAP} y) {{ c = Conv(x, w) t = Tanh(c) s = Sub(t, skip) y = Elu(s) }}",
        w=weights(rng, 32, 32, 1, 1),
    )
    done = trial(model, uniform_feeds(rng, x=IMAGE, skip=IMAGE), "--backend", backend)
    done.assert_good("y", layers=1)
    q = done.graph
    assert np.abs(q.layers()[0].weight.integers).max() == 31
    # Pairs stand on both inputs and the output, and nowhere inside.
    assert len(q.of_type("QuantizeLinear")) == 3
    assert q.dequantized(q.of_type("Sub")[0].input[1])
    assert q.quantized(q.of_type("Elu")[0].output[0])
    assert "Conv > Tanh > Sub(*) > Elu?" in qtool("backends", "show", backend).stdout


def test_operator_form_computes_what_qdq_does(qtool, tmp_path):
    model = zoo.MODELS["ultraface"]
    data = ("--data", model.data.folder("eval", 2))
    for form in ("qdq", "qoperator"):
        qtool("quantize", model.path, *data, *STATIC, "--format", form, "-o", tmp_path / f"{form}.onnx")
    assert Quantized(tmp_path / "qoperator.onnx").of_type("Conv") == []
    feeds = model.data.feeds("eval", 2)
    assert worst_sqnr(ort.run(tmp_path / "qdq.onnx", feeds), ort.run(tmp_path / "qoperator.onnx", feeds)) > 60


@pytest.mark.parametrize("rounding", ["diffuse", "gptq"])
def test_careful_rounding_survives_the_fakequant_format(trial, rng, recipe, rounding):
    model = parse(f"g ({MAP} x) => ({MAP} y) {{ y = Conv<pads = [1, 1, 1, 1]>(x, w) }}", w=weights(rng, 32, 32, 3, 3))
    feeds = [{"x": feed["x"].cumsum(-1).cumsum(-2)} for feed in uniform_feeds(rng, x=IMAGE)]

    def result(way, form):
        done = trial(model, feeds, *recipe(f"default: {{rounding: {way}}}"), "--format", form)
        return ort.run(done.path, feeds, exact=True)

    careful = result(rounding, "qdq")
    assert worst_sqnr(careful, result(rounding, "fakequant")) > 60 > worst_sqnr(careful, result("nearest", "qdq"))


def test_a_model_that_decides_its_own_length_is_written_with_a_warning(qtool, rng, tmp_path):
    text = """g (float[64, 64] x) => (float[n] y) {
        a = MatMul(x, w) total = ReduceL1<keepdims = 0>(a) end = Mul(total, gain) y = Range(zero, end, one)
    }"""
    model = parse(text, w=weights(rng, 64, 64), gain=400.0, zero=0.0, one=1.0)
    source = graphs.save(model, tmp_path / "m.onnx")
    data = save_feeds(tmp_path / "data", uniform_feeds(rng, 4, x=(64, 64)))
    assert "NOT CHECKED" in qtool("quantize", source, "--data", data, *STATIC, "-o", tmp_path / "q.onnx").stderr
    assert ort.optimized_ops(tmp_path / "q.onnx").keys().isdisjoint({"MatMul", "Gemm"})
