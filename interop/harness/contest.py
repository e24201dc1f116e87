"""Scores quantized models in ONNX Runtime on samples not used for calibration, and caches the peers' results."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from harness import ort, peers, scores, zoo
from harness.arrays import Feed
from harness.paths import cached

TRANSFORMERS = ("minilm", "distilbert_sst2", "vit", "deit_tiny")
_SAMPLE_LIMITS = {"vit": {"calib": 32, "eval": 200}}  # elsewhere, whole splits


@dataclass(frozen=True)
class Peer:
    """One way to run another quantizer."""

    method: str
    """A calibration method of quantize_static, "dynamic" or "NNCF"."""
    weighted_only: bool = False
    reduce_range: bool = False

    def __str__(self) -> str:
        parts = [{"NNCF": "NNCF", "dynamic": "quantize_dynamic"}.get(self.method, f"quantize_static {self.method}")]
        return ", ".join(parts + ["weighted operators only"] * self.weighted_only + ["7-bit"] * self.reduce_range)


@dataclass(frozen=True)
class Result:
    """How a quantized model did."""

    model: Path
    score: float
    sqnr: float


@dataclass(frozen=True)
class Contest:
    """One model of the zoo, for every quantizer to try. exact is as for ort.session."""

    name: str
    exact: bool = False

    @property
    def model(self) -> zoo.Model:
        return zoo.MODELS[self.name]

    @property
    def saturates(self) -> bool:
        return ort.saturates() and not self.exact

    @property
    def calib(self) -> Path:
        return self.model.data.folder("calib", _SAMPLE_LIMITS.get(self.name, {}).get("calib"))

    @cached_property
    def feeds(self) -> list[Feed]:
        return self.model.data.feeds("eval", _SAMPLE_LIMITS.get(self.name, {}).get("eval"))

    @cached_property
    def reference(self) -> list[Feed]:
        """The float model's outputs."""
        outputs = zoo.Samples(f"{self.name}.float", lambda _: ort.run(self.model.path, self.feeds))
        return outputs.feeds("eval", len(self.feeds))

    def score(self, quantized: Path) -> Result:
        """Run a quantized model on the eval split."""
        outputs = ort.run(quantized, self.feeds, exact=self.exact)
        return Result(quantized, self.model.score(self.reference, outputs), scores.OUTPUT_SQNR(self.reference, outputs))

    def best(self, peer: Peer) -> tuple[Peer, Result]:
        """Return a peer's result; where products saturate, its better with 8-bit and with 7-bit weights."""
        settings = [peer, replace(peer, reduce_range=True)] if self.saturates else [peer]
        return max(((p, self._result(p)) for p in settings), key=lambda entry: (entry[1].score, entry[1].sqnr))

    def _result(self, peer: Peer) -> Result:
        setting = "-".join(str(value) for value in asdict(peer).values())
        stem = f"peers/onnxruntime-{version('onnxruntime')}-nncf-{version('nncf')}/{self.name}/{setting}"
        quantized = cached(f"{stem}.onnx", lambda path: self._quantize(peer, path))

        def write(path: Path) -> None:
            result = self.score(quantized)
            path.write_text(json.dumps([result.score, result.sqnr]))

        figures = cached(f"{stem}.{'saturating' if self.saturates else 'exact'}.json", write)
        return Result(quantized, *json.loads(figures.read_text()))

    def _quantize(self, peer: Peer, output: Path) -> Path:
        if peer.method == "dynamic":
            return peers.quantize_dynamic(self.model.path, output, reduce_range=peer.reduce_range)
        job = (self.model.path, self.calib, output)
        if peer.method == "NNCF":
            return peers.nncf_quantize(*job, transformer=self.name in TRANSFORMERS, reduce_range=peer.reduce_range)
        return peers.quantize_static(*job, **asdict(peer))
