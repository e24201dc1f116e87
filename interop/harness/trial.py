"""Quantizes a small model and checks the result in ONNX Runtime."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from harness import graphs, ort
from harness.arrays import Array, Feed, save_feeds, sqnr
from harness.binary import Qtool
from harness.quantized import Quantized

GOOD_SQNR = 30


class Trial:
    """One run of `qtool quantize`, in a new folder under parent. The result has passed the checker."""

    def __init__(self, qtool: Qtool, parent: Path, model: onnx.ModelProto, feeds: Sequence[Feed], *flags: object):
        folder = Path(tempfile.mkdtemp(dir=parent))
        self.feeds = feeds
        self._exact = "--backend" in flags  # only the default backend promises not to saturate
        self.source, self.path = graphs.save(model, folder / "float.onnx"), folder / "int8.onnx"
        done = qtool("quantize", self.source, "--data", save_feeds(folder / "data", feeds), "-o", self.path, *flags)
        self.printed = done.stdout + done.stderr
        ort.check(self.path)
        self.graph = Quantized(self.path)

    def results(self, name: str, feeds: Sequence[Feed] | None = None) -> Iterator[tuple[Array, Array]]:
        """Yield an output's float and quantized values, stacked over the feeds, with optimisation on and then off."""

        def run(model: Path, optimize: bool) -> Array:
            runs = ort.run(model, feeds or self.feeds, optimize=optimize, exact=self._exact)
            return np.concatenate([result[name] for result in runs])

        want = run(self.source, True)
        for optimize in (True, False):
            yield want, run(self.path, optimize)

    def assert_good(self, *names: str, layers: int) -> None:
        """Assert that this many layers were quantized and that the named outputs are close to float."""
        assert len(self.graph.layers()) == layers, self.printed
        for name in names:
            for want, got in self.results(name):
                assert sqnr(want, got) >= GOOD_SQNR, f"{name}: {sqnr(want, got):.1f} dB"
