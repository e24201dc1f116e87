"""qtool verify and --engine onnxruntime, on the pinned and the newest ONNX Runtime."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

from harness import graphs, newest, zoo
from harness.arrays import save_feeds, sqnr
from harness.binary import Qtool
from harness.paths import REPO

HARNESS = REPO / "interop" / "harness"
FASHION, CALIBRATION = REPO / "demo" / "fashion.onnx", REPO / "demo" / "calib.npz"
STATIC = ("--recipe", HARNESS / "static.yaml")
PINNED = Path(onnxruntime.__file__).parent


@pytest.fixture(params=["pinned", "newest"])
def runtime(request):
    if request.param == "pinned":
        return SimpleNamespace(pinned=True, python=sys.executable, flags=("--runtime", PINNED))
    return SimpleNamespace(pinned=False, python=newest.python(), flags=("--runtime", newest.onnxruntime_folder()))


@pytest.fixture(scope="module")
def custom_ops(tmp_path_factory):
    library = tmp_path_factory.mktemp("ops") / "libcustom.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HARNESS / "custom_ops.c"], check=True)
    return library


@pytest.fixture
def images(tmp_path, rng):
    return save_feeds(tmp_path / "images", graphs.uniform_feeds(rng, 12, x=(1, 8, 12, 12)))


def verify_beside_python(qtool, runtime, reference, candidate, data):
    """Return both accounts, once their accuracy is seen to agree."""
    report = qtool.json("verify", reference, candidate, "--data", data, "--jobs", 1, *runtime.flags)
    script = [runtime.python, "-P", HARNESS / "measure.py", reference, candidate, data]
    python = json.loads(subprocess.run(script, check=True, stdout=subprocess.PIPE).stdout)
    assert report["runtime"] == {"version": python["version"], "provider": "cpu"}
    ours = {output["name"]: output["sqnr_db"] for output in report["outputs"] if output["mse"]}
    assert ours
    assert ours == pytest.approx(python["sqnr_db"], abs=0.1)
    return report, python


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_verify_agrees_with_python(qtool, runtime, tmp_path, form):
    out = tmp_path / "out.onnx"
    data = save_feeds(tmp_path / "data", ({"image": image[None]} for image in np.load(CALIBRATION)["image"][:20]))
    qtool("quantize", FASHION, "--data", data, "-o", out, "--format", form, "--exclude", "/stem/*", *STATIC)
    report, _ = verify_beside_python(qtool, runtime, FASHION, out, data)
    assert report["format"] == 1
    assert report["engine"]["agrees"]
    assert report["first_difference"] is None
    assert report["candidate_bytes"] == out.stat().st_size
    ran = {layer["name"]: layer["arithmetic"] for layer in report["layers"]}
    products = [node.name for node in onnx.load(FASHION).graph.node if node.op_type in ("Conv", "Gemm")]
    assert [ran[name] for name in products] == ["float"] + ["integer"] * (len(products) - 1)


@pytest.mark.full
@pytest.mark.parametrize("name", ["ultraface", "ocr_rec", "silero_vad", "resnet18", "minilm"])
def test_verify_agrees_with_python_on_real_models(qtool, runtime, tmp_path, name):
    model, out = zoo.MODELS[name], tmp_path / "out.onnx"
    qtool("quantize", model.path, "--data", model.data.folder("calib"), "--samples", 8, "-o", out)
    data = save_feeds(tmp_path / "data", model.data.feeds("eval")[:4])
    report, python = verify_beside_python(qtool, runtime, model.path, out, data)
    # A shared machine's times cannot pass or fail a test, so these are for the reader of `pytest -s`.
    print(f"\n{name} {python['version']}: speedup {report['speedup']:.2f}, in Python {python['speedup']:.2f}")


def three_convolutions(rng, folder, wrong, element):
    """Return a float model and its Q/DQ form, in which each bias is right but that of `wrong` has an unusual scale."""
    float_nodes, nodes, floats, constants = (
        [],
        [],
        {},
        {"step": 0.03, "zero": element(128 if element == np.uint8 else 0)},
    )
    source = "x"
    for name in ("first", "middle", "last"):
        codes = np.round(graphs.weights(rng, 8, 8, 3, 3) / 0.008).clip(-63, 63).astype(np.int8)
        scale = 0.03 * 0.008 * (8 if name == wrong else 1)
        bias = np.round(rng.uniform(-0.5, 0.5, 8) / scale).astype(np.int32)
        floats |= {f"{name}_w": codes * 0.008, f"{name}_b": bias * scale}
        constants |= {f"{name}_wq": codes, f"{name}_ws": 0.008, f"{name}_wz": np.int8(0)}
        constants |= {f"{name}_bq": bias, f"{name}_bs": scale}
        float_nodes.append(f"{name} = Conv({source}, {name}_w, {name}_b)")
        nodes.append(f"""
            {name}_q = QuantizeLinear({source}, step, zero)
            {name}_x = DequantizeLinear({name}_q, step, zero)
            {name}_w = DequantizeLinear({name}_wq, {name}_ws, {name}_wz)
            {name}_b = DequantizeLinear({name}_bq, {name}_bs)
            {name} = Conv({name}_x, {name}_w, {name}_b)""")
        source = name
    head = "g (float[1,8,12,12] x) => (float[1,8,6,6] y)"
    reference = graphs.parse(f"{head} {{ {' '.join(float_nodes)} y = Identity(last) }}", **floats)
    end = "q = QuantizeLinear(last, step, zero) y = DequantizeLinear(q, step, zero)"
    candidate = graphs.parse(f"{head} {{ {' '.join(nodes)} {end} }}", **constants)
    return graphs.save(reference, folder / "float.onnx"), graphs.save(candidate, folder / "qdq.onnx")


# On x86 a logger on an int8 value prevents the fusion, and with it the fault.
@pytest.mark.parametrize(("wrong", "element"), [(None, np.uint8), ("middle", np.uint8), ("last", np.int8)])
def test_a_wrong_bias_scale_is_named(qtool, runtime, rng, tmp_path, images, wrong, element):
    models, report = three_convolutions(rng, tmp_path, wrong, element), tmp_path / "report.json"
    flags = ("--data", images, "--min-sqnr", 20, "--json", report, *runtime.flags)
    # 1.24 fuses such a layer and gets it wrong. The newest release leaves it in float, and gets it right.
    misread = wrong if runtime.pinned else None
    done = qtool("verify", *models, *flags, status=3 if misread else 0)
    assert json.loads(report.read_text())["first_difference"] == misread
    assert (f'first layer that differs is "{wrong}"' if misread else "engine agrees") in done.stdout
    assert (f"In float: {wrong}\n" in done.stdout) == (wrong != misread)


def test_a_missed_speedup_exits_3(qtool):
    flags = ("--data", CALIBRATION, "--samples", 1, "--runtime", PINNED, "--min-speedup", 1000)
    assert "under 1000" in qtool("verify", FASHION, FASHION, *flags, status=3).stderr


def around(op, rng, folder):
    model = graphs.parse(
        f"""g (float[1,8,12,12] x) => (float[1,8,8,8] y) {{
            before = Conv(x, a) middle = test.{op}(before) after = Conv(middle, b) y = Tanh(after) }}""",
        a=graphs.weights(rng, 8, 8, 3, 3),
        b=graphs.weights(rng, 8, 8, 3, 3),
    )
    model.opset_import.add(domain="test", version=1)
    return graphs.save(model, folder / "custom.onnx")


def test_both_sides_of_a_custom_operator_are_quantized(qtool, runtime, custom_ops, rng, tmp_path, images):
    model, out = around("Cube", rng, tmp_path), tmp_path / "out.onnx"
    where = ("--data", images, "--custom-ops", custom_ops, *runtime.flags)
    flags = (*where, "--engine", "onnxruntime")
    done = qtool("quantize", model, "-o", out, *flags)
    assert "no layer is lifted" in done.stderr
    assert "In ONNX Runtime" in done.stdout
    report = qtool.json("verify", model, out, *where)
    ran = {layer["name"]: layer["arithmetic"] for layer in report["layers"]}
    assert ran == {"before": "integer", "after": "integer"}

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(custom_ops))
    sessions = [onnxruntime.InferenceSession(path, options) for path in (model, out)]
    results = [[session.run(None, dict(np.load(path)))[0] for path in images.iterdir()] for session in sessions]
    assert sqnr(*results) > 18
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(sqnr(*results), abs=0.1)

    compared = qtool.json("compare", model, out, *flags)
    assert compared["outputs"][0]["sqnr_db"] == pytest.approx(sqnr(*results), abs=0.5)
    assert {"before", "after"} <= {layer["name"] for layer in compared["layers"] if layer["sqnr_db"]}

    prepared, stats, staged = (tmp_path / name for name in ("prepared.onnx", "stats", "staged.onnx"))
    qtool("prepare", model, "-o", prepared, *flags)
    qtool("calibrate", prepared, "-o", stats, "--jobs", 3, *flags)
    qtool("convert", prepared, "--stats", stats, "-o", staged)
    assert staged.read_bytes() == out.read_bytes()


def test_statistics_from_the_runtime_are_the_engines(qtool, tmp_path):
    prepared, data = tmp_path / "prepared.onnx", ("--data", CALIBRATION, "--samples", 24)
    there = ("--engine", "onnxruntime", "--runtime", PINNED)
    qtool("prepare", FASHION, "-o", prepared, *data, *STATIC)
    scales = {}
    for name, flags in {"engine": (), "one": (*there, "--jobs", 1), "three": (*there, "--jobs", 3)}.items():
        qtool("calibrate", prepared, "-o", tmp_path / name, *data, *flags)
        qtool("convert", prepared, "--stats", tmp_path / name, "-o", tmp_path / "out.onnx")
        constants = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "out.onnx").graph.initializer)
        scales[name] = np.concatenate([c.ravel() for c in constants if c.dtype == np.float32])
    assert (tmp_path / "one").read_bytes() == (tmp_path / "three").read_bytes()
    np.testing.assert_allclose(scales["one"], scales["engine"], rtol=1e-3)


@pytest.mark.parametrize(("op", "message"), [("Crash", "crashed .*SIGABRT"), ("Hang", "hung")])
def test_a_fault_of_the_runtime_loses_no_model(qtool, custom_ops, rng, tmp_path, images, op, message):
    model, out, scratch = around(op, rng, tmp_path), tmp_path / "out.onnx", tmp_path / "scratch"
    scratch.mkdir()
    flags = ("--runtime", PINNED, "--custom-ops", custom_ops, "--runtime-timeout", 5 if op == "Hang" else 600)
    there = ("--data", images, *flags)
    done = qtool("verify", model, model, *there, status=1, env={"TMPDIR": str(scratch)})
    assert re.search(f"ONNX Runtime {message}", done.stderr)
    assert not list(scratch.iterdir())
    if op == "Crash":
        model = graphs.parse("g (float[1,8,12,12] x) => (float[1,8,12,12] y) { y = test.Crash(x) }")
        model.opset_import.add(domain="test", version=1)
        path = graphs.save(model, tmp_path / "lone.onnx")
        done = qtool("quantize", path, "-o", out, "--recipe", "dynamic", "--engine", "onnxruntime", *there, status=1)
        assert "the model was written" in done.stderr
        assert out.exists()


def test_tune_checks_its_result_in_the_runtime(qtool, tmp_path):
    flags = ("--data", CALIBRATION, "--samples", 12, "--min-sqnr", 10, "--runtime", PINNED)
    assert "times the reference's" in qtool("tune", FASHION, "-o", tmp_path / "out.onnx", *flags).stdout


def test_what_is_missing_is_named(qtool, tmp_path):
    verify = ("verify", FASHION, FASHION, "--data", CALIBRATION, "--runtime")
    assert "pip install onnxruntime" in qtool(*verify, tmp_path, status=1).stderr
    assert "cannot be loaded as ONNX Runtime" in qtool(*verify, FASHION, status=1).stderr
    assert 'no provider "cuda"' in qtool(*verify, PINNED, "--provider", "cuda", status=1).stderr
    assert "absent.so" in qtool(*verify, PINNED, "--custom-ops", tmp_path / "absent.so", status=1).stderr
    alone = Qtool(Path(shutil.copy(qtool.path, tmp_path)))
    assert "neither beside qtool" in alone(*verify, PINNED, status=1, env={"PATH": ""}).stderr
