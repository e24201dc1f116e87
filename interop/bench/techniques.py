"""What each technique adds: static integers beside the same with one thing changed, in ONNX Runtime."""

import argparse
import filecmp
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.accuracy import MODELS
from bench.latency import latencies
from bench.measure import print_setting, print_table, ratio
from harness.binary import Qtool
from harness.contest import Contest
from harness.paths import STATIC

CHANGES = (
    "steps: {fold_affine: false}",
    "steps: {reform: false}",
    "steps: {equalize: false}",
    "steps: {smooth: false}",
    "steps: {fragile: false}",
    "default: {observer: minmax}",
    "default: {bias_correction: false}",
    "default: {rounding: nearest}",
    "default: {rounding: gptq}",
)
NOTABLE_SPEED = 0.08


def _cells(qtool: Qtool, contest: Contest, backend: str, scratch: Path) -> Iterator[str]:
    """Yield the static model's output SQNR, and then what each change does to it and to the speed."""

    def quantized(recipe: str, name: str) -> Path:
        path, output = scratch / "recipe.yaml", scratch / name
        path.write_text(f"extends: {STATIC[1]}\n{recipe}")
        settings = ["--backend", backend, "--recipe", str(path)]
        qtool("quantize", contest.model.path, "--data", contest.calib, *settings, "-o", output)
        return output

    default = quantized("", "default.onnx")
    base = contest.score(default).sqnr
    yield f"{base:.1f}"
    for change in CHANGES:
        changed = quantized(change, "changed.onnx")
        if filecmp.cmp(default, changed, shallow=False):
            yield "same"
            continue
        # Ranges and rounding leave the graph as it is.
        before, after = latencies(contest, [default, changed]) if change.startswith("steps") else (1.0, 1.0)
        speed = f", {ratio(before, after)}" if abs(before / after - 1) > NOTABLE_SPEED else ""
        yield f"{contest.score(changed).sqnr - base:+.1f}{speed}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.techniques", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--backend", default="onnxruntime", help="the target to quantize for")
    args, qtool = parser.parse_args(), Qtool.build()
    print_setting(qtool)
    with tempfile.TemporaryDirectory() as scratch:
        columns = [list(_cells(qtool, Contest(name), args.backend, Path(scratch))) for name in args.models]
    labels = ["Static integers, dB", *(f"`{change}`" for change in CHANGES)]
    print_table("Change in output SQNR, and in speed", ["Recipe", *args.models], zip(labels, *columns, strict=True))


if __name__ == "__main__":
    main()
