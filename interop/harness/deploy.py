"""Quantizes a model for a target, and sets what the target does with it beside qtool's engine and forecast."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from harness import ort, runtimes
from harness.arrays import Feed, output_sqnrs, save_feeds
from harness.binary import Qtool

_PRODUCT = re.compile(r"Conv(?!ert)|Deconv|MatMul|Gemm|FullyConnected")
_CEILINGS = {"qnn": 50.0}
"""The SQNR above which a target's own arithmetic sets the figure. The HTP computes floats as float16, and its 16-bit
convolutions are a few steps off."""


class Deployment:
    """One run of `qtool quantize` in a new folder, whose result has passed the checker."""

    def __init__(self, qtool: Qtool, folder: Path, backend: str, source: Path, feeds: Sequence[Feed], *flags: object):
        self.qtool, self.backend, self.source, self.feeds = qtool, backend, source, feeds
        self.runtime = runtimes.BY_BACKEND[backend]
        self.data, self.path = save_feeds(folder / "data", feeds), folder / "quantized.onnx"
        self.done = qtool("quantize", source, "--data", self.data, "--backend", backend, "-o", self.path, *flags)
        ort.check(self.path)
        # Weights in storage leave a model without Q/DQ, and so without a forecast.
        target = qtool.json("inspect", self.path, "--backend", backend)["target"]
        self.forecast: dict[str, Any] = target or {"nodes": [], "traps": []}

    def forecast_to_fail(self) -> bool:
        """Report whether `qtool inspect` says that the model will not load."""
        refused = any(node["runs"] == "refused" for node in self.forecast["nodes"])
        return refused or any(trap["effect"] == "an error" for trap in self.forecast["traps"])

    def assert_as_forecast(self, *, floor: float, within: float) -> None:
        """Assert that the model loads, and runs as forecast, at floor dB or more and within so many of the engine."""
        assert not self.forecast_to_fail(), self.forecast
        assert [trap for trap in self.forecast["traps"] if trap["effect"] != "a slower model"] == []
        ran = self.runtime(self.path, self.feeds)
        if ran.kernels:
            self._assert_kernels(ran.kernels)
        want = ort.run(self.source, self.feeds, optimize=False)
        ours = output_sqnrs(want, self.qtool.outputs(self.path, self.data))
        assert all(figure >= floor for figure in ours.values()), ours
        if not ran.outputs:
            return
        theirs = output_sqnrs(want, ran.outputs)
        ceiling = _CEILINGS.get(self.backend, float("inf"))
        for name, figure in ours.items():
            got = theirs[name]
            assert abs(min(got, ceiling) - min(figure, ceiling)) <= within, f"{name}: {got:.1f} dB, not {figure:.1f}"

    def _assert_kernels(self, kernels: list[runtimes.Kernel]) -> None:
        """Compare the number of products on integers in the main graph, since targets rename and hide nodes."""
        main = {node.name for node in onnx.load(self.path).graph.node}
        said = [node for node in self.forecast["nodes"] if node["name"] in main]
        forecast = [node["op"] for node in said if node["runs"] == "integer" and _PRODUCT.search(node["op"])]
        run = [kernel for kernel in kernels if kernel.on_integers and _PRODUCT.search(kernel.op)]
        if self.backend == "xnnpack":
            # The rest goes to the CPU provider, whose forecast is for ARM.
            forecast, run = [op for op in forecast if "Conv" in op], [k for k in run if "Xnnpack" in k.name]
        assert len(run) == len(forecast), f"{run} for {said}"
        if self.backend == "qnn":
            # The HTP keeps the names, so every node that computes can be compared.
            runs = {node["name"]: node["runs"] == "integer" for node in said}
            assert [k for k in kernels if k.op != "Reshape" and runs.get(k.name, k.on_integers) != k.on_integers] == []
