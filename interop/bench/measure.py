"""Timing, and the form in which results are printed."""

import platform
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil
from tabulate import tabulate

from harness import ort
from harness.binary import Qtool
from harness.paths import REPO, require

Row = Sequence[object]


@dataclass(frozen=True)
class Cost:
    """What a whole process took."""

    seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:.0f} MiB"


def seconds(work: Callable[[], object]) -> float:
    """Return the wall-clock time of one call."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def process(*command: object, status: int = 0) -> Cost:
    """Run a command, which must exit with that status, and return its wall-clock time and peak resident size."""
    # A direct child's peak would start from this process's own; GNU time is small.
    gnu_time = require(Path("/usr/bin/time"), "install GNU time")
    with tempfile.NamedTemporaryFile("r") as peak:
        arguments = [str(part) for part in (gnu_time, "--quiet", "-f", "%M", "-o", peak.name, *command)]
        start = time.perf_counter()
        done = subprocess.run(arguments, cwd=REPO / "interop", capture_output=True, text=True)
        elapsed = time.perf_counter() - start
        if done.returncode != status:
            raise RuntimeError(f"{' '.join(arguments)}\n{done.stderr}")
        return Cost(elapsed, int(peak.read()) / 1024)


def ratio(a: float, b: float) -> str:
    """Format a over b."""
    return f"{a / b:.2f}x"


def print_setting(qtool: Qtool) -> None:
    """Print the hardware and the versions, without which a figure means nothing."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    memory = psutil.virtual_memory().total / 2**30
    print(
        f"{cpu}, {ort.CORES} cores{' without VNNI' * ort.saturates()}, {memory:.0f} GiB;",
        f"{qtool('--version').stdout.strip()}, ONNX Runtime {version('onnxruntime')}, NNCF {version('nncf')}.",
    )


def print_table(title: str, headers: Sequence[str], rows: Iterable[Row]) -> None:
    """Print a Markdown table under a heading."""
    print(f"\n### {title}\n\n{tabulate(list(rows), headers, 'github', disable_numparse=True)}", flush=True)
