"""Loads and runs models on the real targets, each in a process of its own."""

import atexit
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from harness import newest
from harness.arrays import Feed
from harness.paths import Missing, cached


class Refused(Exception):
    """The target did not load or run a model."""


class Kernel(NamedTuple):
    """One step of what a target runs, in the target's own words."""

    name: str
    op: str
    on_integers: bool


class Ran(NamedTuple):
    """The outputs for each feed, and the kernels. A target that cannot give one of them leaves it empty."""

    outputs: list[Feed]
    kernels: list[Kernel]


class Runtime:
    """A process of drivers.py for one of its drivers, started when it is first needed and again after a crash."""

    def __init__(
        self, driver: str, python: Callable[[], Path], environment: Callable[[], dict[str, str]] = dict
    ) -> None:
        self._driver, self._python, self._environment = driver, python, environment
        self._process: subprocess.Popen[bytes] | None = None
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        atexit.register(self._stop)

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process = None

    def _start(self) -> "subprocess.Popen[bytes]":
        command, pipe = (self._python(), "-P", Path(__file__).with_name("drivers.py")), subprocess.PIPE
        return subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._log, env=os.environ | self._environment()
        )

    def __call__(self, model: Path, feeds: Sequence[Feed]) -> Ran:
        self._process = self._process or self._start()
        assert self._process.stdin
        assert self._process.stdout
        self._log.truncate(0)
        try:
            pickle.dump((self._driver, str(model.resolve()), list(feeds)), self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            answer = f"it crashed with status {self._process.wait()}"
            self._stop()
        if isinstance(answer, str):
            self._log.seek(0)
            raise Refused(f"{answer}\n{self._log.read()[-4000:]}")
        outputs, kernels = answer
        return Ran(outputs, [Kernel(*kernel) for kernel in kernels])


def _pinned() -> Path:
    return Path(sys.executable)


def _with_onnxruntime_web() -> dict[str, str]:
    """Install the one build of ONNX Runtime that is known to have the XNNPACK provider on x86-64."""
    package = "onnxruntime-web@1.16.3"
    if not shutil.which("npm"):
        raise Missing("npm not found: install Node.js")
    install = ["npm", "install", "--silent", "--ignore-scripts", package, "--prefix"]
    folder = cached(f"npm/{package}", lambda path: subprocess.run([*install, path], check=True))
    return {"NODE_PATH": str(folder / "node_modules")}


BY_BACKEND = {
    "onnxruntime": Runtime("cpu", _pinned),
    "onnxruntime-1.32": Runtime("cpu", newest.python),
    "openvino": Runtime("openvino", _pinned),
    "qnn": Runtime("htp", newest.python),
    "tensorrt": Runtime("tensorrt", newest.python),
    "xnnpack": Runtime("xnnpack", _pinned, _with_onnxruntime_web),
}
"""The runtime that each backend's forecast is for."""

BLACKWELL = Runtime("tensorrt-blackwell", newest.python)
"""TensorRT for the first GPUs that have floats in blocks."""
