"""The recipes for floats of 16, 8 and 4 bits and for 2-bit weights, on whole models."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from harness import graphs, ort, reference, runtimes, zoo
from harness.arrays import output_sqnrs, save_feeds, worst_sqnr
from harness.differential import RECIPES, Case, join
from harness.differential.networks import BLOCKS, Network

NEWEST = runtimes.BY_BACKEND["onnxruntime-1.32"]


@pytest.fixture
def convert(qtool, tmp_path_factory):
    """convert(model, feeds, *flags) returns the float model's path, the result's, and what was printed."""

    def run(model, feeds, *flags, recipe=None):
        folder = tmp_path_factory.mktemp("floats")
        source = graphs.save(model, folder / "float.onnx") if isinstance(model, onnx.ModelProto) else model
        if recipe:
            (folder / "recipe.yaml").write_text(f"format: 2\n{recipe}\n")
            flags += ("--recipe", folder / "recipe.yaml")
        if feeds:
            flags += ("--data", save_feeds(folder / "data", feeds))
        done = qtool("quantize", source, "-o", folder / "q.onnx", *flags)
        ort.check(folder / "q.onnx")
        return source, folder / "q.onnx", done.stdout + done.stderr

    return run


def result_types(path):
    """Return the type of each node's first output, by the node's name."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    return {node.name: types.get(node.output[0]) for node in graph.node}


def mlp(rng, gains=(1, 1, 1, 1), width=64):
    text = f"""g (float[n,{width}] x) => (float[n,{width}] y) {{
        a = MatMul(x, w0) r = Relu(a) b = MatMul(r, w1) s = Relu(b) c = MatMul(s, w2) t = Relu(c) y = MatMul(t, w3)
    }}"""
    weights = {f"w{i}": gain * graphs.weights(rng, width, width) for i, gain in enumerate(gains)}
    return graphs.parse(text, **weights), graphs.uniform_feeds(rng, x=(16, width))


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_float16_halves_the_file_and_keeps_50_db(qtool, convert, name):
    model = zoo.MODELS[name]
    source, path, printed = convert(model.path, model.data.feeds("calib", 8), "--recipe", "float16")
    assert "POOR" not in printed
    assert path.stat().st_size <= 0.505 * source.stat().st_size
    feeds = model.data.feeds("eval", 8)
    want = ort.run(source, feeds)
    assert worst_sqnr(want, ort.run(path, feeds)) >= 50
    # ONNX Runtime computes most of it in float32, and the engine rounds every value as a GPU would.
    assert worst_sqnr(want, qtool.outputs(path, model.data.folder("eval", 8))) >= 50


@pytest.mark.parametrize(
    ("name", "recipe", "floor"),
    [
        ("minilm", "float8", 19),
        ("minilm", "nvfp4", 9),
        pytest.param("minilm", "mxfp8", 19, marks=pytest.mark.full),
        pytest.param("minilm", "float16", 50, marks=pytest.mark.full),
        pytest.param("minilm", "bfloat16", 33, marks=pytest.mark.full),
        pytest.param("resnet18", "float16", 50, marks=pytest.mark.full),
        pytest.param("resnet18", "float8", 19, marks=pytest.mark.full),
    ],
)
def test_tensorrt_builds_it_and_the_reference_evaluator_runs_it(qtool, convert, name, recipe, floor):
    model = zoo.MODELS[name]
    source, path, _ = convert(model.path, model.data.feeds("calib", 8), "--recipe", recipe, "--backend", "tensorrt")
    feeds = model.data.feeds("eval", 1)
    (runtimes.BLACKWELL if "fp" in recipe else runtimes.BY_BACKEND["tensorrt"])(path, feeds)
    want = ort.run(source, feeds)
    theirs, ours = (
        worst_sqnr(want, got) for got in (reference.run(path, feeds), qtool.outputs(path, model.data.folder("eval", 1)))
    )
    assert theirs >= floor
    if recipe in ("float16", "bfloat16"):
        # The engine also fuses a Gelu that is written out, which gains it up to 1 dB.
        assert ours == pytest.approx(worst_sqnr(want, reference.run(path, feeds, round_once=True)), abs=1.5)
    # Rounding each step inside an operator to bfloat16 costs the evaluator itself 3 dB.
    if recipe != "bfloat16":
        assert ours == pytest.approx(theirs, abs=3)
    if target := qtool.json("inspect", path, "--backend", "tensorrt")["target"]:
        assert {node["runs"] for node in target["nodes"]} <= {"integer", "fused", "float"}
        # MiniLM has 36 products with weights, and 12 in attention.
        quantized = sum(
            node["runs"] == "integer" and node["op"] in ("MatMul", "Conv", "Gemm") for node in target["nodes"]
        )
        assert quantized == (21 if name == "resnet18" else 48 if recipe == "float8" else 36)


