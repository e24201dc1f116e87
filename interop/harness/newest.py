"""The second environment, which holds the newest onnx and ONNX Runtime, the QNN provider and TensorRT."""

from pathlib import Path

from harness.paths import CACHE, require

_FOLDER = CACHE / "venv-newest"


def python() -> Path:
    """Return its interpreter."""
    return require(_FOLDER / "bin" / "python", "run `make venv-newest`")


def onnxruntime_folder() -> Path:
    """Return its onnxruntime package, whose capi folder holds the shared library."""
    return next(python().parents[1].glob("lib/python*/site-packages/onnxruntime"))
