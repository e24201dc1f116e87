"""Seeded random networks to quantize, made of the layers and arrangements that exporters write."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from harness.arrays import Feed

ROWS, WIDTH = 8, 64
SHAPE = [1, ROWS, WIDTH]


class Network:
    """A chain of blocks, each of which keeps the shape. The same first block and seed always give the same model."""

    def __init__(self, first: str, seed: int) -> None:
        self.random = random.Random(f"{first}#{seed}")
        self.rng = np.random.default_rng(self.random.getrandbits(64))
        self.opset = self.random.choice([18, 19, 21] if first == "pad_with_axes" else [14, 17, 18, 19, 21])
        self.blocks = [first, *self.random.choices(list(BLOCKS), k=self.random.randint(0, 2))]
        # ONNX Runtime has few kernels for doubles.
        self.dtype = self.random.choice(
            [np.float32, np.float32, np.float16, *[np.float64] * (set(self.blocks) <= IN_DOUBLES)]
        )
        self.crashes_optimizer = "optional_input" in self.blocks and self.dtype == np.float16
        """ONNX Runtime 1.24 can load the float model itself only with its optimisations off."""
        self.elem = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.optional: list[str] = []
        self.count = 0
        self.square = self.weight(WIDTH, WIDTH)
        """A weight that any block may read."""
        self.result = self.op("MatMul", "x", self.square)
        for block in self.blocks:
            self.result = BLOCKS[block](self, self.result)

    def flag(self) -> int:
        return self.random.randint(0, 1)

    def constant(self, value: ArrayLike, dtype: Any = None) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype or self.dtype), name))
        return name

    def ints(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def weight(self, *shape: int, depth: int = WIDTH) -> str:
        """Add a weight that keeps the size of values when depth products are summed."""
        return self.constant(self.rng.normal(size=shape) / math.sqrt(depth))

    def op(self, op: str, *inputs: str, **attrs: Any) -> str:
        self.count += 1
        name = f"{op}_{self.count}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attrs))
        return name

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.ints(*shape))

    def turn(self, x: str) -> str:
        return self.op("Transpose", x, perm=[0, 2, 1])

    def subgraph(self, build: Callable[[], str]) -> onnx.GraphProto:
        outer, self.nodes = self.nodes, []
        result = build()
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, result, [], [helper.make_tensor_value_info(result, self.elem, SHAPE)])

    def model(self) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info("x", self.elem, SHAPE),
            helper.make_tensor_value_info("condition", onnx.TensorProto.BOOL, [1]),
            *(helper.make_tensor_value_info(name, self.elem, [WIDTH]) for name in self.optional),
        ]
        output = helper.make_tensor_value_info(self.result, self.elem, SHAPE)
        graph = helper.make_graph(self.nodes, "network", inputs, [output], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def feeds(self, count: int, *, overriding: bool = False) -> list[Feed]:
        """Return feeds that take both branches. With overriding, they also give the optional inputs, within range."""
        return [
            {"x": self.rng.normal(size=SHAPE).astype(self.dtype), "condition": np.array([k % 2 == 0])}
            | {name: self.rng.normal(0, 1 / 8, WIDTH).astype(self.dtype) for name in self.optional if overriding}
            for k in range(count)
        ]


BLOCKS: dict[str, Callable[[Network, str], str]] = {}
IN_DOUBLES = {"weight_first", "einsum", "experts", "shared", "branches", "tiled"}


def block(build: Callable[[Network, str], str]) -> Callable[[Network, str], str]:
    BLOCKS[build.__name__] = build
    return build


@block
def recurrent(n: Network, x: str) -> str:
    op, gates = n.random.choice([("LSTM", 4), ("LSTM", 4), ("GRU", 3), ("RNN", 1)])
    directions = 1 + n.flag()
    size = WIDTH // directions
    weights = n.weight(directions, gates * size, WIDTH), n.weight(directions, gates * size, size, depth=4 * size)
    direction = "bidirectional" if directions == 2 else n.random.choice(["forward", "reverse"])
    steps = n.op(op, n.reshape(x, ROWS, 1, WIDTH), *weights, hidden_size=size, direction=direction)
    return n.reshape(steps, *SHAPE)


@block
def einsum(n: Network, x: str) -> str:
    equation, shape, weight = n.random.choice(
        [
            ("...c,dc->...d", SHAPE, [WIDTH, WIDTH]),
            ("abc,cde->adbe", SHAPE, [WIDTH, 4, 16]),
            ("abcd,ecd", [1, ROWS, 4, 16], [WIDTH, 4, 16]),
            ("abhc,hcd->abhd", [1, ROWS, 2, 32], [2, 32, 32]),
        ]
    )
    return n.reshape(n.op("Einsum", n.reshape(x, *shape), n.weight(*weight), equation=equation), *SHAPE)


@block
def weight_first(n: Network, x: str) -> str:
    if n.flag():
        return n.turn(n.op("MatMul", n.weight(WIDTH, WIDTH), n.turn(x)))
    columns, bias = n.reshape(x, ROWS, WIDTH), n.weight(WIDTH, 1)
    return n.reshape(n.op("Gemm", n.weight(WIDTH, WIDTH), columns, bias, transA=n.flag(), transB=1), *SHAPE)


@block
def experts(n: Network, x: str) -> str:
    return n.reshape(n.op("MatMul", n.reshape(x, 4, 2, WIDTH), n.weight(4, WIDTH, WIDTH)), *SHAPE)


@block
def convolution(n: Network, x: str) -> str:
    space: Sequence[int] = n.random.choice([[16], [4, 4], [2, 2, 4]])
    weight = n.weight(32, 32, *[3] * len(space), depth=32 * 2 ** len(space))
    op = n.random.choice(["Conv", "ConvTranspose"])
    return n.reshape(n.op(op, n.reshape(x, 1, 32, *space), weight, pads=[1] * 2 * len(space)), *SHAPE)


@block
def shared(n: Network, x: str) -> str:
    return n.op("MatMul", x, n.op("Transpose", n.square) if n.flag() else n.square)


@block
def branches(n: Network, x: str) -> str:
    then, otherwise = n.subgraph(lambda: shared(n, x)), n.subgraph(lambda: shared(n, n.op("Neg", x)))
    return n.op("If", "condition", then_branch=then, else_branch=otherwise)


@block
def optional_input(n: Network, x: str) -> str:
    n.optional.append(n.weight(WIDTH))
    return n.op("Add", x, n.optional[-1])


@block
def tiled(n: Network, x: str) -> str:
    row = n.weight(1, 1, WIDTH)
    grid = n.op("Tile", row, n.ints(1, ROWS, 1)) if n.flag() else n.op("Expand", row, n.ints(*SHAPE))
    return n.op("Add", x, grid)


def _between_convolutions(n: Network, x: str, middle: Callable[[str], str], side: int) -> str:
    """Apply middle to 8 channels of 8 x 8 pixels, which it leaves with the given side."""
    x = n.op("Conv", n.reshape(x, 1, 8, 8, 8), n.weight(8, 8, 1, 1, depth=8))
    channels = ROWS * WIDTH // side**2
    return n.reshape(n.op("Conv", middle(x), n.weight(channels, 8, 1, 1, depth=8)), *SHAPE)


@block
def pool_that_rounds_up(n: Network, x: str) -> str:
    op, attrs = n.random.choice([("MaxPool", {}), *(("AveragePool", {"count_include_pad": k}) for k in (0, 1, 1))])
    return _between_convolutions(
        n, x, lambda x: n.op(op, x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, **attrs), 4
    )


@block
def pad_with_axes(n: Network, x: str) -> str:
    pads = [n.ints(0, 0, 4, 4, 0, 0, 4, 4)] if n.opset < 18 else [n.ints(3, 4, 5, 4), "", n.ints(-1, 2)]
    mode = n.random.choice(["constant", "reflect", "edge"])
    return _between_convolutions(n, x, lambda x: n.op("Pad", x, *pads, mode=mode), 16)