@pytest.mark.full
@pytest.mark.parametrize("first", BLOCKS)
@pytest.mark.parametrize("recipe", ["float8", "nvfp4", "mxfp8"])
def test_tensorrt_builds_a_random_network(convert, recipe, first):
    network = Network(first, 0)
    feeds = network.feeds(8)
    _, path, printed = convert(network.model(), feeds, "--recipe", recipe, "--backend", "tensorrt")
    if not re.search("will not load|expect an error", printed):
        runtimes.BLACKWELL(path, feeds)
        return
    with pytest.raises(runtimes.Refused):
        runtimes.BLACKWELL(path, feeds)


def test_only_the_older_onnx_runtime_truncates_float16(qtool, convert, rng):
    model, feeds = mlp(rng)
    source, path, _ = convert(model, feeds, "--backend", "tensorrt", recipe="default: {mode: static}")
    want = ort.run(source, feeds)
    assert worst_sqnr(want, NEWEST(path, feeds).outputs) > max(30, worst_sqnr(want, ort.run(path, feeds)) + 3)
    for backend, trapped in (("onnxruntime", True), ("onnxruntime-1.32", False)):
        traps = qtool.json("inspect", path, "--backend", backend)["target"]["traps"]
        assert any(trap["kind"] == "half-quantizer" for trap in traps) == trapped


def test_values_beyond_float16_in_one_layer(convert, rng):
    model, feeds = mlp(rng, gains=(1, 2e5, 1 / 2e5, 1))
    source, path, printed = convert(model, feeds, "--recipe", "float16")
    assert "too large for float16" in printed
    types = result_types(path)
    assert [types[name] for name in "absc"] == [TensorProto.FLOAT16] + 3 * [TensorProto.FLOAT]
    fresh = graphs.uniform_feeds(rng, x=(16, 64))
    assert worst_sqnr(ort.run(source, fresh), reference.run(path, fresh)) >= 55


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_only_data_shows_an_overflow_that_no_constant_does(convert, rng):
    model, feeds = mlp(rng, gains=(600, 600, 1 / 600, 1 / 600))
    source, blind, printed = convert(model, None, "--recipe", "float16")
    assert "without --data" in printed
    assert not np.isfinite(reference.run(blind, feeds)[0]["y"]).all()
    _, measured, _ = convert(model, feeds, "--recipe", "float16")
    assert worst_sqnr(ort.run(source, feeds), reference.run(measured, feeds)) >= 55


def test_masked_rows_zero_rows_and_far_positions_that_no_sample_had(convert, rng):
    text = """g (float[n,8] x, int64[n,8] seen, int64[n,1] position)
        => (float[n,8] p, float[n,8] unit, float[n,8] turned) {
        m = Cast<to=1>(seen) hidden = Sub(one, m) mask = Mul(hidden, least) s = Add(x, mask) p = Softmax(s)
        norm = ReduceL2<axes=[1]>(x) safe = Max(norm, epsilon) unit = Div(x, safe)
        at = Cast<to=1>(position) angle = MatMul(at, speeds) c = Cos(angle) turned = Mul(x, c)
    }"""
    model = graphs.parse(text, one=1.0, least=np.finfo(np.float32).min, epsilon=1e-12, speeds=0.7 ** np.arange(8)[None])
    x, seen = rng.uniform(-1, 1, (4, 8)).astype(np.float32), np.tri(4, 8, 3, np.int64)
    source, path, _ = convert(model, [{"x": x, "seen": seen, "position": np.arange(4)[:, None]}], "--recipe", "float16")
    assert result_types(path)["s"] == TensorProto.FLOAT16
    x[0], seen[0] = 0, 0
    hard = [{"x": x, "seen": seen, "position": np.arange(70001, 70005)[:, None]}]
    assert worst_sqnr(ort.run(source, hard), reference.run(path, hard)) >= 50


def test_ports_and_exclusions(convert, rng):
    model, feeds = mlp(rng)
    recipe = "extends: float16\nio: {inputs: float16, outputs: float16}"
    source, path, _ = convert(model, feeds, "--exclude", "b", recipe=recipe)
    assert [name for name, elem in result_types(path).items() if elem == TensorProto.FLOAT] == ["r_Cast", "b"]
    got = ort.run(path, [{"x": feed["x"].astype(np.float16)} for feed in feeds])
    assert got[0]["y"].dtype == np.float16
    assert worst_sqnr(ort.run(source, feeds), got) >= 55


