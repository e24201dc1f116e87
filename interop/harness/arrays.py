"""Named arrays, their files, and measures of how far two sets of them differ."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
"""The inputs, or the outputs, of one run."""


def save_feeds(folder: Path, feeds: Iterable[Feed]) -> Path:
    """Write a folder that --data reads, one .npz a feed."""
    folder.mkdir(parents=True)
    for index, feed in enumerate(feeds):
        np.savez(folder / f"{index:04}.npz", allow_pickle=False, **feed)
    return folder


def load_feed(path: Path) -> Feed:
    """Read one .npz."""
    with np.load(path) as archive:
        return dict(archive)


def _energies(reference: ArrayLike, candidate: ArrayLike) -> Array:
    want, got = np.asarray(reference, np.float64), np.asarray(candidate, np.float64)
    if want.shape != got.shape:
        raise ValueError(f"shape {got.shape}, want {want.shape}")
    return np.array([np.square(want).sum(), np.square(want - got).sum()])


def _decibels(signal: float, noise: float) -> float:
    with np.errstate(divide="ignore"):
        return np.inf if noise == 0 else float(10 * np.log10(signal / noise))


def sqnr(reference: ArrayLike, candidate: ArrayLike) -> float:
    """Return the signal-to-noise ratio in dB: infinite for equal arrays, and NaN if either holds a NaN."""
    return _decibels(*_energies(reference, candidate))


def output_sqnrs(reference: Sequence[Feed], candidate: Sequence[Feed]) -> dict[str, float]:
    """Return each output's SQNR over all runs."""
    runs = list(zip(reference, candidate, strict=True))
    return {
        name: _decibels(*np.sum([_energies(want[name], got[name]) for want, got in runs], axis=0))
        for name in reference[0]
    }


def worst_sqnr(reference: Sequence[Feed], candidate: Sequence[Feed]) -> float:
    """Return the lowest SQNR of any output, or NaN if any is NaN."""
    return float(np.min(list(output_sqnrs(reference, candidate).values())))


def cosine(a: Array, b: Array) -> float:
    """Return the cosine of the angle between two arrays, taken as vectors."""
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b)))


def joined(results: Sequence[Feed], name: str) -> Array:
    """Return one output's values over all runs as a flat array."""
    return np.concatenate([result[name].ravel() for result in results])
