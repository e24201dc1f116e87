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


def joined(results: Sequence[Feed], name: str) -> Array:
    """Return one output's values over all runs as a flat array."""
    return np.concatenate([result[name].ravel() for result in results])


def sqnr(reference: ArrayLike, candidate: ArrayLike) -> float:
    """Return the signal-to-noise ratio in dB: infinite for equal arrays, and NaN if either holds a NaN."""
    want, got = np.asarray(reference, np.float64), np.asarray(candidate, np.float64)
    if want.shape != got.shape:
        raise ValueError(f"shape {got.shape}, want {want.shape}")
    noise = np.square(want - got).sum()
    with np.errstate(divide="ignore"):
        return np.inf if noise == 0 else float(10 * np.log10(np.square(want).sum() / noise))


def output_sqnrs(reference: Sequence[Feed], candidate: Sequence[Feed]) -> dict[str, float]:
    """Return each output's SQNR over all runs."""
    for want, got in zip(reference, candidate, strict=True):
        for name in want:
            if want[name].shape != got[name].shape:
                raise ValueError(f"{name} has shape {got[name].shape}, want {want[name].shape}")
    return {name: sqnr(joined(reference, name), joined(candidate, name)) for name in reference[0]}


def worst_sqnr(reference: Sequence[Feed], candidate: Sequence[Feed]) -> float:
    """Return the lowest SQNR of any output, or NaN if any is NaN."""
    return float(np.min(list(output_sqnrs(reference, candidate).values())))


def cosine(a: Array, b: Array) -> float:
    """Return the cosine of the angle between two arrays, taken as vectors."""
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b)))
