"""ONNX's node tests, from the onnx package, through `qtool run`. None may be wrong."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from harness import ort

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
NOT_PASSING = Path(__file__).with_name("conformance_not_passing.txt")
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
# These expect 1.9e-7, the rounding error of a float32 transform, where the exact result is 0.
NOISY = {"test_dft_inverse": 1e-6, "test_dft_inverse_opset19": 1e-6}


def in_scope(case):
    """Leave out training, random, string, image-decoding and ai.onnx.ml cases."""
    graph = onnx.load(case / "model.onnx").graph
    ends = [*graph.input, *graph.output]
    return not (
        "training" in case.name
        or any(node.domain or node.op_type in RANDOM | {"ImageDecoder"} for node in ort.nodes(graph))
        or any(value.type.tensor_type.elem_type == TensorProto.STRING for value in ends)
    )


def read(path, value_type):
    """Return the tensors in one .pb file: one, or any number for a sequence or an optional."""
    kind = value_type.WhichOneof("value")
    if kind == "tensor_type":
        return [numpy_helper.to_array(onnx.load_tensor(path))]
    if kind == "sequence_type":
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    held = numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return held if isinstance(held, list) else [] if held is None else [held]


def assert_close(got, want, atol):
    """Compare with the tolerances of ONNX's own runner."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
    if "float" in want.dtype.name:
        rtol = 2**-6 if want.dtype.name == "bfloat16" else 1e-3
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(got, want)


def only_the_package_wraps(case, out):
    """Report whether a QLinearMatMul case expects its exact result wrapped into int8, and qtool saturates it."""
    data = case / "test_data_set_0"
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (
        numpy_helper.to_array(onnx.load_tensor(data / f"input_{j}.pb")).astype(np.float64) for j in range(8)
    )
    exact = np.rint(((a - a_zero) * a_scale) @ ((b - b_zero) * b_scale) / scale + zero).astype(int)
    got, want = (numpy_helper.to_array(onnx.load_tensor(f / "output_0.pb")) for f in (out / data.name, data))
    saturated = exact.clip(-128, 127)
    # Where it wraps, the package may also be a step off.
    wraps = np.abs(want - exact.astype(np.int8).astype(int)) <= (exact != saturated)
    return wraps.all() and np.array_equal(got, saturated)


def judge(qtool, case, out):
    """Return "passed", "refused", "disputed" or "wrong", and why."""
    done = qtool("run", case / "model.onnx", "--data", case, "-o", f"{out}/", "--jobs", 1, status=None)
    if done.returncode:
        reason = " ".join(done.stderr.replace(str(case), "").split())
        by_name = done.returncode == 1 and re.search(r"unsupported|not supported", reason)
        return ("refused" if by_name else "wrong"), reason
    outputs = onnx.load(case / "model.onnx").graph.output
    try:
        for data in sorted(case.glob("test_data_set_*")):
            for j, output in enumerate(outputs):
                got, want = (read(folder / f"output_{j}.pb", output.type) for folder in (out / data.name, data))
                for pair in zip(got, want, strict=True):
                    assert_close(*pair, atol=NOISY.get(case.name, 1e-7))
    except (AssertionError, ValueError) as error:
        disputed = case.name.startswith("test_qlinearmatmul") and only_the_package_wraps(case, out)
        return "disputed" if disputed else "wrong", " ".join(str(error).split())[:300]
    return "passed", ""


@pytest.fixture(scope="module")
def verdicts(qtool, tmp_path_factory):
    folder, cases = tmp_path_factory.mktemp("outputs"), [case for case in sorted(CASES.iterdir()) if in_scope(case)]
    assert len(cases) > 1500
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda case: judge(qtool, case, folder / case.name), cases)
        return dict(zip((case.name for case in cases), results, strict=True))


def having(verdicts, wanted):
    return {name: reason for name, (verdict, reason) in verdicts.items() if verdict == wanted}


def test_none_is_wrong(verdicts):
    wrong = having(verdicts, "wrong")
    assert not wrong, "\n".join(f"{name}: {reason}" for name, reason in wrong.items())


def test_nine_in_ten_pass(verdicts):
    passed = len(having(verdicts, "passed"))
    print(f"{passed} of {len(verdicts)} node tests pass")
    assert passed >= 0.9 * len(verdicts)


def test_the_list_of_those_not_passing_is_current(verdicts):
    listed = [line for line in NOT_PASSING.read_text().splitlines() if not line.startswith("#")]
    assert [f"{name} {verdict}" for name, (verdict, _) in verdicts.items() if verdict != "passed"] == listed
