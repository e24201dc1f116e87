"""Small networks of random sizes, to which bench.costs fits its table. None is a model that the benchmarks score."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from harness.graphs import weights

OPSET = 17
CHANNELS = (4, 6, 8, 12, 16, 16, 20, 24, 32, 32, 40, 48, 64, 64, 72, 80, 96, 128, 160, 192, 256, 384, 512)
SIDES = (6, 8, 12, 14, 20, 28, 40, 56, 80, 112)
# Short runs are the ones that a busy machine leaves undisturbed.
MOST_MULTIPLY_ADDS = 6e8
MOST_WEIGHTS = 6e6
MOST_ELEMENTS = 1.5e6


class TooLarge(Exception):
    """The sizes that were drawn would take too long to time."""


@dataclass(frozen=True)
class Tensor:
    """A value of the network that is being built."""

    name: str
    shape: tuple[int, ...]


class Network:
    """A graph under construction, with the random choices that shape it."""

    def __init__(self, draws: random.Random) -> None:
        self.draws = draws
        self.pick = draws.choice
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.input = Tensor("x", ())
        self._rng = np.random.default_rng(0)
        self._multiply_adds = 0
        self._weights = 0

    def chance(self, share: float) -> bool:
        return self.draws.random() < share

    def start(self, *shape: int) -> Tensor:
        self.input = Tensor("x", shape)
        return self.input

    def constant(self, value: ArrayLike) -> Tensor:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return Tensor(self.constants[-1].name, array.shape)

    def weight(self, uses: int, *shape: int) -> Tensor:
        self._weights += math.prod(shape)
        self._multiply_adds += uses * math.prod(shape)
        if self._weights > MOST_WEIGHTS or self._multiply_adds > MOST_MULTIPLY_ADDS:
            raise TooLarge
        return self.constant(weights(self._rng, *shape))

    def vector(self, size: int) -> Tensor:
        return self.constant(self._rng.uniform(0.1, 0.5, size))

    def op(self, op: str, *inputs: Tensor, shape: Sequence[int] = (), **attributes: Any) -> Tensor:
        """Add a node. Its result has the first input's shape unless another is given."""
        out = Tensor(f"{op}{len(self.nodes)}", tuple(shape or inputs[0].shape))
        if math.prod(out.shape) > MOST_ELEMENTS:
            raise TooLarge
        self.nodes.append(helper.make_node(op, [x.name for x in inputs], [out.name], out.name, **attributes))
        return out

    def conv(self, x: Tensor, channels: int, kernel: int = 1, stride: int = 1, group: int = 1) -> Tensor:
        side = (x.shape[2] - 1) // stride + 1
        weight = self.weight(side * side, channels, x.shape[1] // group, kernel, kernel)
        window = {"kernel_shape": [kernel] * 2, "pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": group}
        return self.op("Conv", x, weight, self.vector(channels), shape=(1, channels, side, side), **window)

    def linear(self, x: Tensor, width: int) -> Tensor:
        *rows, depth = x.shape
        if len(rows) == 1:
            weight = self.weight(rows[0], width, depth)
            return self.op("Gemm", x, weight, self.vector(width), shape=(*rows, width), transB=1)
        product = self.op("MatMul", x, self.weight(math.prod(rows), depth, width), shape=(*rows, width))
        return self.op("Add", product, self.vector(width))

    def transpose(self, x: Tensor, *perm: int) -> Tensor:
        return self.op("Transpose", x, shape=[x.shape[axis] for axis in perm], perm=perm)

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return self.op("Reshape", x, self.constant([0, *shape[1:]]), shape=shape)

    def pool(self, x: Tensor, op: str) -> Tensor:
        side, kernel = (x.shape[2] + 1) // 2, 3 if x.shape[2] % 2 else self.pick((2, 3))
        window = {"kernel_shape": [kernel] * 2, "pads": [kernel - 2] * 4, "strides": [2, 2]}
        return self.op(op, x, shape=(*x.shape[:2], side, side), **window)

    def squeeze(self, x: Tensor) -> Tensor:
        if self.chance(0.3):
            return self.op("ReduceMean", x, shape=(*x.shape[:2], 1, 1), axes=[2, 3])
        return self.op("GlobalAveragePool", x, shape=(*x.shape[:2], 1, 1))

    def activate(self, x: Tensor, kind: str) -> Tensor:
        if kind == "Relu6":
            return self.op("Clip", x, self.constant(0.0), self.constant(6.0))
        if kind == "SiLU":
            return self.op("Mul", x, self.op("Sigmoid", x))
        if kind == "Gelu":
            erf = self.op("Erf", self.op("Div", x, self.constant(math.sqrt(2))))
            return self.op("Mul", self.op("Mul", x, self.op("Add", erf, self.constant(1.0))), self.constant(0.5))
        return self.op(kind, x)

    def normalize(self, x: Tensor) -> Tensor:
        scale, shift = self.vector(x.shape[-1]), self.vector(x.shape[-1])
        return self.op("LayerNormalization", x, scale, shift, axis=-1)

    def model(self, output: Tensor) -> onnx.ModelProto:
        """Return the finished model. Runtimes fuse differently when the batch is not fixed, so half leave it open."""
        batch = self.pick((self.input.shape[0], "batch"))
        ends = [
            [helper.make_tensor_value_info(end.name, TensorProto.FLOAT, (batch, *end.shape[1:]))]
            for end in (self.input, output)
        ]
        graph = helper.make_graph(self.nodes, "network", ends[0], ends[1], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8)


def _plain(net: Network, x: Tensor) -> Tensor:
    channels = net.pick([c for c in CHANNELS if x.shape[1] / 2 <= c <= x.shape[1] * 2])
    x = net.activate(net.conv(x, channels, net.pick((1, 3, 3, 3, 5))), net.pick(("Relu", "Relu", "LeakyRelu", "SiLU")))
    return net.pool(x, net.pick(("MaxPool", "MaxPool", "AveragePool"))) if net.chance(0.4) else x


def _padded(net: Network, x: Tensor) -> Tensor:
    side = x.shape[2] + 2
    pads = net.constant([0, 0, 1, 1] * 2)
    return _plain(net, net.op("Pad", x, pads, shape=(*x.shape[:2], side, side), mode="reflect"))


def _pointwise(net: Network, x: Tensor) -> Tensor:
    return net.op("Relu", net.conv(net.op("Relu", net.conv(x, x.shape[1] * net.pick((1, 2, 4)))), x.shape[1]))


def _residual(net: Network, x: Tensor) -> Tensor:
    channels = x.shape[1]
    y = net.op("Relu", net.conv(x, channels, net.pick((1, 3))))
    group = net.pick((2, 4, 8)) if channels % 32 == 0 and net.chance(0.25) else 1
    return net.op("Relu", net.op("Add", net.conv(y, channels, 3, group=group), x))


def _separable(net: Network, x: Tensor) -> Tensor:
    channels = x.shape[1]
    for _ in range(net.pick((1, 2))):
        x = net.op("Relu", net.conv(x, channels, net.pick((3, 3, 5)), net.pick((1, 1, 1, 2)), channels))
    return net.op("Relu", net.conv(x, channels))


def _excite(net: Network, x: Tensor) -> Tensor:
    gate = net.activate(net.conv(net.squeeze(x), max(x.shape[1] // net.pick((4, 16)), 4)), net.pick(("Relu", "SiLU")))
    return net.op("Mul", x, net.op(net.pick(("Sigmoid", "HardSigmoid")), net.conv(gate, x.shape[1])))


def _inverted(activation: str) -> Callable[[Network, Tensor], Tensor]:
    def block(net: Network, x: Tensor) -> Tensor:
        wide, stride = x.shape[1] * net.pick((2, 3, 4, 6)), net.pick((1, 1, 2))
        y = net.activate(net.conv(x, wide), activation)
        y = net.activate(net.conv(y, wide, net.pick((3, 5)), stride, wide), activation)
        y = net.conv(_excite(net, y) if net.chance(0.5) else y, x.shape[1])
        return net.op("Add", y, x) if stride == 1 else y

    return block


def _pyramid(net: Network, x: Tensor) -> Tensor:
    """Go down a level and up again, as detectors and segmenters do."""
    _, channels, side, _ = x.shape
    y = net.op("Relu", net.conv(x, channels, 3, 2))
    if side % 2 == 0 and net.chance(0.4):
        weight = net.weight(side * side // 4, channels, channels, 2, 2)
        y = net.op("ConvTranspose", y, weight, shape=x.shape, strides=[2, 2])
    else:
        y = net.op("Resize", y, Tensor("", ()), Tensor("", ()), net.constant(x.shape), shape=x.shape)
    return net.op("Relu", net.conv(net.op("Concat", x, y, shape=(1, 2 * channels, side, side), axis=1), channels))


def _channels_last(net: Network, x: Tensor) -> Tensor:
    channels = x.shape[1]
    y = net.normalize(net.transpose(net.conv(x, channels, net.pick((3, 7, 7)), group=channels), 0, 2, 3, 1))
    y = net.linear(net.activate(net.linear(y, channels * net.pick((2, 4))), "Gelu"), channels)
    return net.op("Add", net.transpose(y, 0, 3, 1, 2), x)


def _light(net: Network, x: Tensor) -> Tensor:
    """Repeat an operator without weights, whose time the products would otherwise hide."""
    spatial = len(x.shape) == 4
    own = (
        ("MaxPool", "AveragePool", "HardSwish", "Excite") if spatial else ("Transpose", "Softmax", "Normalize", "Gelu")
    )
    kind = net.pick((*own, *own, "Add", "Scale", "Sigmoid", "Relu6", "LeakyRelu"))
    for _ in range(net.pick((1, 2, 4))):
        if kind.endswith("Pool"):
            x = net.pool(x, kind)
        elif kind == "Excite":
            x = net.op("Mul", x, net.squeeze(x))
        elif kind == "Transpose":
            x = net.op("Sigmoid", net.transpose(x, 0, 2, 1))
        elif kind == "Normalize":
            x = net.normalize(x)
        elif kind in ("Add", "Scale"):
            x = net.op("Add", x, x) if kind == "Add" else net.op("Mul", net.op("Sigmoid", x), net.constant(0.9))
        else:
            x = net.activate(x, kind)
    return net.conv(x, x.shape[1]) if spatial else net.linear(x, net.pick((32, 64, 128)))


def _sequence(net: Network) -> Tensor:
    x = net.linear(net.start(1, net.pick((16, 64, 256, 1024)), 32), net.pick((32, 64, 256)))
    return _light(net, _light(net, x))


def _convolutional(block: Callable[[Network, Tensor], Tensor]) -> Callable[[Network], Tensor]:
    def build(net: Network) -> Tensor:
        side, stride = net.pick(SIDES), net.pick((1, 2, 2))
        x = net.start(1, net.pick((1, 3, 3, 3)), side * stride, side * stride)
        x = net.op("Relu", net.conv(x, net.pick(CHANNELS), net.pick((3, 3, 3, 5, 7)), stride))
        for _ in range(net.pick((2, 3, 4))):
            x = block(net, x)
        if net.chance(0.3):
            return x
        return net.linear(net.op("Flatten", net.squeeze(x), shape=x.shape[:2]), net.pick((10, 100, 1000)))

    return build


def _attend(net: Network, x: Tensor) -> Tensor:
    _, length, width = x.shape
    head = net.pick((32, 64))
    query, key, value = (net.reshape(net.linear(x, width), 1, length, width // head, head) for _ in range(3))
    query, key = net.transpose(query, 0, 2, 1, 3), net.transpose(key, 0, 2, 3, 1)
    scores = net.op("MatMul", query, key, shape=(*query.shape[:3], length))
    scores = net.op("Softmax", net.op("Div", scores, net.constant(math.sqrt(head))), axis=-1)
    mixed = net.op("MatMul", scores, net.transpose(value, 0, 2, 1, 3), shape=query.shape)
    return net.linear(net.reshape(net.transpose(mixed, 0, 2, 1, 3), *x.shape), width)


def _encoder(net: Network) -> Tensor:
    width = net.pick((64, 128, 192, 256, 320, 512, 640))
    x = net.start(1, net.pick((1, 8, 16, 24, 48, 96, 160, 256)), width)
    for _ in range(net.pick((1, 2, 3))):
        x = net.normalize(net.op("Add", _attend(net, x), x))
        hidden = net.activate(net.linear(x, width * net.pick((2, 4))), net.pick(("Gelu", "Gelu", "Relu", "SiLU")))
        x = net.normalize(net.op("Add", net.linear(hidden, width), x))
    return x


def _perceptron(net: Network) -> Tensor:
    widths = net.pick(((16, 32, 64, 100), (128, 256, 512), (512, 1024, 2048)))
    x = net.start(*net.pick(((), (1,))), net.pick((1, 1, 1, 4, 16, 64, 256)), net.pick(widths))
    for _ in range(net.pick((2, 4, 6))):
        x = net.activate(net.linear(x, net.pick(widths)), net.pick(("Relu", "Relu", "Tanh", "Gelu")))
    return net.linear(x, net.pick(widths))


_BLOCKS = (_plain, _plain, _pointwise, _residual, _residual, _separable, _separable, _pyramid, _channels_last)
FAMILIES = (
    *map(_convolutional, _BLOCKS),
    *(_convolutional(_inverted(activation)) for activation in ("Relu6", "HardSwish", "HardSwish", "SiLU")),
    *map(_convolutional, (_light, _light, _light)),
    _sequence,
    _sequence,
    _encoder,
    _encoder,
    _perceptron,
    _convolutional(_padded),
)


def network(seed: int) -> tuple[onnx.ModelProto, tuple[int, ...]]:
    """Return a model and the shape of its input x. Successive seeds go through the families in turn."""
    draws = random.Random(seed)
    while True:
        net = Network(draws)
        try:
            return net.model(FAMILIES[seed % len(FAMILIES)](net)), net.input.shape
        except TooLarge:
            continue
