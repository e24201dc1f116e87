"""Every backend, in every format, on three real models."""

import functools

import numpy as np
import pytest

from harness import graphs, ort, targets, zoo
from harness.arrays import worst_sqnr
from harness.paths import STATIC
from harness.quantized import Quantized

SAMPLES = 2
FORMATS = ("qdq", "qoperator", "fakequant")
WEIGHTED_LAYERS = {"resnet18": 20, "minilm": 36, "ocr_rec": 30}
"""How many layers must be quantized at least, so that no rule holds merely because nothing was."""


def cases():
    for name in WEIGHTED_LAYERS:
        for backend in targets.RULES:
            for form in FORMATS:
                quick = name == "ocr_rec" or (form == "qdq" and backend in ("onnxruntime", "openvino", "tensorrt"))
                yield pytest.param(name, backend, form, marks=() if quick else pytest.mark.full)


@pytest.fixture(scope="module")
def convert(qtool, tmp_path_factory):
    @functools.cache
    def calibrated(name, backend):
        model, folder = zoo.MODELS[name], tmp_path_factory.mktemp(f"{name}-{backend}")
        data = ("--data", model.data.folder("eval", SAMPLES))
        # The pinned ONNX Runtime, which runs the result, truncates where it quantizes float16.
        flags = ("--backend", backend, "--remainder", "float32", *STATIC)
        qtool("prepare", model.path, *flags, *data, "-o", folder / "prepared.onnx")
        qtool("calibrate", folder / "prepared.onnx", *data, "-o", folder / "stats")
        return folder

    def run(name, backend, form):
        folder = calibrated(name, backend)
        output = folder / f"{form}.onnx"
        qtool("convert", folder / "prepared.onnx", "--stats", folder / "stats", "--format", form, "-o", output)
        return output

    return run


@functools.cache
def reference(name):
    model = zoo.MODELS[name]
    feeds = model.data.feeds("eval", SAMPLES)
    return feeds, ort.run(model.path, feeds)


@pytest.mark.parametrize(("name", "backend", "form"), list(cases()))
def test_output_keeps_the_rules_and_runs(convert, name, backend, form):
    output = convert(name, backend, form)
    ort.check(output)
    assert targets.violations(output, backend) == []
    assert len(Quantized(output).layers()) >= WEIGHTED_LAYERS[name]
    feeds, want = reference(name)
    # The products of these backends can saturate, and the exact setting has no kernels for int8 activations.
    settings = {"onnxruntime-vnni": {"exact": True}, "tensorrt": {"optimize": False}, "xnnpack": {"optimize": False}}
    ort.session(output)
    assert worst_sqnr(want, ort.run(output, feeds, **settings.get(backend, {}))) > 8


@pytest.mark.parametrize("form", ["qdq", pytest.param("fakequant", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", list(WEIGHTED_LAYERS))
def test_openvino_runs_layers_on_int8(convert, name, form):
    import openvino

    output = convert(name, "openvino", form)
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(output, "CPU", options)
    feeds, want = reference(name)
    got = [dict(zip(want[0], compiled(feed).values(), strict=True)) for feed in feeds]
    assert worst_sqnr(want, got) > 5

    kind, op = ("FullyConnected", "MatMul") if name == "minilm" else ("Convolution", "Conv")
    details = [node.get_rt_info() for node in compiled.get_runtime_model().get_ordered_ops()]
    precisions = [d["runtimePrecision"].astype(str) for d in details if d["layerType"].astype(str) == kind]
    written = [layer for layer in Quantized(output).layers() if layer.op == op and layer.weight.integers is not None]
    assert sum(precision in ("i8", "u8") for precision in precisions) == len(written) >= WEIGHTED_LAYERS[name]


@pytest.mark.parametrize(
    ("backend", "change", "message"),
    [
        ("onnxruntime", {"bias_scale": 0.5}, "bias's scale"),
        ("onnxruntime", {"weight_zero": np.int8(1)}, "not symmetric"),
        ("onnxruntime", {"w": np.full((2, 2, 1, 1), 65, np.int8)}, "can saturate"),
        ("onnxruntime-avx2", {"w": np.full((2, 2, 1, 1), 65, np.int8)}, "beyond 64"),
        ("xnnpack", {}, "input is uint8"),
        ("openvino", {}, "int32 bias"),
        ("tensorrt", {}, "not int8"),
        ("qnn", {"scale": 1e-7, "bias_scale": 1e-14}, "range under"),
    ],
)
def test_rules_notice_a_fault(tmp_path, backend, change, message):
    text = """g (float[1, 2, 1, 1] x) => (float[1, 2, 1, 1] y) {
        xq = QuantizeLinear(x, scale, zero)
        xd = DequantizeLinear(xq, scale, zero)
        wd = DequantizeLinear(w, scale, weight_zero)
        bd = DequantizeLinear(b, bias_scale)
        c = Conv(xd, wd, bd)
        cq = QuantizeLinear(c, scale, zero)
        y = DequantizeLinear(cq, scale, zero)
    }"""
    constants = {"w": np.full((2, 2, 1, 1), 64, np.int8), "b": np.ones(2, np.int32)}
    constants |= {"scale": 0.5, "bias_scale": 0.25, "zero": np.uint8(0), "weight_zero": np.int8(0)}
    assert targets.violations(graphs.save(graphs.parse(text, **constants), tmp_path / "good.onnx"), "onnxruntime") == []
    faulty = graphs.save(graphs.parse(text, **constants | change), tmp_path / "faulty.onnx")
    assert any(message in found for found in targets.violations(faulty, backend))
