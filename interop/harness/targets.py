"""Each target's rules, stated here a second time so that a mistake in configs/backends cannot hide.

A rule yields a message for each place where a model breaks it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from harness.quantized import DEQUANTIZE, QUANTIZE, Quantized, attribute, channel_axis

Rule = Callable[[Quantized], Iterator[str]]


def _scales_are_usable(q: Quantized) -> Iterator[str]:
    for node in q.of_type(QUANTIZE, DEQUANTIZE):
        scale = q.encoding(node).scale
        if not (np.isfinite(scale) & (scale > 0)).all():
            yield f"{node.output[0]}: a scale is not finite and positive"


def _channels_are_on_the_output_axis(q: Quantized) -> Iterator[str]:
    for layer in q.layers():
        if layer.weight.axis not in (None, channel_axis(layer.node, layer.op)):
            yield f"{layer.node.name}: weight scales on axis {layer.weight.axis}"
        if layer.op == "Conv" and np.ptp(layer.weight.zero_point.astype(int)):
            yield f"{layer.node.name}: zero points differ between channels"


def _bias_scale_is_the_product(q: Quantized) -> Iterator[str]:
    for layer in q.layers():
        if not layer.bias:
            continue
        product = layer.input.scale * layer.weight.scale * attribute(layer.node, "alpha", 1)
        if layer.bias.dtype != "int32" or layer.bias.zero_point.any():
            yield f"{layer.node.name}: the bias is not int32 with zero point 0"
        if not np.allclose(layer.bias.scale, product, rtol=1e-6, atol=0):
            yield f"{layer.node.name}: the bias's scale is not input x weight"


def _types(activations: tuple[str, ...], weights: tuple[str, ...], q: Quantized) -> Iterator[str]:
    for layer in q.layers():
        if layer.input.dtype not in activations or layer.input.axis is not None:
            yield f"{layer.node.name}: input is {layer.input.dtype} on axis {layer.input.axis}"
        if layer.weight.integers is None:
            continue
        if layer.weight.dtype not in weights:
            yield f"{layer.node.name}: weight is {layer.weight.dtype}"
        if layer.weight.dtype == "int8" and layer.weight.zero_point.any():
            yield f"{layer.node.name}: signed weight is not symmetric"


def _weights_within(limit: int, q: Quantized) -> Iterator[str]:
    for layer in q.layers():
        if layer.weight.integers is not None and np.abs(layer.weight.integers.astype(int)).max() > limit:
            yield f"{layer.node.name}: weights beyond {limit}"


def _pairs_fit_16_bits(q: Quantized) -> Iterator[str]:
    """Without VNNI, neighbouring products are summed in 16 bits. Depthwise kernels work otherwise."""
    for layer in q.layers():
        weight = layer.weight.integers
        if (
            weight is None
            or layer.op == "ConvTranspose"
            or (layer.op == "Conv" and weight.shape[:2] == (attribute(layer.node, "group", 1), 1))
        ):
            continue
        rows = (
            np.moveaxis(weight, 1, -1)
            if layer.op == "Conv"
            else np.moveaxis(weight, channel_axis(layer.node, layer.op), 0)
        )
        rows = rows.reshape(len(rows), -1).astype(int)
        pairs = rows[:, : rows.shape[1] // 2 * 2].reshape(len(rows), -1, 2).sum(axis=2)
        if (255 * np.abs(pairs) >= 2**15).any():
            yield f"{layer.node.name}: a pair of weights can saturate"


def _convolutions_fuse(q: Quantized) -> Iterator[str]:
    for layer in q.layers():
        if layer.node.op_type == "Conv" and [n.op_type for n in q.readers[layer.node.output[0]]] != [QUANTIZE]:
            yield f"{layer.node.name}: the output must go to one Q and nowhere else"
        if layer.op == "Conv" and layer.output and layer.output.dtype != layer.input.dtype:
            yield f"{layer.node.name}: input and output types differ"


def _onnxruntime_traps(q: Quantized) -> Iterator[str]:
    for node in q.of_type(QUANTIZE):
        before, after = q.dequantized(node.input[0]), q.encoding(node)
        if before and before.dtype == after.dtype and before.bounds != after.bounds:
            yield f"{node.output[0]}: two pairs in a row would be merged"
    for node in q.of_type("Conv"):
        if q.dequantized(node.input[0]) and node.input[1] in q.constants and q.quantized(node.output[0]):
            yield f"{node.name}: float weights between a DQ and a Q would be quantized at load"
    for node in q.of_type("Add", "Mul"):
        if any(e.axis is not None for e in map(q.dequantized, node.input) if e) and q.quantized(node.output[0]):
            yield f"{node.name}: per-axis operand"


def _xnnpack_limits(q: Quantized) -> Iterator[str]:
    for layer in q.layers():
        if layer.op == "ConvTranspose" and layer.weight.axis is not None:
            yield f"{layer.node.name}: per-channel ConvTranspose"
        if layer.output and (layer.input.scale * layer.weight.scale / layer.output.scale >= 256).any():
            yield f"{layer.node.name}: requantization scale of 256 or more"


def _bias_stays_float(q: Quantized) -> Iterator[str]:
    for node in q.of_type(DEQUANTIZE):
        if q.encoding(node).dtype == "int32":
            yield f"{node.output[0]}: int32 bias"


def _tensorrt_form(q: Quantized) -> Iterator[str]:
    for node in q.nodes:
        if node.domain or node.op_type.startswith(("QLinear", "DynamicQuantize")) or node.op_type.endswith("Integer"):
            yield f"{node.name}: {node.op_type} is unsupported"
    for node in q.of_type(QUANTIZE, DEQUANTIZE):
        if q.encoding(node).dtype != "int8" or q.encoding(node).zero_point.any():
            yield f"{node.output[0]}: not int8 with zero point 0"
    for value, readers in list(q.readers.items()):
        if sum(node.op_type == QUANTIZE and node.input[0] == value for node in readers) > 1:
            yield f"{value}: its readers do not share one pair"


def _tensorrt_placement(q: Quantized) -> Iterator[str]:
    for node in q.of_type("Relu", "LeakyRelu", "Softmax"):
        pair = q.made_by(node.input[0], DEQUANTIZE)
        if pair and len(q.readers[node.input[0]]) == 1:
            yield f"{node.name}: has a pair of its own"
    for node in q.of_type("Add"):
        pairs = [pair for name in node.input if (pair := q.made_by(name, DEQUANTIZE))]
        sources = [q.producer[pair.input[0]].input[0] for pair in pairs if pair.input[0] in q.producer]
        if len(sources) == 2 and any(q.made_by(source, "Conv") for source in sources):
            yield f"{node.name}: a residual Add is quantized on both sides"


def _concat_inputs_share_a_scale(q: Quantized) -> Iterator[str]:
    for node in q.of_type("Concat"):
        if len({e.bounds for e in map(q.dequantized, node.input) if e}) > 1:
            yield f"{node.name}: inputs differ in scale"


def _qnn_limits(q: Quantized) -> Iterator[str]:
    for layer in q.layers():
        if layer.op == "MatMul" and layer.weight.zero_point.itemsize != 1:
            yield f"{layer.node.name}: the second operand is not 8-bit"
    for node in q.of_type(QUANTIZE):
        encoding = q.encoding(node)
        if encoding.axis is None and np.ptp(encoding.bounds) < 0.999e-4:
            yield f"{node.output[0]}: range under 1e-4"
    for op, bounds in {"Sigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1)}.items():
        for node in q.of_type(op):
            output = q.quantized(node.output[0])
            if output and not np.allclose(output.bounds, bounds, rtol=0, atol=1.01 * output.scale.item()):
                yield f"{node.name}: output range {output.bounds}, want {bounds}"


_EVERYWHERE: list[Rule] = [_scales_are_usable, _channels_are_on_the_output_axis, _bias_scale_is_the_product]
_ONNXRUNTIME: list[Rule] = [partial(_types, ("uint8",), ("int8",)), _convolutions_fuse, _onnxruntime_traps]

RULES: dict[str, list[Rule]] = {
    "onnxruntime": [*_ONNXRUNTIME, _pairs_fit_16_bits],
    "onnxruntime-vnni": _ONNXRUNTIME,
    "onnxruntime-avx2": [*_ONNXRUNTIME, partial(_weights_within, 64)],
    "xnnpack": [partial(_types, ("int8",), ("int8",)), _convolutions_fuse, _onnxruntime_traps, _xnnpack_limits],
    "openvino": [
        partial(_types, ("uint8", "int8"), ("int8",)),
        partial(_weights_within, 127),
        _bias_stays_float,
        _concat_inputs_share_a_scale,
    ],
    "tensorrt": [partial(_types, ("int8",), ("int8",)), _bias_stays_float, _tensorrt_form, _tensorrt_placement],
    "qnn": [partial(_types, ("uint16", "uint8"), ("int8", "uint8")), _qnn_limits],
}


def violations(model: Path, backend: str) -> list[str]:
    """Return every way in which a model breaks a target's rules."""
    q = Quantized(model)
    return [message for rule in _EVERYWHERE + RULES[backend] for message in rule(q)]
