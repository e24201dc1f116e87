"""The engine, on every kernel tier, against ONNX Runtime on seeded random graphs."""

import itertools

import numpy as np
import onnxruntime
import pytest

from harness import graphs
from harness.arrays import save_feeds
from harness.differential import RECIPES, Case, join

TIERS = ["go", "avx2", "avx512"]
CASES_A_MODEL = 60


def draw(seeds):
    """Return the cases that ONNX Runtime runs, each with its outputs."""
    onnxruntime.set_default_logger_severity(4)
    drawn = []
    for op in RECIPES:
        cases = [Case(op, seed) for seed in seeds]
        accepted = [(case, want) for case in cases if (want := case.finish()) is not None]
        assert len(accepted) >= len(cases) / 2, f"ONNX Runtime refuses most cases of {op}"
        drawn += accepted
    return drawn


def mismatch(case, want, got):
    """Say how one output differs from ONNX Runtime's by more than rounding, if it does."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape}, want {want.dtype}{want.shape}"
    if want.dtype.kind == "f":
        peak = np.abs(want[np.isfinite(want)]).max(initial=1)
        allowed = float(peak) * (1e-2 if case.dtype == np.float16 else 3e-5)
    else:
        allowed = case.steps
    want, got = want.astype(np.float64), got.astype(np.float64)
    wrong = ~np.isclose(got, want, rtol=0, atol=allowed, equal_nan=True)
    if wrong.any():
        return f"{wrong.sum()} of {wrong.size} differ, such as {got[wrong][0]} for {want[wrong][0]}"
    # Halfway values are rare, so many differences of one step mean another rounding rule.
    if case.steps and allowed == case.steps and (got != want).sum() > 3 + 0.05 * want.size:
        return f"{(got != want).sum()} of {want.size} are one step away"
    return None


def batches(drawn):
    """Yield groups of cases that can share a model."""
    ordered = sorted(drawn, key=lambda pair: pair[0].opset)
    for _, group in itertools.groupby(ordered, key=lambda pair: pair[0].opset):
        while batch := list(itertools.islice(group, CASES_A_MODEL)):
            yield batch


def available_tiers(qtool):
    tiers = [tier for tier in TIERS if qtool("backends", status=None, env={"QTOOL_KERNELS": tier}).returncode == 0]
    assert "go" in tiers
    return tiers


@pytest.mark.parametrize(
    "seeds", [range(10), pytest.param(range(10, 100), marks=pytest.mark.full)], ids=["few", "many"]
)
def test_engine_agrees_with_onnx_runtime(qtool, tmp_path, seeds):
    tiers, faults = available_tiers(qtool), {}
    for index, batch in enumerate(batches(draw(seeds))):
        model = graphs.save(join([case for case, _ in batch]), tmp_path / f"{index}.onnx")
        data = save_feeds(tmp_path / str(index), [{k: v for case, _ in batch for k, v in case.feed.items()}])
        for tier in tiers:
            (got,) = qtool.outputs(model, data, env={"QTOOL_KERNELS": tier})
            for case, want in batch:
                for name in want:
                    if fault := mismatch(case, want[name], got[name]):
                        faults.setdefault(case.name, f"{name} on {tier}: {fault}\n{case.describe()}")
    assert not faults, "\n\n".join(faults.values())
