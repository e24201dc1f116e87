"""Real models with their samples and scores, each made on first use and then cached.

`python -m harness.zoo NAME...` makes them ahead of time and prints their paths.
"""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from harness import ort, samples, scores
from harness.arrays import Feed, load_feed, save_feeds
from harness.paths import cached, corpus, hub_file

MINILM = "Xenova/all-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DISTILGPT2 = "distilbert/distilgpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Samples:
    """A set of samples, in the splits "calib" and "eval"."""

    name: str
    make: Callable[[str], Iterable[Feed]]

    def folder(self, split: str, count: int | None = None) -> Path:
        """Return a folder for --data, holding the split's first count feeds (default all)."""
        suffix = "" if count is None else f"-{count}"
        return cached(
            f"data/{self.name}/{split}{suffix}",
            lambda path: save_feeds(path, itertools.islice(self.make(split), count)),
        )

    def feeds(self, split: str, count: int | None = None) -> list[Feed]:
        """Return what folder holds."""
        return [load_feed(path) for path in sorted(self.folder(split, count).iterdir())]


@dataclass(frozen=True)
class Model:
    """A float model."""

    locate: Callable[[], Path]
    data: Samples
    score: scores.Score = scores.OUTPUT_SQNR

    @property
    def path(self) -> Path:
        return self.locate()


def tokenizer(repo: str) -> Path:
    """Return a model's tokenizer.json."""
    return hub_file(repo, "tokenizer.json")


def text_file(kind: str, split: str) -> Path:
    """Return a file of "sentences" or "passages", one a line."""
    make = {"sentences": samples.sentences, "passages": samples.passages}[kind]
    return cached(f"data/{kind}/{split}.txt", lambda path: path.write_text("\n".join(make(split)) + "\n", "utf-8"))


def _exported(name: str) -> Callable[[], Path]:
    def export(path: Path) -> None:
        from harness import exports  # importing PyTorch takes seconds

        exports.EXPORTS[name](path)

    return lambda: cached(f"models/{name}.onnx", export)


def _minilm_feeds(texts: Callable[[str], list[str]], split: str) -> Iterator[Feed]:
    return samples.encoder_feeds(tokenizer(MINILM), texts(split), type_ids=True)


def _sst2_feeds(split: str) -> Iterator[Feed]:
    # The fine-tuned model publishes only a vocabulary, which is its base model's.
    base = tokenizer("distilbert/distilbert-base-uncased")
    return samples.encoder_feeds(base, samples.sentences(split), type_ids=False)


def _distilgpt2_feeds(split: str) -> Iterator[Feed]:
    """Prompts with an empty cache, each followed by the step that reads the cache which it left."""
    for ids in samples.tokens(tokenizer(DISTILGPT2), samples.sentences(split)[:8], 32):
        prompt = samples.decoder_feed(ids, layers=6, heads=12, head_size=64)
        yield prompt
        yield samples.next_step(prompt, ort.run(MODELS["distilgpt2"].path, [prompt])[0])


def _smollm2_feeds(split: str) -> Iterator[Feed]:
    for ids in samples.tokens(tokenizer(SMOLLM2), samples.passages(split)[:32], 256):
        yield samples.decoder_feed(ids, layers=30, heads=3, head_size=64)


def _whisper_decoder_feeds(split: str) -> Iterator[Feed]:
    start = np.array([[50258, 50259, 50359, 50363]])  # transcribe English, without timestamps
    encoder = MODELS["whisper_encoder"]
    for feed in encoder.data.feeds(split):
        yield {"input_ids": start, "encoder_hidden_states": ort.run(encoder.path, [feed])[0]["last_hidden_state"]}


def _voice_chunks(split: str) -> Iterator[Feed]:
    return samples.voice_chunks(split, MODELS["silero_vad"].path)


_IMAGENET = Samples("imagenet", partial(samples.photos, name="input"))
_VIT_PHOTOS = Samples("vit", partial(samples.photos, name="input", norm=samples.CENTRED))
FULL_LENGTH_TEXT = Samples(
    "minilm-128-tokens", partial(_minilm_feeds, lambda _: samples.passages("calib") + samples.passages("eval"))
)
"""Feeds for MiniLM that all have 128 tokens. Only for timing: both splits are the same."""

MODELS = {
    "resnet18": Model(_exported("resnet18"), _IMAGENET, scores.AGREEMENT),
    "resnet50": Model(_exported("resnet50"), _IMAGENET, scores.AGREEMENT),
    "mobilenetv3_small": Model(_exported("mobilenetv3_small"), _IMAGENET, scores.AGREEMENT),
    "efficientnet_b0": Model(_exported("efficientnet_b0"), _IMAGENET, scores.AGREEMENT),
    "convnext_tiny": Model(_exported("convnext_tiny"), _IMAGENET, scores.AGREEMENT),
    "vit": Model(_exported("vit"), _VIT_PHOTOS, scores.AGREEMENT),
    "detr": Model(_exported("detr"), _IMAGENET),
    "mobilenetv2": Model(_exported("mobilenetv2"), _IMAGENET, scores.AGREEMENT),
    "regnety_002": Model(_exported("regnety_002"), _IMAGENET, scores.AGREEMENT),
    "deit_tiny": Model(_exported("deit_tiny"), _IMAGENET, scores.AGREEMENT),
    "minilm": Model(
        partial(hub_file, MINILM, "onnx/model.onnx"),
        Samples("minilm", partial(_minilm_feeds, samples.sentences)),
        scores.POOLED_COSINE,
    ),
    "distilbert_sst2": Model(_exported("distilbert_sst2"), Samples("distilbert_sst2", _sst2_feeds), scores.AGREEMENT),
    "distilgpt2": Model(_exported("distilgpt2"), Samples("distilgpt2", _distilgpt2_feeds), scores.AGREEMENT),
    "smollm2": Model(_exported("smollm2"), Samples("smollm2", _smollm2_feeds), scores.AGREEMENT),
    "whisper_encoder": Model(_exported("whisper_encoder"), Samples("whisper_encoder", samples.spectrograms)),
    "whisper_decoder": Model(_exported("whisper_decoder"), Samples("whisper_decoder", _whisper_decoder_feeds)),
    "ocr_rec": Model(partial(corpus, "models/ocr_rec.onnx"), Samples("ocr_rec", samples.text_lines), scores.LINES_READ),
    "ultraface": Model(
        partial(corpus, "models/ultraface.onnx"), Samples("ultraface", samples.face_frames), scores.FACE_SQNR
    ),
    "silero_vad": Model(partial(corpus, "models/silero_vad.onnx"), Samples("silero_vad", _voice_chunks)),
}

if __name__ == "__main__":
    for model in (MODELS[name] for name in sys.argv[1:]):
        print(model.path, model.data.folder("calib"), model.data.folder("eval"), flush=True)
