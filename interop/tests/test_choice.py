"""The default's choice of layers on networks that static integers ruin, judged by ONNX Runtime."""

import pytest

from harness import ort, zoo
from harness.contest import Contest
from harness.paths import STATIC

PROCESSORS = ("plain", "avx2", "dot-product")
BARS = {"mobilenetv3_small": (95, 17), "efficientnet_b0": (97, 13), "convnext_tiny": (99, 24)}
"""The least top-1 agreement and SQNR."""


def cases():
    for name in BARS:
        for processor in PROCESSORS:
            quick = (name, processor) == ("mobilenetv3_small", "dot-product")
            yield pytest.param(name, processor, marks=() if quick else pytest.mark.full)


@pytest.mark.parametrize(("name", "processor"), list(cases()))
def test_a_hard_network_stays_accurate_and_small(qtool, tmp_path, name, processor):
    contest, output = Contest(name), tmp_path / "int8.onnx"
    done = qtool(
        "quantize", contest.model.path, "--data", contest.calib, "-o", output, env={"QTOOL_PROCESSOR": processor}
    )
    assert "held-out samples" in done.stdout
    ort.check(output)
    result, (agreement, sqnr) = contest.score(output), BARS[name]
    assert result.score >= agreement
    assert result.sqnr >= sqnr
    assert output.stat().st_size <= 0.3 * contest.model.path.stat().st_size


def test_stored_weights_are_expanded_once_and_stay_float(qtool, tmp_path):
    model, output = zoo.MODELS["mobilenetv3_small"], tmp_path / "int8.onnx"
    job = ("--data", model.data.folder("calib", 12), "--backend", "onnxruntime-vnni")
    qtool("prepare", model.path, *job, "-o", tmp_path / "prepared.onnx")
    layers = qtool.json("inspect", tmp_path / "prepared.onnx")["plan"]["layers"]
    modes = [layer["mode"] for layer in layers if layer["op"] == "Conv"]
    assert modes.count("storage") > 0 < modes.count("static")

    qtool("calibrate", tmp_path / "prepared.onnx", *job[:2], "-o", tmp_path / "stats")
    qtool("convert", tmp_path / "prepared.onnx", "--stats", tmp_path / "stats", "-o", output)
    ops = ort.optimized_ops(output)
    assert ops["QLinearConv"] == modes.count("static")
    assert ops["Cast"] == 0

    qtool("quantize", model.path, *job, "-o", tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == output.read_bytes()


def test_static_integers_alone_are_called_poor(qtool, tmp_path):
    model = zoo.MODELS["mobilenetv3_small"]
    done = qtool("quantize", model.path, "--data", model.data.folder("calib", 12), *STATIC, "-o", tmp_path / "q.onnx")
    assert "POOR" in done.stderr
