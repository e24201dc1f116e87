"""ONNX's node tests, from the newest onnx, through `qtool run`. None may be wrong."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from harness import newest, ort

PINNED = Path(onnx.__file__).parent / "backend/test/data/node"
NEWEST_OPSET = 27
# The newest release expects 0 of a float that no 2- or 4-bit integer holds, where the specification leaves the result
# undefined. It also counts what a pool's window has beyond the padding, which ONNX Runtime 1.32 does not.
DISPUTED = re.compile(r"test_castlike_FLOAT(16)?_to_U?INT[24]|test_averagepool_3d_dil.*pad_is_1_ceil_mode_is_True")
NOT_PASSING = Path(__file__).with_name("conformance_not_passing.txt")
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
TOLERANCES = {
    # These expect 1.9e-7, the rounding error of a float32 transform, where the exact result is 0.
    r"test_dft_inverse(_opset19)?": 1e-6,
    # These spell an operator out in float16, and expect what it gives with float32 inside. The slack is one step.
    r"test_attention_4d_causal_fp16_expanded|test_logsoftmax_small_log_probability_float16.*_expanded.*": 2**-11,
}


def all_cases():
    """The pinned release stands in where a case is disputed, or has moved to an opset that qtool refuses."""
    for case in sorted(newest.node_tests().iterdir()):
        opset = max(entry.version for entry in onnx.load(case / "model.onnx").opset_import)
        if opset <= NEWEST_OPSET and not DISPUTED.match(case.name):
            yield case
        elif (PINNED / case.name).exists():
            yield PINNED / case.name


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


def judge(qtool, case, out):
    """Return "passed", "refused" or "wrong", and why."""
    done = qtool("run", case / "model.onnx", "--data", case, "-o", f"{out}/", "--jobs", 1, status=None)
    if done.returncode:
        reason = " ".join(done.stderr.replace(str(case), "").split())
        by_name = done.returncode == 1 and re.search(r"unsupported|not supported", reason)
        return ("refused" if by_name else "wrong"), reason
    outputs = onnx.load(case / "model.onnx").graph.output
    atol = next((atol for names, atol in TOLERANCES.items() if re.fullmatch(names, case.name)), 1e-7)
    try:
        for data in sorted(case.glob("test_data_set_*")):
            for j, output in enumerate(outputs):
                got, want = (read(folder / f"output_{j}.pb", output.type) for folder in (out / data.name, data))
                for pair in zip(got, want, strict=True):
                    assert_close(*pair, atol=atol)
    except (AssertionError, ValueError) as error:
        return "wrong", " ".join(str(error).split())[:300]
    return "passed", ""


@pytest.fixture(scope="module")
def verdicts(qtool, tmp_path_factory):
    folder, cases = tmp_path_factory.mktemp("outputs"), [case for case in all_cases() if in_scope(case)]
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
