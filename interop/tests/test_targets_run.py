"""Models quantized for each target and then loaded on it. TensorRT builds them, and the others run them."""

import itertools
import re

import numpy as np
import onnx
import onnx.version_converter
import pytest

from harness import awkward, graphs, ort, runtimes, zoo
from harness.arrays import output_sqnrs, save_feeds, worst_sqnr
from harness.deploy import Deployment
from harness.differential.networks import BLOCKS, Network
from harness.paths import STATIC

NEWEST = "onnxruntime-1.32"
BACKENDS = [NEWEST, "openvino", "qnn", "tensorrt", pytest.param("xnnpack", marks=pytest.mark.full)]
CORPUS = ["ultraface", "ocr_rec", "silero_vad"]
RECIPES = ["dynamic", "int16-activations", "int4-weights", "int8", "int8-weights"]


@pytest.fixture
def deploy(qtool, tmp_path_factory):
    """deploy(backend, model, feeds, *flags) takes a model or its path. recipe holds the keys of a recipe."""

    def run(backend, model, feeds, *flags, recipe=None):
        folder = tmp_path_factory.mktemp("deployment")
        if recipe:
            (folder / "recipe.yaml").write_text(f"format: 2\n{recipe}\n")
            flags += ("--recipe", folder / "recipe.yaml")
        source = graphs.save(model, folder / "float.onnx") if isinstance(model, onnx.ModelProto) else model
        done = Deployment(qtool, folder, backend, source, feeds, *flags)
        if "export the model at opset 19" in done.done.stderr and backend != "xnnpack":
            # The targets disagree on the float model, so take the advice. The build with XNNPACK divides as 1.24 does.
            return run(backend, onnx.version_converter.convert_version(model, 19), feeds, *flags)
        return done

    return run


def assert_refused_as_forecast(done):
    assert done.forecast_to_fail()
    assert re.search("will not load|expect an error", done.done.stderr)
    with pytest.raises(runtimes.Refused):
        done.runtime(done.path, done.feeds)


