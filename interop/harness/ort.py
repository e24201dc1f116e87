"""ONNX Runtime and the onnx checker: the judges of what qtool writes."""

import functools
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from harness.arrays import Feed

Model = Path | onnx.ModelProto
CORES = os.cpu_count() or 1
_LEVEL = onnxruntime.GraphOptimizationLevel


def check(model: Path) -> None:
    """Run the onnx checker with strict shape inference."""
    # Given a path, the full check writes the inferred shapes back into the file.
    onnx.checker.check_model(onnx.load(model), full_check=True)


def session(model: Model, *, optimize: bool = True, exact: bool = False, threads: int = 0) -> Any:
    """Return a CPU session, by default with the options that a user gets.

    With exact, integer products cannot saturate: any CPU computes what one with VNNI does.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if not optimize:
        options.graph_optimization_level = _LEVEL.ORT_DISABLE_ALL
    if exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    return _open(model, options)


def _open(model: Model, options: Any) -> Any:
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model: Model, feeds: Iterable[Feed], *, optimize: bool = True, exact: bool = False) -> list[Feed]:
    """Return the outputs for each feed."""
    # One feed a core: ONNX Runtime's own threads spin while they wait, which starves all else on a small machine.
    opened = session(model, optimize=optimize, exact=exact, threads=1)
    names = [output.name for output in opened.get_outputs()]
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(lambda feed: dict(zip(names, opened.run(names, feed), strict=True)), feeds))


def optimized(model: Model) -> onnx.ModelProto:
    """Return the graph that ONNX Runtime runs, after its fusions and before its changes of layout."""
    with tempfile.TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = _LEVEL.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = f"{scratch}/optimized.onnx"
        _open(model, options)
        return onnx.load(options.optimized_model_filepath, load_external_data=False)


def optimized_ops(model: Model) -> Counter[str]:
    """Count the operators that ONNX Runtime runs."""
    return Counter(node.op_type for node in nodes(optimized(model).graph))


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph and all that are nested in it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes of a graph and of all that are nested in it."""
    return [node for nested in graphs(graph) for node in nested.node]


@functools.cache
def saturates() -> bool:
    """Report whether this CPU clamps sums of uint8 x int8 products to 16 bits, as x86 without VNNI does."""
    depth = 64
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        "probe",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, [4, depth])],
        [helper.make_tensor_value_info("y", TensorProto.INT32, [4, 16])],
        [onnx.numpy_helper.from_array(np.full((depth, 16), 127, np.int8), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return bool(run(model, [{"x": np.full((4, depth), 255, np.uint8)}])[0]["y"][0, 0] != depth * 255 * 127)
