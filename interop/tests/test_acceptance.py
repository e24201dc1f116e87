"""ResNet-18 and MiniLM, quantized with default flags and judged by ONNX Runtime."""

import functools

import numpy as np
import pytest

from harness import ort, zoo
from harness.arrays import output_sqnrs, worst_sqnr
from harness.contest import Contest, Peer
from harness.quantized import Quantized

INTEGER_MATMULS = {"QLinearMatMul", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "MatMulInteger", "QGemm"}


@pytest.fixture(scope="module")
def quantized(qtool, tmp_path_factory):
    @functools.cache
    def quantize(name):
        model, output = zoo.MODELS[name], tmp_path_factory.mktemp(name) / "int8.onnx"
        qtool("quantize", model.path, "--data", model.data.folder("calib"), "-o", output)
        ort.check(output)
        return output

    return quantize


def test_resnet18_convolutions_run_on_integers_unless_lifted(quantized):
    ops, static = ort.optimized_ops(quantized("resnet18")), Quantized(quantized("resnet18")).layers()
    assert ops["QLinearConv"] == sum(layer.node.op_type == "Conv" for layer in static) >= 16
    assert ops["QLinearConv"] + ops["Conv"] + ops["FusedConv"] == 20


def test_resnet18_size(quantized):
    assert quantized("resnet18").stat().st_size <= 0.27 * zoo.MODELS["resnet18"].path.stat().st_size


def test_minilm_weight_matmuls_run_on_integers(quantized):
    original = Quantized(zoo.MODELS["minilm"].path)
    assert sum(node.input[1] in original.constants for node in original.of_type("MatMul")) == 36

    graph = ort.optimized(quantized("minilm")).graph
    matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    assert sum(node.op_type in INTEGER_MATMULS and not matrices.isdisjoint(node.input) for node in graph.node) == 36


@pytest.mark.parametrize(("name", "margin"), [("resnet18", 1.0), ("minilm", 0.0)])
def test_scores_as_well_as_quantize_static(quantized, name, margin):
    contest = Contest(name)
    _, theirs = contest.best(Peer("MinMax"))
    assert contest.score(quantized(name)).score >= theirs.score - margin


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_result_is_the_same_with_and_without_vnni(quantized, name):
    feeds = zoo.MODELS[name].data.feeds("eval", 8)
    assert worst_sqnr(ort.run(quantized(name), feeds, exact=True), ort.run(quantized(name), feeds)) == np.inf


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_compare_reports_the_sqnr_that_onnxruntime_gives(qtool, quantized, name):
    model = zoo.MODELS[name]
    feeds = model.data.feeds("eval", 8)
    measured = output_sqnrs(ort.run(model.path, feeds), ort.run(quantized(name), feeds, exact=True))
    report = qtool.json("compare", model.path, quantized(name), "--data", model.data.folder("eval", 8))
    assert {output["name"]: output["sqnr_db"] for output in report["outputs"]} == pytest.approx(measured, abs=1)
