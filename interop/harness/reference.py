"""ONNX's reference evaluator, which rounds every value to its type. ONNX Runtime's CPU provider does not."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops.op_dequantize_linear import DequantizeLinear_23

from harness.arrays import Array, Feed

E2M1, E4M3, E8M0 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu


def saturated(values: Array, dtype: Any) -> Array:
    """Round to a small float, as QuantizeLinear does."""
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(values, -largest, largest).astype(dtype)


def in_blocks(x: Array, size: int, codes: Any, scales: Any, unit: float = 1) -> tuple[Array, Array]:
    """Quantize blocks of the last axis as TensorRT documents it. unit is the global scale."""
    blocks = x.astype(np.float32).reshape(*x.shape[:-1], -1, size)
    exact = np.abs(blocks).max(-1) / np.float32(ml_dtypes.finfo(codes).max) / np.float32(unit)
    if scales is E8M0:
        exact = np.exp2(np.ceil(np.log2(np.maximum(exact.astype(np.float64), 2.0**-127))))
    rounded = saturated(exact, scales)
    steps = rounded.astype(np.float32)[..., None] * np.float32(unit)
    scaled = np.divide(blocks, steps, out=np.zeros_like(blocks), where=steps > 0)
    return saturated(scaled, codes).reshape(x.shape), rounded


def _nvfp4(_: OpRun, x: Array, unit: Array, *, block_size: int, **__: int) -> tuple[Array, ...]:
    return in_blocks(x, block_size, E2M1, E4M3, float(unit))


def _mxfp8(_: OpRun, x: Array, *, block_size: int, **__: int) -> tuple[Array, ...]:
    codes, scales = in_blocks(x, block_size, E4M3, E8M0)
    return codes, scales.view(np.uint8)


def _from_mxfp8(_: OpRun, x: Array, scales: Array, *, axis: int, block_size: int, output_dtype: int) -> tuple[Array]:
    values = x.astype(np.float32) * scales.view(E8M0).astype(np.float32).repeat(block_size, axis)
    return (values.astype(helper.tensor_dtype_to_np_dtype(output_dtype)),)


def _product(_: OpRun, a: Array, b: Array) -> tuple[Array]:
    """Sum in float32, as GPUs do. NumPy's own product of 16-bit floats is hundreds of times slower."""
    return ((a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype),)


def _normalization(_: OpRun, x: Array, scale: Array, bias: Any = 0, *, axis: int, epsilon: float, **__: int) -> Any:
    """The evaluator ignores stash_type, by which the statistics are float32."""
    wide, axes = x.astype(np.float32), tuple(range(axis % x.ndim, x.ndim))
    centred = wide - wide.mean(axes, keepdims=True)
    return ((centred / np.sqrt(wide.var(axes, keepdims=True) + epsilon)).astype(x.dtype) * scale + bias,)


_OPERATORS = [
    type(name, (OpRun,), {"op_domain": domain, "_run": run})
    for domain, name, run in [
        ("trt", "TRT_FP4DynamicQuantize", _nvfp4),
        ("trt", "TRT_MXFP8DynamicQuantize", _mxfp8),
        ("trt", "TRT_MXFP8DequantizeLinear", _from_mxfp8),
        ("", "MatMul", _product),
        ("", "LayerNormalization", _normalization),
    ]
]
# For opset 24 the evaluator picks its form of opset 21, which lacks output_dtype.
_OPERATORS.append(type("DequantizeLinear", (DequantizeLinear_23,), {"op_domain": ""}))


_COMPOSITE = ("Softmax", "Gelu", "LayerNormalization", "Conv", "Gemm", "GlobalAveragePool", "ReduceMean")
"""The evaluator rounds each step inside these to 16 bits, the terms of Softmax's sum included."""


def _rounding_once(run_node: Callable[..., tuple[Array, ...]]) -> Callable[..., tuple[Array, ...]]:
    def widened(*inputs: Array, **options: Any) -> tuple[Array, ...]:
        results = run_node(*(x.astype(np.float32) if x.dtype == inputs[0].dtype else x for x in inputs), **options)
        return tuple(y.astype(inputs[0].dtype) for y in results)

    return widened


def run(model: Path, feeds: Iterable[Feed], *, round_once: bool = False) -> list[Feed]:
    """Return the outputs for each feed. With round_once, an operator rounds only its results, as fused kernels do."""
    evaluator: Any = ReferenceEvaluator(onnx.load(model), new_ops=_OPERATORS)
    for node in evaluator.rt_nodes_:
        if round_once and node.op_type in _COMPOSITE:
            node.run = _rounding_once(node.run)
    return [dict(zip(evaluator.output_names, evaluator.run(None, feed), strict=True)) for feed in feeds]