def test_tune_keeps_more_in_float32_to_meet_a_goal(qtool, tmp_path, rng):
    text = "g (float[n,64] x) => (float[n,64] y) { a = MatMul(x, w) b = Add(a, c) d = Sub(b, c) y = Tanh(d) }"
    source = graphs.save(graphs.parse(text, w=graphs.weights(rng, 64, 64), c=2.0), tmp_path / "m.onnx")
    flags = (
        "--data",
        save_feeds(tmp_path / "data", graphs.uniform_feeds(rng, 16, x=(16, 64))),
        "-o",
        tmp_path / "q.onnx",
    )
    steps = qtool.json("tune", source, "--recipe", "float16", "--min-sqnr", 64, *flags)["steps"]
    assert steps[0]["sqnr_db"] < 64 <= steps[-1]["sqnr_db"]
    assert result_types(tmp_path / "q.onnx")["a"] == TensorProto.FLOAT16


@pytest.mark.parametrize("recipe", ["float8", "nvfp4"])
def test_tune_lifts_small_floats(qtool, tmp_path, rng, recipe):
    model, _ = mlp(rng)
    source, data = (
        graphs.save(model, tmp_path / "m.onnx"),
        save_feeds(tmp_path / "data", graphs.uniform_feeds(rng, 24, x=(64, 64))),
    )
    flags = ("--data", data, "--recipe", recipe, "--backend", "tensorrt", "-o", tmp_path / "q.onnx")
    goal = qtool.json("tune", source, *flags)["outputs"][0]["sqnr_db"] + 1
    assert qtool.json("tune", source, *flags, "--min-sqnr", goal, "--max-lifted", 100)["lifted"]
    ort.check(tmp_path / "q.onnx")


@pytest.mark.parametrize("recipe", ["float16", "bfloat16"])
def test_every_operator_gets_a_type_that_it_has(qtool, tmp_path, recipe):
    by_opset = {}
    for case in (Case(op, 0) for op in RECIPES):
        if not case.domain and case.finish() is not None:
            # onnx cannot infer the types of this operator while its axes are left to the default.
            if case.op == "MeanVarianceNormalization" and not case.nodes[0].attribute:
                case.nodes[0].attribute.append(onnx.helper.make_attribute("axes", [0, 2, 3]))
            by_opset.setdefault(case.opset, []).append(case)
    for opset, cases in by_opset.items():
        source, path = graphs.save(join(cases), tmp_path / f"{opset}.onnx"), tmp_path / f"{opset}.half.onnx"
        qtool("quantize", source, "--recipe", recipe, "--backend", "onnx", "-o", path)
        # The full check would want the shapes of the outputs, which these models leave out.
        onnx.shape_inference.infer_shapes(onnx.load(path), check_type=True, strict_mode=True)


@pytest.mark.parametrize("first", BLOCKS)
@pytest.mark.parametrize(
    ("backend", "flags", "floor"),
    [
        ("onnxruntime", "--recipe float16", 50),
        ("onnxruntime", "--remainder float16", 20),
        ("onnxruntime", "--remainder float16 --recipe dynamic", 20),
        ("onnxruntime", "--remainder float16 --recipe int4-weights", 10),
        ("openvino", "--recipe bfloat16", 30),
    ],
)
def test_random_network_with_16_bits(convert, backend, flags, floor, first):
    network = Network(first, 0)
    feeds = network.feeds(8)
    source, path, _ = convert(network.model(), feeds, "--backend", backend, *flags.split())
    plain = None
    if flags == "--remainder float16":
        _, plain, _ = convert(network.model(), feeds, "--backend", backend)
    for runtime in [runtimes.BY_BACKEND[backend]] + [NEWEST] * (backend == "onnxruntime"):
        # The runtimes differ on some of these networks in float32 already. Either reading will do.
        readings = ort.run(source, feeds, optimize=False), runtime(source, feeds).outputs
        results = [runtime(model, feeds).outputs for model in (path, plain) if model]
        figure, *others = (max(worst_sqnr(want, got) for want in readings) for got in results)
        # Ranges that were found on one reading clip the other, so static integers may miss the floor by themselves.
        assert figure >= min([floor, *(other - 1 for other in others)])


