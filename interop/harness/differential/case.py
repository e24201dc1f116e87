"""One random graph: an operator with random attributes and shapes, and a few common operators after it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from harness import ort
from harness.arrays import Array, Feed

T = TypeVar("T")
OPSETS = (7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 21, 23, 24)
MICROSOFT = "com.microsoft"
_REFUSALS = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.NotImplemented,
    runtime.RuntimeException,
)


@dataclass(frozen=True)
class Recipe:
    """Adds one kind of node to a case."""

    add: Callable[["Case"], object]
    opsets: Sequence[int]
    half: bool


RECIPES: dict[str, Recipe] = {}
Add = TypeVar("Add", bound=Callable[["Case"], object])


def recipe(*ops: str, since: int = 7, until: int = 99, half: bool = True) -> Callable[[Add], Add]:
    """Register a function that writes any of these operators; Case.op says which. With half, float16 is tried too."""

    def register(add: Add) -> Add:
        for op in ops:
            RECIPES[op] = Recipe(add, [opset for opset in OPSETS if since <= opset <= until], half)
        return add

    return register


class Case:
    """A graph under construction. The same operator and seed always give the same graph and inputs."""

    def __init__(self, op: str, seed: int) -> None:
        self.name = f"{op}#{seed}"
        self.domain, _, self.op = op.rpartition(".")
        self.random = random.Random(self.name)
        self.rng = np.random.default_rng(self.random.getrandbits(64))
        self.opset = self.pick(*RECIPES[op].opsets)
        self.dtype = np.float16 if RECIPES[op].half and self.random.random() < 0.2 else np.float32
        self.nodes: list[onnx.NodeProto] = []
        self.feed: Feed = {}
        self.constants: Feed = {}
        self.outputs: list[str] = []
        self.steps = 0
        """How far integer results may differ: a value halfway between two steps can round either way."""
        self.by_standard = False
        """Set where ONNX Runtime departs from the standard, so that ONNX's reference evaluator judges instead."""
        RECIPES[op].add(self)

    def pick(self, *options: T) -> T:
        return self.random.choice(options)

    def between(self, lo: int, hi: int) -> int:
        """Return an integer from lo to hi, both included."""
        return self.random.randint(lo, hi)

    def several(self, count: int, lo: int, hi: int) -> list[int]:
        return [self.between(lo, hi) for _ in range(count)]

    def flag(self, since: int = 0) -> int:
        """Return 0 or 1, and always 0 before the given opset."""
        return self.between(0, 1) if self.opset >= since else 0

    def since(self, opset: int, value: T) -> T | None:
        """Return value, or None before the given opset."""
        return value if self.opset >= opset else None

    def maybe(self, value: T, since: int = 0) -> T | None:
        return value if self.flag(since) else None

    def size(self) -> int:
        """Return a length around the width of some vector register."""
        return self.pick(1, 2, 3, 5, 7, 8, 15, 16, 17, 31, 33, 65)

    def shape(self, least: int = 1, most: int = 4, *, empty: bool = False) -> list[int]:
        """Return a shape with a rank in the given range, one long axis, and with empty perhaps an axis of 0."""
        shape = self.several(self.between(least, most), 1, 4)
        if shape:
            shape[self.pick(-1, self.between(0, len(shape) - 1))] = self.size()
            if empty and self.random.random() < 0.15:
                shape[self.between(0, len(shape) - 1)] = 0
        return shape

    def stretchable(self, shape: Sequence[int]) -> list[int]:
        """Return a shape that broadcasts to the given one."""
        return [self.pick(size, size, 1) for size in shape[self.pick(0, self.between(0, len(shape))) :]]

    def axis(self, rank: int) -> int:
        return self.between(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank: int) -> list[int]:
        chosen = self.random.sample(range(rank), self.between(1, rank))
        return [axis - rank * self.flag(11) for axis in chosen]

    def input(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name = f"{self.name}.in{len(self.feed)}"
        self.feed[name] = np.asarray(value, dtype)
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name = f"{self.name}.const{len(self.constants)}"
        self.constants[name] = np.asarray(value, dtype)
        return name

    def operand(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """Add an input or a constant: the engine prepares for the two differently."""
        return self.pick(self.input, self.constant)(value, dtype)

    def ints(self, values: ArrayLike) -> str:
        return self.operand(values, np.int64)

    def floats(self, *shape: int) -> str:
        return self.input(self.rng.normal(size=shape), self.dtype)

    def weights(self, *shape: int) -> str:
        return self.operand(self.rng.normal(0, 0.4, shape), self.dtype)

    def uniform(self, lo: float, hi: float, *shape: int) -> str:
        return self.input(self.rng.uniform(lo, hi, shape), self.dtype)

    def codes(self, dtype: DTypeLike, *shape: int, limit: int = 255) -> Array:
        """Return integers from all of a type's range that lies within the limit."""
        info = np.iinfo(np.dtype(dtype).name)
        return np.asarray(self.rng.integers(max(info.min, -limit), min(info.max, limit), shape, endpoint=True), dtype)

    def grid(self, dtype: DTypeLike, scale: float = 0.02, *shape: int) -> list[str]:
        """Add a scale of about the given size, and a zero point."""
        zero = self.codes(np.int8, *shape, limit=20).astype(int) + (128 if dtype == np.uint8 else 0)
        return [self.constant(self.rng.uniform(scale, 2 * scale, shape), np.float32), self.constant(zero, dtype)]

    def quantized(self, dtype: DTypeLike, *shape: int) -> list[str]:
        """Add an integer input with its scale and zero point."""
        return [self.input(self.codes(dtype, *shape)), *self.grid(dtype)]

    def node(
        self, op: str, inputs: Sequence[str | None], outputs: int = 1, domain: str = "", **attrs: Any
    ) -> list[str]:
        """Add a node. Inputs and attributes that are None are left out."""
        name = f"{self.name}.{len(self.nodes)}"
        given = [value or "" for value in inputs]
        while given and not given[-1]:
            given.pop()
        results = [f"{name}:{k}" for k in range(outputs)]
        self.nodes.append(helper.make_node(op, given, results, name, domain=domain, **attrs))
        return results

    def emit(self, *inputs: str | None, outputs: int = 1, **attrs: Any) -> None:
        """Add the operator under test."""
        self.outputs = self.node(self.op, inputs, outputs, self.domain, **attrs)

    def finish(self) -> Feed | None:
        """Add the operators that follow, and return ONNX Runtime's outputs, or None if it refuses the graph."""
        try:
            results = self._run()
            first = results[self.outputs[0]]
            if first.dtype == self.dtype and np.isfinite(first).all() and self.flag():
                self._add_tail(first.shape)
                results = self._run()
        except _REFUSALS:
            return None
        return results

    def _add_tail(self, shape: Sequence[int]) -> None:
        """Add operators of the kinds that the engine fuses, or runs in place."""
        values = [self.outputs[0]]
        for _ in range(self.between(1, 3)):
            op = self.pick("Relu", "Add", "Add", "Mul", "Sub", "Sigmoid", "LeakyRelu", "Identity")
            inputs = [values[-1]]
            if op in ("Add", "Mul", "Sub"):
                inputs.insert(
                    self.flag(), self.pick(*values) if self.flag() else self.weights(*self.stretchable(shape))
                )
            values += self.node(op, inputs)
        self.outputs[:1] = [*(value for value in values[:-1] if self.random.random() < 0.3), values[-1]]

    def _run(self) -> Feed:
        quiet = runtime.RunOptions()
        quiet.log_severity_level = 4
        results = ort.session(join([self]), optimize=False, threads=1).run(self.outputs, self.feed, quiet)
        if self.by_standard:
            results = ReferenceEvaluator(join([self])).run(self.outputs, self.feed)
        return dict(zip(self.outputs, results, strict=True))

    def describe(self) -> str:
        shapes = {name: f"{value.dtype}{list(value.shape)}" for name, value in (self.feed | self.constants).items()}
        nodes = "\n".join(str(helper.printable_node(node)) for node in self.nodes)
        return f"opset {self.opset}\n{nodes}\n{shapes}"


def join(cases: Sequence[Case]) -> onnx.ModelProto:
    """Put cases of one opset side by side in a model."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for case in cases
        for name, value in case.feed.items()
    ]
    graph = helper.make_graph(
        [node for case in cases for node in case.nodes],
        "random",
        inputs,
        [helper.make_empty_tensor_value_info(name) for case in cases for name in case.outputs],
        [numpy_helper.from_array(value, name) for case in cases for name, value in case.constants.items()],
    )
    opsets = [helper.make_opsetid("", cases[0].opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
