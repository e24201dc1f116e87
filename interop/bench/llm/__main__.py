"""Weight-only quantization beside llama.cpp, AutoRound and ONNX Runtime, and time and memory on a 3 GiB model."""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import measure
from bench.llm import autoround, in_onnxruntime, llamacpp
from bench.llm.subjects import SUBJECTS, Subject
from harness import language
from harness.binary import Qtool

LARGE_LAYERS = 48  # of 64 MiB each
PEERS = {"llama.cpp": llamacpp.scores, "autoround": autoround.scores, "onnxruntime": in_onnxruntime.scores}
SETTINGS = {
    "no-data": "quantize --recipe int4-weights",
    "default": "quantize --recipe int4-weights --data",
    "3.7": "quantize --recipe int2-weights --bits-per-weight 3.7 --data",
    "4.4": "quantize --recipe int4-weights --bits-per-weight 4.4 --data",
    "4.75": "quantize --recipe int4-weights --bits-per-weight 4.75 --data",
    "tune": "tune --recipe int4-weights --time-budget 1h --data",
    "int8": "quantize --recipe int8-weights",
}


def accuracy(
    qtool: Qtool, subject: Subject, scratch: Path, peers: Sequence[str], settings: Sequence[str]
) -> Iterator[measure.Row]:
    yield ["float", *in_onnxruntime.float_score(subject).cells(), ""]
    for peer in peers:
        for name, score in PEERS[peer](subject):
            yield [name, *score.cells(), ""]
    for name in settings:
        words, output = SETTINGS[name].split(), scratch / "quantized.onnx"
        data = [subject.folder("calib")] if words[-1] == "--data" else []
        cost = measure.process(qtool.path, *words, *data, subject.onnx, "-o", output)
        yield [f"qtool {SETTINGS[name]}", *in_onnxruntime.score(subject, output).cells(), cost]


def write_recipe(scratch: Path, text: str) -> Path:
    path = scratch / "recipe.yaml"
    path.write_text(f"format: 1\n{text}\n")
    return path


def large(qtool: Qtool, scratch: Path) -> Iterator[measure.Row]:
    model, output = language.write_large_model(scratch / "large.onnx", LARGE_LAYERS), scratch / "small.onnx"
    peer = measure.process(sys.executable, "-m", "harness.language", model, output)
    yield ["ONNX Runtime round-to-nearest", peer, ""]
    for rounding in ("nearest", "search"):
        recipe = write_recipe(scratch, f"extends: int4-weights\ndefault: {{rounding: {rounding}}}")
        cost = measure.process(qtool.path, "quantize", model, "--recipe", recipe, "-o", output)
        yield [f"qtool {rounding}", cost, measure.ratio(peer.seconds, cost.seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=("accuracy", "large"), default=("accuracy", "large"))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=SUBJECTS)
    parser.add_argument("--settings", nargs="*", choices=SETTINGS, default=SETTINGS)
    args, qtool = parser.parse_args(), Qtool.build()
    measure.print_setting(qtool)
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.models if "accuracy" in args.tables else ():
            headers = ["Quantizer", "Bits", "KL divergence", "Agreement %", "Perplexity", "Cost"]
            rows = accuracy(qtool, SUBJECTS[name], Path(scratch), args.peers, args.settings)
            measure.print_table(SUBJECTS[name].repo, headers, rows)
        if "large" in args.tables:
            measure.print_table("A 3 GiB model to 4 bits", ["Quantizer", "Cost", "Speed"], large(qtool, Path(scratch)))


if __name__ == "__main__":
    main()
