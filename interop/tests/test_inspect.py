"""The forecasts of `qtool inspect` against the graph that ONNX Runtime really runs, on real models."""

from importlib.metadata import version

import onnx
import pytest
from onnxruntime.tools.onnx_model_utils import fix_output_shapes, make_input_shape_fixed

from harness import forecast, ort, peers, zoo
from harness.paths import STATIC, cached

MODELS = ["resnet18", "minilm", "ocr_rec", "ultraface"]
SAMPLES = 2
OURS = {
    "qdq": [],
    "qoperator": ["--format", "qoperator"],
    "fakequant": ["--format", "fakequant"],
    "dynamic": ["--recipe", "dynamic"],
    "int16": ["--recipe", "int16-activations"],
    "xnnpack": ["--backend", "xnnpack"],
    "tensorrt": ["--backend", "tensorrt"],
    "openvino": ["--backend", "openvino"],
    "qnn": ["--backend", "qnn"],
}


def case(*values, quick):
    return pytest.param(*values, marks=[] if quick else pytest.mark.full)


def samples(name):
    return zoo.MODELS[name].data.folder("calib", SAMPLES)


def assert_agreement(qtool, model, folder):
    """Check at least 98% of the Conv, MatMul and Gemm nodes, and return how many run on integers."""
    said, real = forecast.beside_onnx_runtime(qtool, onnx.load(model), folder)
    wrong = [f"{name}: {said[name]}" for name in real if (said[name]["runs"] == "integer") != real[name]]
    print(f"\n{len(real) - len(wrong)} of {len(real)} agree; {sum(real.values())} run on integers")
    assert real
    assert len(wrong) <= 0.02 * len(real), "\n".join(wrong)
    return sum(real.values())


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        case(name, kind, quick=kind == "qdq" or (kind, name) == ("xnnpack", "ultraface"))
        for name in MODELS
        for kind in OURS
    ],
)
def test_forecast_for_our_output(qtool, tmp_path, name, kind):
    output = tmp_path / "ours.onnx"
    command = ("quantize", zoo.MODELS[name].path, "--data", samples(name), "-o", output, *OURS[kind])
    if kind == "dynamic" and name == "ultraface":  # it has no MatMul
        assert "Conv: computed in float, int8 weights" in qtool(*command).stdout
        return
    qtool(*command)
    integers = assert_agreement(qtool, output, tmp_path)
    if kind in ("qdq", "qoperator", "fakequant", "dynamic"):
        assert integers > 0
        assert qtool.json("inspect", output, "--backend", "onnxruntime")["target"]["traps"] == []


def theirs(name, signed, weighted_only):
    stem = f"peers/onnxruntime-{version('onnxruntime')}/{name}"
    clean = cached(f"{stem}.onnx", lambda output: peers.pre_process(zoo.MODELS[name].path, output))
    return cached(
        f"{stem}-{SAMPLES}-{signed}-{weighted_only}.onnx",
        lambda output: peers.quantize_clean(clean, samples(name), output, signed=signed, weighted_only=weighted_only),
    )


@pytest.mark.parametrize("signed", [False, True], ids=["uint8", "int8"])
@pytest.mark.parametrize(
    ("name", "weighted_only"),
    [*(case(name, False, quick=name in ("resnet18", "ultraface")) for name in MODELS), ("minilm", True)],
)
def test_forecast_for_quantize_static(qtool, tmp_path, name, weighted_only, signed):
    assert_agreement(qtool, theirs(name, signed, weighted_only), tmp_path)


def test_forecast_with_fixed_shapes(qtool, tmp_path):
    """With fixed shapes ONNX Runtime merges MatMul and Add into a Gemm, which a float bias keeps in float."""
    flexible = theirs("minilm", signed=False, weighted_only=True)
    model = onnx.load(flexible)
    for value in model.graph.input:
        make_input_shape_fixed(model.graph, value.name, [1, 16])
    fix_output_shapes(model)
    onnx.save(model, tmp_path / "fixed.onnx")
    assert assert_agreement(qtool, tmp_path / "fixed.onnx", tmp_path) < assert_agreement(qtool, flexible, tmp_path)


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_an_excluded_layer_runs_in_float(qtool, tmp_path, form):
    layer, output = "/layer2/layer2.0/conv2/Conv", tmp_path / "excluded.onnx"
    source = zoo.MODELS["resnet18"].path
    qtool(
        "quantize", source, "--data", samples("resnet18"), *STATIC, "--exclude", layer, "--format", form, "-o", output
    )

    graph = ort.optimized(output).graph
    (conv,) = (node for node in graph.node if node.op_type in ("Conv", "FusedConv"))
    assert layer in conv.name
    assert {t.name: t.data_type for t in graph.initializer}[conv.input[1]] == onnx.TensorProto.FLOAT

    target = qtool.json("inspect", output, "--backend", "onnxruntime")["target"]
    assert [n["name"] for n in target["nodes"] if n["op"] == "Conv" and n["runs"] != "integer"] == [layer]
    assert target["traps"] == []
