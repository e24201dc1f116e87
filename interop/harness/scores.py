"""How each kind of model is scored. Higher is better."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from harness import samples
from harness.arrays import Array, Feed, cosine, output_sqnrs, sqnr
from harness.paths import corpus

Results = Sequence[Feed]


@dataclass(frozen=True)
class Score:
    """Call it with the float model's outputs and a candidate's, both on the first samples of the eval split."""

    title: str
    measure: Callable[[Results, Results], float]

    def __call__(self, reference: Results, candidate: Results) -> float:
        return self.measure(reference, candidate)


def first_output(results: Results) -> list[Array]:
    """Return each run's first output."""
    return [next(iter(result.values())) for result in results]


def _first_output_sqnr(reference: Results, candidate: Results) -> float:
    return next(iter(output_sqnrs(reference, candidate).values()))


def _agreement(reference: Results, candidate: Results) -> float:
    want, got = (np.concatenate([y.argmax(-1).ravel() for y in first_output(r)]) for r in (reference, candidate))
    return 100 * float(np.mean(want == got))


def _pooled_cosine(reference: Results, candidate: Results) -> float:
    pairs = zip(first_output(reference), first_output(candidate), strict=True)
    return float(np.mean([cosine(want.mean(axis=1), got.mean(axis=1)) for want, got in pairs]))


def _face_sqnr(reference: Results, candidate: Results) -> float:
    return sqnr([r["scores"][..., 1] for r in reference], [r["scores"][..., 1] for r in candidate])


def _lines_read(_: Results, candidate: Results) -> float:
    keys = corpus("models/ocr_keys.txt").read_text(encoding="utf-8").splitlines()
    alphabet = ["", *keys, ""]  # the blank comes first and the space last
    read = ["".join(alphabet[k] for k, _ in itertools.groupby(y[0].argmax(-1))) for y in first_output(candidate)]
    drawn = samples.labels("lines", "eval")[: len(read)]
    return 100 * float(np.mean([got == want.replace(" ", "") for got, want in zip(read, drawn, strict=True)]))


OUTPUT_SQNR = Score("SQNR of the first output, dB", _first_output_sqnr)
AGREEMENT = Score("top-1 agreement with float, %", _agreement)
POOLED_COSINE = Score("mean cosine of pooled embeddings", _pooled_cosine)
FACE_SQNR = Score("SQNR of face scores, dB", _face_sqnr)
LINES_READ = Score("lines read exactly, %", _lines_read)
