"""Builds small models for tests."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import numpy_helper, parser

from harness.arrays import Array, Feed


def parse(text: str, *, opset: int = 17, ir_version: int = 8, **constants: ArrayLike) -> onnx.ModelProto:
    """Build a model from a graph in ONNX's text syntax, with constants as its initializers.

    Python floats and float64 arrays become float32. A node is named after its first output.
    """
    model = parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]> {text}')
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    _name_nodes(model.graph.node)
    return model


def _name_nodes(nodes: Sequence[Any]) -> None:
    for node in nodes:
        node.name = node.name or node.output[0]
        for attribute in node.attribute:
            _name_nodes(attribute.g.node)


def save(model: onnx.ModelProto, path: Path) -> Path:
    """Write a model and return its path."""
    onnx.save(model, path)
    return path


def weights(rng: np.random.Generator, *shape: int) -> Array:
    """Return random weights that keep a Conv's output about as large as its input."""
    return rng.normal(size=shape) / math.sqrt(math.prod(shape[1:]))


def uniform_feeds(rng: np.random.Generator, count: int = 8, **shapes: Sequence[int]) -> list[Feed]:
    """Return feeds whose named inputs are uniform on [-1, 1]."""
    return [
        {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()} for _ in range(count)
    ]