@pytest.mark.parametrize("name", awkward.NAMES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_awkward_construct(deploy, backend, name):
    done = deploy(backend, *awkward.build(name), *STATIC)
    done.assert_as_forecast(floor=22, within=1.5)
    ort.session(done.path)  # users try a model for any target in ONNX Runtime too


@pytest.mark.parametrize(
    ("name", "lift"),
    [*itertools.product(["Conv", "MatMul-chain"], ["float: true", "mode: storage"]), ("Sigmoid", "float: true")],
)
@pytest.mark.parametrize("backend", BACKENDS)
def test_layer_lifted_between_static_ones(deploy, backend, name, lift):
    recipe = f"default: {{mode: static}}\nrules: [{{name: n, {lift}}}]"
    done = deploy(backend, *awkward.build(name), recipe=recipe)
    assert [node["runs"] for node in done.forecast["nodes"] if node["name"] == "n"] != ["integer"]
    done.assert_as_forecast(floor=30, within=1)


def networks():
    """Each recipe that the backend has, with one seed, and with more in the full set."""
    recipes = {NEWEST: RECIPES, "openvino": ["int4-weights", "int8-weights"], "tensorrt": ["int4-weights"]}
    for backend in (NEWEST, "openvino", "qnn", "tensorrt", "xnnpack"):
        for recipe in sorted({"int8", *recipes.get(backend, [])}):
            for seed in range(6):
                quick = backend != "xnnpack" and seed == 0
                for first in BLOCKS:
                    # The build with XNNPACK loads nothing above opset 19.
                    if backend != "xnnpack" or Network(first, seed).opset <= 19:
                        yield pytest.param(backend, recipe, first, seed, marks=() if quick else pytest.mark.full)


@pytest.mark.parametrize(("backend", "recipe", "first", "seed"), list(networks()))
def test_random_network(deploy, backend, recipe, first, seed):
    network = Network(first, seed)
    model = network.model()
    model.ir_version = 9 if backend == "xnnpack" else model.ir_version
    done = deploy(backend, model, network.feeds(8), "--recipe", recipe)
    if not done.forecast_to_fail():
        done.assert_as_forecast(floor=10 if "int4" in recipe else 20, within=3)
        return
    # Only what the target refuses in float too may be refused.
    assert_refused_as_forecast(done)
    with pytest.raises(runtimes.Refused):
        done.runtime(done.source, done.feeds)


def fixing(feed):
    """Return the flags that fix each input's shape, or for a scalar its value."""
    return [f"--shape={k}={','.join(map(str, v.shape))}" if v.ndim else f"--freeze={k}={v}" for k, v in feed.items()]


def samples(name, count):
    return zoo.MODELS[name].data.feeds("calib", 16 if name == "silero_vad" else count)


def corpus_model(name):
    """ocr_rec ends at its logits here. After its Softmax, ONNX Runtime's own figures with and without fusions are over
    1 dB apart."""
    if name != "ocr_rec":
        return zoo.MODELS[name].path
    model = onnx.load(zoo.MODELS[name].path)
    last = max(k for k, node in enumerate(model.graph.node) if node.op_type == "Softmax")
    model.graph.output[0].name = model.graph.node[last].input[0]
    del model.graph.node[last:]
    return model


def corpus_cases():
    for backend, name in itertools.product(["openvino", "qnn", "tensorrt", "xnnpack"], CORPUS):
        slow = backend == "xnnpack" or (backend, name) == ("qnn", "ocr_rec")
        yield pytest.param(backend, name, marks=pytest.mark.full if slow else ())


@pytest.mark.parametrize(("backend", "name"), list(corpus_cases()))
def test_corpus(deploy, backend, name):
    feeds = samples(name, 8 if backend in ("openvino", "xnnpack") and name != "ocr_rec" else 2)
    feeds = [feed for feed in feeds if fixing(feed) == fixing(feeds[0])]
    flags = fixing(feeds[0]) if backend in ("qnn", "xnnpack") or name == "silero_vad" else []
    deploy(backend, corpus_model(name), feeds, *flags).assert_as_forecast(floor=10, within=3)


@pytest.mark.parametrize("recipe", [*RECIPES, "int2-weights", "float16"])
@pytest.mark.parametrize("name", CORPUS)
def test_quantize_prints_what_onnxruntime_gives(deploy, name, recipe):
    done = deploy("onnxruntime", corpus_model(name), samples(name, 4 if name == "ocr_rec" else 16), "--recipe", recipe)
    assert f"Checked on {len(done.feeds)} calibration" in done.done.stdout
    lines = re.findall(r'Output "(.*)": SQNR (\S+) dB', done.done.stdout)
    assert lines
    want = ort.run(done.source, done.feeds)
    assert done.forecast["traps"] == []
    # A CPU computes most float16 operators in float32, and rounds in other places than the engine does.
    within = 5 if recipe == "float16" else 1
    for backend in ("onnxruntime", NEWEST):
        measured = output_sqnrs(want, runtimes.BY_BACKEND[backend](done.path, done.feeds).outputs)
        for output, figure in lines:
            assert float(figure) == pytest.approx(measured[output], abs=within), (backend, output)


@pytest.mark.parametrize("name", ["MatMul-bare", "MatMul-sequence", "Gemm"])
def test_default_backend_keeps_16_bit_inputs_whole_in_the_newest_release(deploy, name):
    done = deploy("onnxruntime", *awkward.build(name), "--recipe", "int16-activations")
    got = runtimes.BY_BACKEND[NEWEST](done.path, done.feeds).outputs
    assert worst_sqnr(ort.run(done.path, done.feeds, optimize=False), got) > 65


@pytest.mark.parametrize("backend", ["onnxruntime", NEWEST])
def test_integer_output_of_a_short_softmax(deploy, rng, backend):
    """Probabilities that stay far below 1 get a scale at which the integer kernel of 1.24 goes wrong."""
    text = "g (float[1,16,4,4] x) => (float[1,16,4,4] y) { c = Conv(x, w) y = Softmax(c) }"
    model = graphs.parse(text, w=graphs.weights(rng, 16, 16, 1, 1) / 8)
    feeds = graphs.uniform_feeds(rng, x=(1, 16, 4, 4))
    done = deploy(backend, model, feeds, recipe="default: {mode: static}\nio: {outputs: uint8}")
    assert done.forecast["traps"] == []
    for want, got in zip(
        ort.run(done.path, feeds, optimize=False), done.runtime(done.path, feeds).outputs, strict=True
    ):
        np.testing.assert_allclose(got["y"].astype(int), want["y"], atol=2)


@pytest.mark.parametrize(
    ("backend", "flags"),
    [("openvino", []), ("onnxruntime", ["--shape=input=1,576", "--shape=state=2,1,128"])],
)
def test_branches_of_different_ranks_are_forecast_to_fail(qtool, tmp_path, backend, flags):
    model, output = zoo.MODELS["silero_vad"], tmp_path / "quantized.onnx"
    data = ("--data", model.data.folder("calib", 16))
    done = qtool("quantize", model.path, *data, *STATIC, "--backend", backend, *flags, "-o", output)
    assert re.search("will not load|expect an error", done.stderr)
    with pytest.raises(runtimes.Refused):
        runtimes.BY_BACKEND[backend](output, samples("silero_vad", 16))


@pytest.mark.parametrize("backend", ["qnn", "tensorrt"])
def test_layers_in_branches_are_said_to_stay_float(deploy, backend):
    network = Network("branches", 5 if backend == "tensorrt" else 0)
    done = deploy(backend, network.model(), network.feeds(8), *STATIC)
    assert "inside If, Loop and Scan, so these layers stay float" in done.done.stderr
    done.assert_as_forecast(floor=20, within=3)


@pytest.mark.parametrize("backend", ["onnxruntime", NEWEST])
def test_float_branch_reads_a_reshaped_quantized_value(deploy, backend):
    network = Network("recurrent", 1)
    assert network.blocks[1:] == ["convolution", "branches"]
    excluded = [f"--exclude={name}" for name in ("MatMul_9", "MatMul_12")]
    deploy(backend, network.model(), network.feeds(8), *STATIC, *excluded).assert_as_forecast(floor=20, within=3)


def test_htp_needs_a_fixed_batch(deploy):
    model, feeds = awkward.build("Relu")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    assert_refused_as_forecast(deploy("qnn", model, feeds))
    deploy("qnn", model, feeds, *fixing(feeds[0])).assert_as_forecast(floor=30, within=1)


@pytest.mark.parametrize("first", ["shared", "branches"])
def test_tensorrt_builds_integer_weights(deploy, first):
    network = Network(first, 1)
    deploy("tensorrt", network.model(), network.feeds(8), "--format", "qdq").assert_as_forecast(floor=20, within=3)


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("onnxruntime", STATIC),
        ("onnxruntime", (*STATIC, "--format", "qoperator")),
        ("onnxruntime", ("--recipe", "dynamic")),
        ("onnxruntime", ("--recipe", "int4-weights")),
        ("openvino", STATIC),
        ("qnn", STATIC),
        ("xnnpack", STATIC),
    ],
)
def test_tensorrt_refuses_other_targets_models_as_forecast(qtool, deploy, source, flags):
    done = deploy(source, *awkward.build("Gemm"), *flags)
    assert "refused" in {
        node["runs"] for node in qtool.json("inspect", done.path, "--backend", "tensorrt")["target"]["nodes"]
    }
    with pytest.raises(runtimes.Refused, match="parser"):
        runtimes.BY_BACKEND["tensorrt"](done.path, done.feeds)


