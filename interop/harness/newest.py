"""The second environment, which holds the newest onnx and ONNX Runtime, the QNN provider and TensorRT."""

import subprocess
from pathlib import Path

from harness.paths import CACHE, cached, require

_FOLDER = CACHE / "venv-newest"


def python() -> Path:
    """Return its interpreter."""
    return require(_FOLDER / "bin" / "python", "run `make venv-newest`")


def onnxruntime_folder() -> Path:
    """Return its onnxruntime package, whose capi folder holds the shared library."""
    return next(python().parents[1].glob("lib/python*/site-packages/onnxruntime"))


def node_tests() -> Path:
    """Return a folder of the newest onnx's node tests."""
    release = next(onnxruntime_folder().parent.glob("onnx-*.dist-info")).stem
    script: list[str | Path] = [python(), "-P", "-Wignore", Path(__file__).with_name("node_tests.py")]
    return cached(f"node-tests/{release}", lambda path: subprocess.run([*script, path], check=True))
