"""Score, speed and size of each quantizer's output, all in ONNX Runtime on samples not used for calibration.

The peers' models and scores are cached, so only the first run is slow.
"""

import argparse
import contextlib
import shlex
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.latency import latencies
from bench.measure import Row, print_setting, print_table, ratio
from harness.binary import Qtool
from harness.contest import TRANSFORMERS, Contest, Peer, Result

HARD_MODELS = ("mobilenetv3_small", "efficientnet_b0", "convnext_tiny")
UNSEEN_MODELS = ("mobilenetv2", "regnety_002", "deit_tiny")
"""No rule or constant of the default was chosen with these in view."""
MODELS = (
    *HARD_MODELS,
    *("ocr_rec", "ultraface", "resnet18", "resnet50", "minilm", "distilbert_sst2", "vit"),
    *UNSEEN_MODELS,
)
METHODS = ("MinMax", "Percentile", "dynamic", "NNCF")


@dataclass(frozen=True)
class Entry:
    """One row of a model's table."""

    label: str
    result: Result
    seconds: float

    @property
    def size(self) -> int:
        return self.result.model.stat().st_size


@dataclass(frozen=True)
class Standing:
    """qtool's defaults against the best that any peer does on each count."""

    name: str
    score: float
    sqnr: float | None
    speed: str
    size: str


def _peers(name: str, methods: Sequence[str]) -> Iterator[Peer]:
    for method in methods:
        yield Peer(method)
        if name in TRANSFORMERS and method in ("MinMax", "Percentile"):
            yield Peer(method, weighted_only=True)


def _entries(qtool: Qtool, contest: Contest, options: argparse.Namespace, scratch: Path) -> list[Entry]:
    """Return the float model, qtool's defaults, its other settings, and then the peers."""
    float_score = contest.model.score(contest.reference, contest.reference)
    results = {"float": Result(contest.model.path, float_score, float("inf"))}
    for index, flags in enumerate(["", *options.flags]):
        output = scratch / f"{index}.onnx"
        qtool("quantize", contest.model.path, "--data", contest.calib, "-o", output, *shlex.split(flags))
        results[f"qtool {flags}".strip()] = contest.score(output)
    if options.tune:
        qtool("tune", contest.model.path, "--data", contest.calib, "-o", scratch / "tuned.onnx")
        results["qtool tune"] = contest.score(scratch / "tuned.onnx")
    failures = []
    with contextlib.redirect_stdout(sys.stderr):  # the peers print their progress
        for peer in _peers(contest.name, options.peers):
            try:
                setting, result = contest.best(peer)
                results[str(setting)] = result
            except (ValueError, MemoryError) as error:  # a mask of -3.4e38 is too wide for a histogram
                failures.append(f"{peer} fails on {contest.name}: {error}")
    for failure in failures:
        print(f"\n{failure}")
    times = latencies(contest, [result.model for result in results.values()])
    return [Entry(*item, latency) for item, latency in zip(results.items(), times, strict=True)]


def _print_model(contest: Contest, entries: Sequence[Entry]) -> None:
    def row(entry: Entry) -> Row:
        score, sqnr = f"{entry.result.score:.4g}", f"{entry.result.sqnr:.1f}"
        return entry.label, score, sqnr, ratio(entries[0].seconds, entry.seconds), f"{entry.size / entries[0].size:.3f}"

    title = f"{contest.name}: {len(list(contest.calib.iterdir()))} samples to calibrate, {len(contest.feeds)} to score"
    print_table(title, ["Quantizer", contest.model.score.title, "Output SQNR, dB", "Speed", "Size"], map(row, entries))


def _standing(name: str, ours: Entry, peers: Sequence[Entry]) -> Standing:
    static = [peer.result.sqnr for peer in peers if peer.label.startswith("quantize_static")]
    return Standing(
        name,
        ours.result.score - max(peer.result.score for peer in peers),
        ours.result.sqnr - max(static) if static else None,
        ratio(min(peer.seconds for peer in peers), ours.seconds),
        ratio(ours.size, min(peer.size for peer in peers)),
    )


def _print_standings(standings: Sequence[Standing]) -> None:
    rows: list[Row] = [(s.name, f"{s.score:+.3g}", s.sqnr and f"{s.sqnr:+.1f}", s.speed, s.size) for s in standings]
    leads = [s.sqnr for s in standings if s.sqnr is not None]
    if leads:
        rows.append(("mean", "", f"{statistics.fmean(leads):+.1f}", "", ""))
    headers = ["Model", "Score over the best", "dB over quantize_static", "Speed to fastest", "Size to smallest"]
    print_table("qtool's defaults against the peers", headers, rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--peers", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--flags", action="append", default=[], help="add a row: --flags='--observer minmax'")
    parser.add_argument("--tune", action="store_true", help="add a row for qtool tune, in up to ten minutes a model")
    parser.add_argument("--exact", action="store_true", help="score as a CPU with VNNI would; speeds mean little")
    options = parser.parse_args()

    qtool = Qtool.build()
    print_setting(qtool)
    standings = []
    for name in options.models:
        contest = Contest(name, options.exact)
        with tempfile.TemporaryDirectory() as scratch:
            entries = _entries(qtool, contest, options, Path(scratch))
            _print_model(contest, entries)
            if options.peers:
                standings.append(_standing(name, entries[1], entries[2 + len(options.flags) + options.tune :]))
    if standings:
        _print_standings(standings)


if __name__ == "__main__":
    main()