def test_tensorrt_gets_only_whole_blocks(deploy):
    done = deploy("tensorrt", *awkward.build("MatMul-ragged"), "--recipe", "int4-weights")
    assert [node["runs"] for node in done.forecast["nodes"]] == ["float", "weight-only"]
    done.assert_as_forecast(floor=15, within=3)


@pytest.mark.parametrize(("group", "zero"), [(1, 0), (1, 128), (2, 0)])
def test_openvino_forecast_for_conv_transpose(qtool, tmp_path, rng, group, zero):
    text = f"""g (float[1,16,8,8] x) => (float[1,16,16,16] y) {{
        q = QuantizeLinear(x, scale, zero) a = DequantizeLinear(q, scale, zero) v = DequantizeLinear(w, scale)
        y = ConvTranspose<strides=[2,2], group={group}>(a, v)
    }}"""
    w = rng.integers(-60, 60, (16, 16 // group, 2, 2), np.int8)
    path = graphs.save(graphs.parse(text, w=w, scale=0.01, zero=np.uint8(zero)), tmp_path / "m.onnx")
    (verdict,) = qtool.json("inspect", path, "--backend", "openvino")["target"]["nodes"]
    (kernel,) = (k for k in runtimes.BY_BACKEND["openvino"](path, []).kernels if k.op == "Deconvolution")
    assert kernel.on_integers == (verdict["runs"] == "integer")


@pytest.mark.parametrize("opset", [25, 26, 27, 28, 29])
def test_new_opsets_load_or_are_refused(qtool, tmp_path, opset):
    model, feeds = awkward.build("residual")
    want = ort.run(model, feeds)
    model.opset_import[0].version = opset
    source, output = graphs.save(model, tmp_path / "float.onnx"), tmp_path / "quantized.onnx"
    done = qtool("quantize", source, "--data", save_feeds(tmp_path / "data", feeds), *STATIC, "-o", output, status=None)
    if opset > 27:
        assert (done.returncode, output.exists()) == (1, False)
        assert f"opset {opset} is newer than qtool knows" in done.stderr
    else:
        assert worst_sqnr(want, runtimes.BY_BACKEND[NEWEST](output, feeds).outputs) > 30
