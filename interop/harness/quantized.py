"""Reads a quantized model's parameters back from the file, whichever format it is in."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from harness import ort
from harness.arrays import Array

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"


@dataclass(frozen=True)
class Encoding:
    """How a tensor is quantized. integers holds its values if it is a constant."""

    scale: Array
    zero_point: Array
    axis: int | None
    integers: Array | None = None

    @property
    def dtype(self) -> str:
        return self.zero_point.dtype.name

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and highest real values of a per-tensor encoding."""
        limits, scale, zero = np.iinfo(self.zero_point.dtype), self.scale.item(), self.zero_point.item()
        return (limits.min - zero) * scale, (limits.max - zero) * scale


@dataclass(frozen=True)
class Layer:
    """A Conv, ConvTranspose, Gemm or MatMul whose first two operands are both quantized."""

    node: NodeProto
    op: str
    input: Encoding
    weight: Encoding
    bias: Encoding | None
    output: Encoding | None


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    """Return an attribute's value."""
    return next((onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


class Quantized:
    """A model's nodes and constants, those of its subgraphs included."""

    def __init__(self, path: Path) -> None:
        self.model = onnx.load(path)
        self.nodes = ort.nodes(self.model.graph)
        self.constants = {t.name: numpy_helper.to_array(t) for g in ort.graphs(self.model.graph) for t in g.initializer}
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.readers: defaultdict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.readers[name].append(node)

    def of_type(self, *op_types: str) -> list[NodeProto]:
        """Return the nodes with any of these operators."""
        return [node for node in self.nodes if node.op_type in op_types]

    def made_by(self, value: str, *op_types: str) -> NodeProto | None:
        """Return a value's producer if it has one of these operators."""
        node = self.producer.get(value)
        return node if node and node.op_type in op_types else None

    def encoding(self, node: NodeProto) -> Encoding:
        """Return the parameters of a Q or DQ node."""
        scale = self.constants[node.input[1]]
        integers = self.constants.get(node.input[0]) if node.op_type == DEQUANTIZE else None
        absent = np.zeros(scale.shape, np.uint8 if integers is None else integers.dtype)
        zero_point = self.constants[node.input[2]] if len(node.input) > 2 else absent
        axis = attribute(node, "axis", 1) if scale.size > 1 else None
        fake = self.made_by(node.input[0], QUANTIZE)
        if fake and fake.input[0] in self.constants:
            real = self.constants[fake.input[0]]
            shape = [-1 if axis is not None and i == axis % real.ndim else 1 for i in range(real.ndim)]
            limits = np.iinfo(zero_point.dtype)
            integers = np.clip(np.rint(real / scale.reshape(shape)) + zero_point.reshape(shape), limits.min, limits.max)
        return Encoding(scale, zero_point, axis, integers)

    def dequantized(self, value: str) -> Encoding | None:
        """Return a value's encoding if a DQ makes it."""
        node = self.made_by(value, DEQUANTIZE)
        return self.encoding(node) if node else None

    def quantized(self, value: str) -> Encoding | None:
        """Return a value's encoding if a Q reads it."""
        return next((self.encoding(node) for node in self.readers[value] if node.op_type == QUANTIZE), None)

    def layers(self) -> list[Layer]:
        """Return the quantized layers, in graph order."""
        found = [self._between_pairs(node) for node in self.of_type("Conv", "ConvTranspose", "Gemm", "MatMul")]
        fused = self.of_type("QLinearConv", "QLinearMatMul", "QGemm", "MatMulIntegerToFloat")
        return [layer for layer in found if layer] + [self._fused(node) for node in fused]

    def _between_pairs(self, node: NodeProto) -> Layer | None:
        activation, weight, bias = (self.dequantized(name) for name in [*node.input, ""][:3])
        if copy := self.made_by(node.input[1], "Sum"):
            weight = self.dequantized(copy.input[0])
        if not activation or not weight:
            return None
        return Layer(node, node.op_type, activation, weight, bias, self.quantized(node.output[0]))

    def _fused(self, node: NodeProto) -> Layer:
        # The positions of each operand's scale, zero point and values; the bias's scale is implied.
        op, activation, weight, output = {
            "QLinearConv": ("Conv", (1, 2, 0), (4, 5, 3), (6, 7, -1)),
            "QLinearMatMul": ("MatMul", (1, 2, 0), (4, 5, 3), (6, 7, -1)),
            "QGemm": ("Gemm", (1, 2, 0), (4, 5, 3), (7, 8, -1)),
            "MatMulIntegerToFloat": ("MatMul", (2, 4, 0), (3, 5, 1), (-1, -1, -1)),
        }[node.op_type]
        constants = {i: self.constants[name] for i, name in enumerate(node.input) if name in self.constants}

        def operand(scale: int, zero_point: int, values: int) -> Encoding:
            axis = channel_axis(node, op) if constants[scale].size > 1 else None
            return Encoding(constants[scale], constants[zero_point], axis, constants.get(values))

        result = operand(*output) if output[0] in constants else None
        return Layer(node, op, operand(*activation), operand(*weight), None, result)


def channel_axis(node: NodeProto, op: str) -> int:
    """Return the axis of a layer's weight along which its output channels lie."""
    return 0 if op == "Conv" or attribute(node, "transB", 0) else 1
