"""Starts each target. This is a script, which runtimes.py runs in the environment that holds the target.

It answers pickled requests on standard input until that ends, so that a crash costs one model and not the test run.
"""

import base64
import contextlib
import functools
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Feeds = list[dict[str, Any]]
Kernel = tuple[str, str, bool]
"""What a target runs: its name, its operator, and whether it reads integers."""
Answer = tuple[Feeds, list[Kernel]]


def _run(session: Any, feeds: Feeds) -> Feeds:
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, feed), strict=True)) for feed in feeds]


def _options() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return options


def _is_integer_operator(op: str) -> bool:
    return bool(re.match(r"QLinear|QGemm|MatMulInteger|DynamicQuantizeMatMul", op))


def _cpu(model: str, feeds: Feeds) -> Answer:
    """The kernels are those before any change of layout. Without feeds, their graph is kept as MODEL.optimized."""
    import onnx
    import onnxruntime

    options, providers = _options(), ["CPUExecutionProvider"]
    outputs = _run(onnxruntime.InferenceSession(model, options, providers=providers), feeds)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "optimized.onnx" if feeds else f"{model}.optimized"
    onnxruntime.InferenceSession(model, options, providers=providers)
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    return outputs, [(node.name, node.op_type, _is_integer_operator(node.op_type)) for node in nodes]


@functools.cache
def _htp_devices() -> list[Any]:
    import onnxruntime
    import onnxruntime_qnn

    name = "QNNExecutionProvider"
    onnxruntime.register_execution_provider_library(name, onnxruntime_qnn.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]


def _htp(model: str, feeds: Feeds) -> Answer:
    import onnxruntime
    import onnxruntime_qnn

    options = _options()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    settings = {
        "backend_path": onnxruntime_qnn.get_qnn_htp_path(),
        "soc_model": "57",  # the Snapdragon 8 Gen 3
        "offload_graph_io_quantization": "0",
        "dump_json_qnn_graph": "1",
        "json_qnn_graph_dir": os.getcwd(),
    }
    options.add_provider_for_devices(_htp_devices(), settings)
    outputs = _run(onnxruntime.InferenceSession(model, options, enable_fallback=False), feeds)
    dumps = [json.loads(path.read_text()) for path in Path().glob("*.json")]
    (graph,) = (dump["graph"] for dump in dumps if "graph" in dump)

    def reads_integers(node: Any) -> bool:
        # The high byte of a type is its family: 3 and 4 are signed and unsigned fixed point.
        return bool(graph["tensors"][node["input_names"][0]]["data_type"] >> 8 in (3, 4))

    return outputs, [(name, node["type"], reads_integers(node)) for name, node in graph["nodes"].items()]


@functools.cache
def _openvino_core() -> Any:
    # The choice of kernels should not depend on whether the processor has VNNI or AMX.
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE"
    import openvino

    return openvino.Core()


def _openvino(model: str, feeds: Feeds) -> Answer:
    # Where the processor can, OpenVINO would otherwise round float activations to bfloat16 or to 8 bits.
    options = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "INFERENCE_NUM_THREADS": 1}
    compiled = _openvino_core().compile_model(model, "CPU", options)
    outputs = [
        {name: array.copy() for port, array in compiled(feed).items() for name in port.get_names()} for feed in feeds
    ]
    kernels = [
        (
            node.get_friendly_name(),
            node.get_rt_info()["layerType"].astype(str),
            node.get_input_element_type(0).get_type_name() in ("i8", "u8"),
        )
        for node in compiled.get_runtime_model().get_ordered_ops()
        if node.get_input_size()
    ]
    return outputs, kernels


@functools.cache
def _tensorrt_builder() -> tuple[Any, Any]:
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.ERROR)
    return trt.Builder(logger), logger


def _tensorrt(model: str, feeds: Feeds, gpu: str = "SM89") -> Answer:
    """Parse and build for the first feed's shapes. Running the engine would need a GPU, so there are no outputs."""
    import tensorrt_rtx as trt

    builder, logger = _tensorrt_builder()
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(model):
        raise RuntimeError(f"the parser refuses the model: {parser.get_error(0)}")
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    config.num_compute_capabilities = 1
    config.set_compute_capability(getattr(trt.ComputeCapability, gpu), 0)
    for tensor in map(network.get_input, range(network.num_inputs)):
        array = feeds[0][tensor.name]
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *[array.ravel().tolist()] * 3)
        else:
            profile.set_shape(tensor.name, *[array.shape] * 3)
    config.add_optimization_profile(profile)
    if builder.build_serialized_network(network, config) is None:
        raise RuntimeError("the builder refuses the model")
    return [], []


@functools.cache
def _node() -> Any:
    script, pipe = Path(__file__).with_name("xnnpack.js"), subprocess.PIPE
    return subprocess.Popen(["node", script], stdin=pipe, stdout=pipe, text=True, cwd=script.parent)


def _xnnpack(model: str, feeds: Feeds) -> Answer:
    """A kernel that the provider takes has the provider's name in its own."""

    def encode(array: Any) -> dict[str, Any]:
        return {"type": array.dtype.name, "shape": array.shape, "data": base64.b64encode(array.tobytes()).decode()}

    def decode(tensor: dict[str, Any]) -> Any:
        return np.frombuffer(base64.b64decode(tensor["data"]), tensor["type"]).reshape(tensor["shape"])

    request = {"model": model, "feeds": [{name: encode(array) for name, array in feed.items()} for feed in feeds]}
    print(json.dumps(request), file=_node().stdin, flush=True)
    answer = json.loads(_node().stdout.readline())
    if "error" in answer:
        raise RuntimeError(answer["error"])
    placed = re.findall(r"VerifyEachNodeIsAssignedToAnEp\]\s+(\w+) \((.*)\)$", answer["log"], re.MULTILINE)
    outputs = [{name: decode(tensor) for name, tensor in result.items()} for result in answer["outputs"]]
    return outputs, [(name, op, _is_integer_operator(op)) for op, name in placed]


DRIVERS: dict[str, Callable[[str, Feeds], Answer]] = {
    "cpu": _cpu,
    "htp": _htp,
    "openvino": _openvino,
    "tensorrt": _tensorrt,
    "tensorrt-blackwell": functools.partial(_tensorrt, gpu="SM120"),
    "xnnpack": _xnnpack,
}


def _serve() -> None:
    # The targets print to standard output too, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        driver, model, feeds = pickle.load(sys.stdin.buffer)
        answer: Answer | str
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            try:
                answer = DRIVERS[driver](model, feeds)
            except Exception as error:  # the targets' errors share no other base class
                answer = f"{type(error).__name__}: {error}"
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
