"""Where things live, and the cache of whatever is slow to make."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

REPO = Path(__file__).resolve().parents[2]
CACHE = REPO / os.environ.get("QTOOL_CACHE", "interop/.cache")
CORPUS = (REPO / os.environ.get("QTOOL_CORPUS", "../shared")).resolve()
STATIC = ("--recipe", Path(__file__).with_name("static.yaml"))
"""Flags under which no layer is lifted, on any processor."""


class Missing(Exception):
    """Third-party material is not on this machine. The test that needs it fails in CI and is skipped elsewhere."""


def require(path: Path, remedy: str) -> Path:
    """Return path, which must exist."""
    if not path.exists():
        raise Missing(f"{path} not found: {remedy}")
    return path


def corpus(name: str) -> Path:
    """Return a file or folder of the corpus, such as "models/ultraface.onnx"."""
    return require(CORPUS / name, "set QTOOL_CORPUS to the folder of third-party models and data")


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """Return CACHE/name, first calling make(path) to write that file or folder if it is absent.

    An interrupted make leaves nothing under the final name, and concurrent callers wait for one another.
    """
    path = CACHE / name
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            staging = path.with_name(f".{path.name}.partial")
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            make(staging / path.name)
            (staging / path.name).rename(path)
            shutil.rmtree(staging)
    return path


def hub_file(repo: str, name: str) -> Path:
    """Return a file of a model on huggingface.co."""
    from huggingface_hub import hf_hub_download

    return cached(f"models/{repo}/{name}", lambda path: shutil.copyfile(hf_hub_download(repo, name), path))
