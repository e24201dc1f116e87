"""The models and the text on which every quantizer is scored."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from harness import language, samples, zoo
from harness.arrays import Array, Feed, save_feeds
from harness.paths import cached

CONTEXT = 256
PASSAGES = {"calib": 32, "eval": 16}


@dataclass(frozen=True)
class Score:
    """One quantized model. Bits are those of all its tensors, for each parameter of the float model."""

    bits: float
    divergence: float
    agreement: float
    perplexity: float

    def cells(self) -> list[str]:
        return [f"{self.bits:.2f}", f"{self.divergence:.4f}", f"{self.agreement:.1f}", f"{self.perplexity:.2f}"]


@dataclass(frozen=True)
class Subject:
    """A causal language model. Its parameters count a tied embedding once."""

    name: str
    repo: str
    parameters: int
    layers: int
    cache_heads: int

    @property
    def onnx(self) -> Path:
        return zoo.MODELS[self.name].path

    @cached_property
    def checkpoint(self) -> Path:
        from huggingface_hub import hf_hub_download

        names = ("model.safetensors", "tokenizer.json", "tokenizer_config.json", "config.json")
        return [Path(hf_hub_download(self.repo, name)) for name in names][-1].parent

    def tokens(self, split: str) -> list[Array]:
        """Return each passage as [1, n]."""
        return list(samples.tokens(zoo.tokenizer(self.repo), samples.passages(split)[: PASSAGES[split]], CONTEXT))

    def feeds(self, split: str) -> Iterator[Feed]:
        return (samples.decoder_feed(ids, self.layers, self.cache_heads, head_size=64) for ids in self.tokens(split))

    def folder(self, split: str) -> Path:
        """Return the passages as a folder for --data."""
        return cached(f"data/{self.name}-passages/{split}", lambda path: save_feeds(path, self.feeds(split)))

    def score(self, tensor_bytes: float, reference: Sequence[Array], logits: Sequence[Array]) -> Score:
        """Score logits on the passages that no quantizer saw."""
        fidelity = language.fidelity(reference, logits, list(self.feeds("eval")))
        return Score(8 * tensor_bytes / self.parameters, **asdict(fidelity))

    def recall(self, peer: str, setting: str, measure: Callable[[], Score]) -> Score:
        """Return a peer's score, which is measured only once."""
        path = cached(f"peers/{peer}/{self.name}/{setting}.json", lambda p: p.write_text(json.dumps(asdict(measure()))))
        return Score(**json.loads(path.read_text()))

    def recall_logits(self, peer: str, run: Callable[[], Sequence[Array]]) -> list[Array]:
        """Return the logits of a runtime's own float model, which are computed only once."""
        path = cached(f"peers/{peer}/{self.name}/float.npy", lambda p: np.save(p, np.concatenate(run())))
        return self.by_passage(np.load(path, mmap_mode="r"))

    def by_passage(self, logits: Array) -> list[Array]:
        """Cut [positions, vocabulary] of all the scored passages into those of each."""
        return np.split(logits, np.cumsum([ids.size for ids in self.tokens("eval")])[:-1])


SUBJECTS = {
    "smollm2": Subject("smollm2", zoo.SMOLLM2, parameters=134_515_008, layers=30, cache_heads=3),
    "distilgpt2": Subject("distilgpt2", zoo.DISTILGPT2, parameters=81_912_576, layers=6, cache_heads=12),
}
