"""Lines up the forecast of `qtool inspect` with the graph that ONNX Runtime runs."""

import re
from pathlib import Path
from typing import Any

import onnx

from harness import graphs, ort
from harness.binary import Qtool

FLOAT_PRODUCTS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}
INTEGER_PRODUCTS = {
    "QLinearConv",
    "QLinearMatMul",
    "QGemm",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "DynamicQuantizeMatMul",
    "MatMulNBits",
}
PRODUCTS = FLOAT_PRODUCTS | INTEGER_PRODUCTS


def beside_onnx_runtime(qtool: Qtool, model: onnx.ModelProto, folder: Path) -> tuple[dict[str, Any], dict[str, bool]]:
    """Return the verdicts by node, and for each Conv, MatMul and Gemm whether ONNX Runtime runs it on integers.

    It renames the model's products, since ONNX Runtime's fusions keep a node's name only as part of a longer one.
    """
    products = [node for node in ort.nodes(model.graph) if node.op_type in PRODUCTS]
    for index, node in enumerate(products):
        node.name = f"<{index}>{node.name}"
    path = graphs.save(model, folder / "tagged.onnx")
    said = {node["name"]: node for node in qtool.json("inspect", path, "--backend", "onnxruntime")["target"]["nodes"]}

    run = [node for node in ort.nodes(ort.optimized(path).graph) if node.op_type in PRODUCTS]
    tags = [re.search(r"<(\d+)>", node.name) for node in run if node.op_type in FLOAT_PRODUCTS]
    if len(run) != len(products) or not all(tags):
        raise AssertionError(f"cannot match {len(products)} products with {[node.name for node in run]}")
    in_float = {int(tag[1]) for tag in tags if tag}
    return said, {node.name: index not in in_float for index, node in enumerate(products)}