@pytest.mark.parametrize(("name", "floor"), [("float8e4m3fn", 21), ("float8e5m2", 15)])
def test_float8_in_onnx_runtime(convert, rng, name, floor):
    model, feeds = mlp(rng)
    recipe = f"extends: float8\ndefault: {{activations: {{type: {name}}}, weights: {{type: {name}}}}}"
    source, path, printed = convert(model, feeds, "--backend", "onnx", recipe=recipe)
    measured = worst_sqnr(ort.run(source, feeds), ort.run(path, feeds, optimize=False))
    assert measured >= floor
    assert float(re.findall(r": SQNR (\S+) dB", printed)[0]) == pytest.approx(measured, abs=0.2)


@pytest.mark.parametrize("recipe", ["nvfp4", "mxfp4", "mxfp8", "int2-weights"])
def test_search_gptq_and_awq(convert, rng, recipe):
    """The input's channels are correlated, and a few of the hidden ones are large."""
    text = "g (float[n,128] x) => (float[n,128] y) { a = MatMul(x, w0) g = Sigmoid(x) r = Mul(a, g) y = MatMul(r, w1) }"
    gains = np.where(np.arange(128) % 16 == 0, 16, 1)
    model = graphs.parse(text, w0=graphs.weights(rng, 128, 128) * gains, w1=graphs.weights(rng, 128, 128))
    mixing = rng.normal(size=(128, 128)) * 0.9 ** np.arange(128)[:, None]
    feeds = [{"x": (rng.normal(size=(256, 128)) @ mixing).astype(np.float32)} for _ in range(9)]
    backend, run = ("onnxruntime", ort.run) if recipe == "int2-weights" else ("onnx", reference.run)
    figures = []
    for keys in ("default: {rounding: nearest}", "default: {rounding: search}", "steps: {awq: false}", ""):
        source, path, _ = convert(model, feeds[1:], "--backend", backend, recipe=f"extends: {recipe}\n{keys}")
        figures.append(worst_sqnr(ort.run(source, feeds[:1]), run(path, feeds[:1])))
    nearest, search, gptq, awq = figures
    assert gptq > max(nearest, search) + 3, figures
    # A float's steps follow its size, which leaves AWQ little to gain. A scale that it made inexact would cost much.
    assert awq != gptq or recipe == "mxfp8"  # E4M3 rounds a weight alike under any power of two
    assert awq > gptq + (0.2 if recipe == "int2-weights" else -0.5), figures


@pytest.mark.parametrize("keys", ["", "default: {weights: {symmetric: true}}", "bits_per_weight: 6.3"])
def test_two_bits_run_as_printed(convert, rng, keys):
    text = """g (int64[n] ids) => (float[n,96] y) {
        x = Gather(table, ids) a = MatMul(x, w0) r = Add(x, a) b = MatMul(r, w1) s = Add(r, b)
        c = MatMul(s, w2) y = Add(s, c)
    }"""
    weights = {f"w{i}": gain * graphs.weights(rng, 96, 96) for i, gain in enumerate((0.002, 0.5, 0.05))}
    model, feeds = graphs.parse(text, table=rng.normal(size=(96, 96)), **weights), [{"ids": np.arange(96)}] * 2
    source, path, printed = convert(model, feeds, recipe=f"extends: int2-weights\n{keys}")
    bits = [a.i for node in onnx.load(path).graph.node for a in node.attribute if a.name == "bits"]
    assert bits == ([8, 2, 8, 4] if "bits_per" in keys else [4, 2, 2, 2])
    for got in (ort.run(path, feeds), NEWEST(path, feeds).outputs):
        assert worst_sqnr(ort.run(source, feeds), got) == pytest.approx(
            float(re.findall(r": SQNR (\S+) dB", printed)[0]), abs=0.2
        )


@pytest.mark.parametrize(
    ("backend", "flags", "capable"),
    [
        ("onnxruntime", "--recipe bfloat16", "tensorrt"),
        ("onnxruntime", "--recipe float8", "tensorrt"),
        ("onnxruntime", "--recipe nvfp4", "tensorrt"),
        ("onnxruntime", "--quantize-cache", "onnxruntime-1.32"),
        ("openvino", "--recipe mxfp8", "tensorrt"),
        ("tensorrt", "--recipe mxfp4", "onnx"),
        ("tensorrt", "--recipe int2-weights", "onnxruntime"),
        ("xnnpack", "--remainder float16", "onnxruntime"),
    ],
)
def test_refusal_names_a_target_that_can(qtool, tmp_path, rng, backend, flags, capable):
    source = graphs.save(mlp(rng)[0], tmp_path / "m.onnx")
    done = qtool("quantize", source, "--backend", backend, *flags.split(), "-o", tmp_path / "q.onnx", status=1)
    assert capable in re.findall(rf"{backend} cannot load .*; --backend (.*) can", done.stderr)[0].split()
    assert not (tmp_path / "q.onnx").exists()


