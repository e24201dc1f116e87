"""Every model of the zoo runs in the engine, survives `prepare`, and can be quantized."""

import functools

import pytest

from harness import ort, zoo
from harness.arrays import output_sqnrs, worst_sqnr
from harness.quantized import Quantized

QUICK = ("resnet18", "minilm", "ocr_rec", "ultraface", "silero_vad")
SAMPLES = 2
FLOAT_SQNR = 80

pytestmark = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.full) for name in zoo.MODELS], scope="module"
)


@functools.lru_cache(maxsize=1)
def case(name):
    model = zoo.MODELS[name]
    feeds = model.data.feeds("eval", SAMPLES)
    return model, feeds, ort.run(model.path, feeds)


def test_engine_matches_onnxruntime(qtool, name):
    model, _, reference = case(name)
    assert worst_sqnr(reference, qtool.outputs(model.path, model.data.folder("eval", SAMPLES))) >= FLOAT_SQNR


def test_prepare_keeps_the_float_result(qtool, name, tmp_path):
    model, feeds, reference = case(name)
    prepared = tmp_path / "prepared.onnx"
    qtool("prepare", model.path, "--data", model.data.folder("calib", SAMPLES), "-o", prepared)
    ort.check(prepared)
    assert worst_sqnr(reference, ort.run(prepared, feeds)) >= FLOAT_SQNR
    assert worst_sqnr(reference, qtool.outputs(prepared, model.data.folder("eval", SAMPLES))) >= FLOAT_SQNR


def test_quantized_model_runs_in_onnxruntime(qtool, name, tmp_path):
    # Two samples cannot stand for others, so this calibrates on the ones that it runs. It is no measure of accuracy.
    model, feeds, reference = case(name)
    output = tmp_path / "int8.onnx"
    qtool("quantize", model.path, "--data", model.data.folder("eval", SAMPLES), "-o", output)
    ort.check(output)
    quantized = Quantized(output)
    assert quantized.layers() or quantized.of_type("MatMulInteger")  # static or dynamic
    figures = output_sqnrs(reference, ort.run(output, feeds, exact=True))
    assert all(figure > 3 for figure in figures.values()), figures
