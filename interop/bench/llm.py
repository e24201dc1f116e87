"""Weight-only quantization beside ONNX Runtime's: accuracy on SmolLM2, and time and memory on a 3 GiB model."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path

import onnx

from bench import measure
from harness import language, zoo
from harness.arrays import Array
from harness.binary import Qtool
from harness.paths import cached

MODEL = zoo.MODELS["smollm2"]
EVAL_SAMPLES = 16
LARGE_LAYERS = 48  # of 64 MiB each
SETTINGS = {
    "search": "extends: int4-weights",
    "gptq": "extends: int4-weights\nsteps: {awq: false}",
    "gptq-awq": "extends: int4-weights",
    "budget-6": "extends: int4-weights\nbits_per_weight: 6",
    "int8": "extends: int8-weights",
}
WITHOUT_DATA = ("search", "int8")


def bits_per_weight(path: Path) -> float:
    """Return the mean room that a weight of a MatMulNBits takes, with its share of scales and zero points."""
    graph = onnx.load(path).graph
    sizes = {tensor.name: onnx.numpy_helper.to_array(tensor).nbytes for tensor in graph.initializer}
    bits = weights = 0
    for node in (node for node in graph.node if node.op_type == "MatMulNBits"):
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        bits += 8 * sum(sizes[name] for name in node.input[1:4])
        weights += attributes["K"] * attributes["N"]
    return bits / weights


class Judge:
    """Scores models on text that no quantizer saw."""

    def __init__(self) -> None:
        self.feeds = MODEL.data.feeds("eval", EVAL_SAMPLES)

    @cached_property
    def reference(self) -> list[Array]:
        return language.logits(MODEL.path, self.feeds)

    def cells(self, path: Path) -> list[str]:
        is_float = path == MODEL.path
        logits = self.reference if is_float else language.logits(path, self.feeds)
        found = asdict(language.fidelity(self.reference, logits, self.feeds))
        size = [f"{32 if is_float else bits_per_weight(path):.2f}", f"{path.stat().st_size / 1e6:.0f}"]
        return [
            *size,
            *(f"{found[key]:.{n}f}" for key, n in {"divergence": 4, "agreement": 1, "perplexity": 2}.items()),
        ]

    def cached_cells(self, name: str, method: str | None, *, tables: bool = False) -> list[str]:
        """Return the cells of a peer, or of the float model."""
        stem = f"peers/onnxruntime-{version('onnxruntime')}/smollm2/{name}"
        calib = MODEL.data.folder("calib")
        quantize = partial(language.peer_quantize, method or "", MODEL.path, calib=calib, tables=tables)

        def write(path: Path) -> None:
            path.write_text(json.dumps(self.cells(cached(f"{stem}.onnx", quantize) if method else MODEL.path)))

        cells: list[str] = json.loads(cached(f"{stem}.json", write).read_text())
        return cells


def accuracy(qtool: Qtool, scratch: Path, peers: Sequence[str], settings: Sequence[str]) -> Iterator[measure.Row]:
    judge = Judge()
    yield ["float", *judge.cached_cells("float", None), ""]
    for peer in peers:
        yield [f"ONNX Runtime {peer}, float embeddings", *judge.cached_cells(peer, peer), ""]
        if peer == "round-to-nearest":
            yield [f"ONNX Runtime {peer}", *judge.cached_cells(f"{peer}-tables", peer, tables=True), ""]
    for name in settings:
        data = [] if name in WITHOUT_DATA else ["--data", MODEL.data.folder("calib")]
        recipe, output = write_recipe(scratch, SETTINGS[name]), scratch / "quantized.onnx"
        cost = measure.process(qtool.path, "quantize", MODEL.path, "--recipe", recipe, *data, "-o", output)
        yield [f"qtool {name}", *judge.cells(output), cost]


def write_recipe(scratch: Path, text: str) -> Path:
    path = scratch / "recipe.yaml"
    path.write_text(f"format: 1\n{text}\n")
    return path


def large(qtool: Qtool, scratch: Path) -> Iterator[measure.Row]:
    model, output = language.write_large_model(scratch / "large.onnx", LARGE_LAYERS), scratch / "small.onnx"
    peer = measure.process(sys.executable, "-m", "harness.language", "round-to-nearest", model, output)
    yield ["ONNX Runtime round-to-nearest", peer, ""]
    for rounding in ("nearest", "search"):
        recipe = write_recipe(scratch, f"extends: int4-weights\ndefault: {{rounding: {rounding}}}")
        cost = measure.process(qtool.path, "quantize", model, "--recipe", recipe, "-o", output)
        yield [f"qtool {rounding}", cost, measure.ratio(peer.seconds, cost.seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=("accuracy", "large"), default=("accuracy", "large"))
    parser.add_argument("--peers", nargs="*", choices=language.PEERS, default=language.PEERS)
    parser.add_argument("--settings", nargs="*", choices=SETTINGS, default=SETTINGS)
    args, qtool = parser.parse_args(), Qtool.build()
    measure.print_setting(qtool)
    with tempfile.TemporaryDirectory() as scratch:
        if "accuracy" in args.tables:
            headers = ["Quantizer", "Bits", "MB", "KL divergence", "Agreement %", "Perplexity", "Cost"]
            rows = accuracy(qtool, Path(scratch), args.peers, args.settings)
            measure.print_table(f"SmolLM2-135M-Instruct, {EVAL_SAMPLES} passages, blocks of 32", headers, rows)
        if "large" in args.tables:
            measure.print_table("A 3 GiB model to 4 bits", ["Quantizer", "Cost", "Speed"], large(qtool, Path(scratch)))


if __name__ == "__main__":
    main()
