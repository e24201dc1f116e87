"""Scores ONNX models, which are qtool's and those of ONNX Runtime's own quantizer."""

import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import onnx

from bench.llm.subjects import Score, Subject
from harness import language

PEER = f"onnxruntime-{version('onnxruntime')}"


def score(subject: Subject, model: Path) -> Score:
    feeds = list(subject.feeds("eval"))
    reference = subject.recall_logits(PEER, lambda: language.logits(subject.onnx, feeds))
    size = sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in onnx.load(model).graph.initializer)
    return subject.score(size, reference, reference if model == subject.onnx else language.logits(model, feeds))


def float_score(subject: Subject) -> Score:
    return subject.recall(PEER, "float", partial(score, subject, subject.onnx))


def scores(subject: Subject) -> Iterator[tuple[str, Score]]:
    """Plain rounding is its only method that takes embeddings too. It leaves Gemm, and so most of GPT-2, in float."""
    if subject.name != "smollm2":
        return

    def measure() -> Score:
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch) / "quantized.onnx"
            return score(subject, language.peer_quantize(subject.onnx, model, tables=True))

    yield "ONNX Runtime, round to nearest", subject.recall(PEER, "round-to-nearest", measure)
