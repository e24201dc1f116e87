"""Builds and runs the qtool binary."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from harness.arrays import Feed
from harness.paths import REPO


@dataclass(frozen=True)
class Qtool:
    """The binary. Call it with the arguments of a command line."""

    path: Path

    @staticmethod
    def build() -> "Qtool":
        """Build this checkout, unless QTOOL_BIN names a binary to use instead."""
        if "QTOOL_BIN" in os.environ:
            return Qtool(Path(os.environ["QTOOL_BIN"]))
        subprocess.run(["go", "build", "-o", "bin/", "./cmd/..."], cwd=REPO, check=True)
        return Qtool(REPO / "bin" / "qtool")

    def __call__(
        self, *args: object, status: int | None = 0, env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run a command, which must exit with status (None allows any). env adds to the environment."""
        command = [str(arg) for arg in (self.path, *args)]
        done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})})
        if status not in (None, done.returncode):
            raise AssertionError(f"{' '.join(command)}\nexit {done.returncode}, want {status}\n{done.stderr}")
        return done

    def json(self, *args: object) -> Any:
        """Run a command with `--json -` and parse what it prints."""
        return json.loads(self(*args, "--json", "-").stdout)

    def outputs(self, model: Path, data: Path, *flags: object, env: Mapping[str, str] | None = None) -> list[Feed]:
        """Return the outputs of `qtool run`, one Feed a sample."""
        names = [output.name for output in onnx.load(model, load_external_data=False).graph.output]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "outputs"
            self("run", model, "--data", data, "-o", f"{folder}/", *flags, env=env)
            count = len(list(folder.glob("test_data_set_*")))
            return [_read_outputs(folder / f"test_data_set_{k}", names) for k in range(count)]


def _read_outputs(folder: Path, names: list[str]) -> Feed:
    return {
        name: onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"output_{j}.pb")) for j, name in enumerate(names)
    }