@pytest.mark.parametrize(
    ("recipe", "made_for", "backend"),
    [
        ("mxfp4", "onnx", "tensorrt"),
        ("mxfp8", "onnx", "tensorrt"),
        ("nvfp4", "onnx", "onnxruntime-1.32"),
        ("mxfp8", "onnx", "onnxruntime-1.32"),
        ("mxfp8", "tensorrt", "onnxruntime-1.32"),
    ],
)
def test_inspect_foresees_a_refusal(qtool, convert, rng, recipe, made_for, backend):
    model, feeds = mlp(rng)
    _, path, _ = convert(model, None, "--recipe", recipe, "--backend", made_for)
    assert "refused" in {node["runs"] for node in qtool.json("inspect", path, "--backend", backend)["target"]["nodes"]}
    with pytest.raises(runtimes.Refused):
        runtimes.BY_BACKEND[backend](path, feeds)


@pytest.mark.parametrize(
    ("recipe", "stored"), [("float8", "float8e4m3fn"), ("nvfp4", "float4e2m1"), ("mxfp8", "float8e4m3fn")]
)
def test_compare_finds_the_layers(qtool, convert, rng, recipe, stored):
    model, feeds = mlp(rng)
    source, path, _ = convert(model, feeds, "--recipe", recipe, "--backend", "tensorrt")
    report = qtool.json("compare", source, path, "--data", path.with_name("data"), "--backend", "tensorrt")
    products = [layer for layer in report["layers"] if layer["op"] == "MatMul"]
    assert [layer["weight"]["type"] for layer in products] == 4 * [stored]
    assert all(0.1 < layer["output_share"] < 0.4 for layer in products)
    measured = worst_sqnr(ort.run(source, feeds), reference.run(path, feeds))
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(measured, abs=0.3)


def attention(rng):
    cache = "float[1,2,past,16]"
    text = f"""g (float[1,n,64] x, {cache} past_key, {cache} past_value, int32[1] last, int32 total)
        => (float[1,n,64] y, float[1,2,all,16] present_key, float[1,2,all,16] present_value) {{
        qkv = MatMul(x, w)
        y, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
            qkv, "", "", past_key, past_value, last, total)
    }}"""
    model = graphs.parse(text, w=rng.normal(size=(64, 128)) / 8)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def step(rng, length, before=None, dtype=np.float32):
    past = [before[f"present_{k}"] if before else np.zeros((1, 2, 0, 16), dtype) for k in ("key", "value")]
    total = past[0].shape[2] + length
    sizes = {"last": np.array([total - 1], np.int32), "total": np.array(total, np.int32)}
    return {
        "x": rng.normal(size=(1, length, 64)).astype(np.float32),
        "past_key": past[0],
        "past_value": past[1],
        **sizes,
    }


@pytest.mark.parametrize("remainder", ["float32", "float16"])
def test_quantized_cache(qtool, convert, tmp_path, rng, remainder):
    recipe = f"default: {{mode: float}}\ncache: int8\nremainder: {remainder}"
    source, path, printed = convert(
        attention(rng), [step(rng, 32) for _ in range(8)], "--backend", "onnxruntime-1.32", recipe=recipe
    )
    assert "POOR" not in printed
    want, got, feeds, results = None, None, [], []
    for index, length in enumerate((12, 1, 1)):
        (want,) = NEWEST(source, [step(np.random.default_rng(index + 1), length, want)]).outputs
        feeds.append(step(np.random.default_rng(index + 1), length, got, np.int8))
        (got,) = NEWEST(path, feeds[-1:]).outputs
        results.append(got)
        assert got["present_key"].dtype == np.int8
        assert worst_sqnr([{"y": want["y"]}], [got]) >= 33
    ours = output_sqnrs(results, qtool.outputs(path, save_feeds(tmp_path / "steps", feeds)))
    assert min(ours.values()) >= (80 if remainder == "float32" else 45), ours
    scales = [numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer if t.name.endswith("_scale")]
    assert [scale.dtype for scale in scales] == [np.float32] * 2


def test_tune_scores_a_quantized_cache(qtool, tmp_path, rng):
    source, data = (
        graphs.save(attention(rng), tmp_path / "m.onnx"),
        save_feeds(tmp_path / "data", [step(rng, 32) for _ in range(9)]),
    )
    flags = ("--backend", "onnxruntime-1.32", "--recipe", "int8-weights", "--quantize-cache", "-o", tmp_path / "q.onnx")
    assert all(30 < output["sqnr_db"] < 50 for output in qtool.json("tune", source, "--data", data, *flags)["outputs"])
