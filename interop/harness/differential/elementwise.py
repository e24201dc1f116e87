"""Recipes for elementwise operators, reductions, casts and Q/DQ."""

import numpy as np
from onnx import TensorProto

from harness.differential.case import Case, recipe


@recipe("Abs", "Neg", "Floor", "Ceil", "Exp", "Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Sin", "Cos", "Selu")
@recipe("Erf", "Sign", "Sinh", "Asinh", "Shrink", "IsNaN", since=9)
@recipe("Round", since=11)
@recipe("HardSwish", since=14)
@recipe("Mish", since=18)
def unary(g: Case) -> None:
    g.emit(g.uniform(-5, 5, *g.shape(0, empty=True)))


@recipe("Log", "Sqrt", "Reciprocal")
def positive(g: Case) -> None:
    g.emit(g.uniform(0.05, 30, *g.shape(0, empty=True)))


@recipe("LeakyRelu", "Elu", "HardSigmoid")
@recipe("ThresholdedRelu", since=10)
@recipe("Celu", since=12, half=False)
def with_alpha(g: Case) -> None:
    g.emit(g.floats(*g.shape(empty=True)), alpha=g.pick(None, 0.25, 1.5))


@recipe("Gelu", since=20)
def gelu(g: Case) -> None:
    g.emit(g.uniform(-6, 6, *g.shape()), approximate=g.maybe("tanh"))


@recipe("Clip")
def clip(g: Case) -> None:
    x, bounds = g.floats(*g.shape(empty=True)), [g.maybe(-0.5), g.maybe(0.75)]
    if g.opset < 11:
        g.emit(x, min=bounds[0], max=bounds[1])
    else:
        g.emit(x, *(g.operand(bound, g.dtype) if bound else None for bound in bounds))


@recipe("Add", "Sub", "Mul", "Div")
@recipe("Greater", "Less", since=9)
@recipe("Equal", "GreaterOrEqual", "Max", "Min", since=12)
@recipe("Mod", since=10, half=False)
def binary(g: Case) -> None:
    shape, dtype = g.shape(0, empty=True), g.pick(g.dtype, g.dtype, np.int32, np.int64)
    a, b = g.rng.normal(0, 9, g.stretchable(shape)), g.rng.normal(0, 4, g.stretchable(shape))
    fmod = (g.flag() if dtype != g.dtype else 1) if g.op == "Mod" else None
    g.emit(g.input(a, dtype), g.operand(b + np.sign(b), dtype), fmod=fmod)


@recipe("Sum", "Mean", since=9)
def variadic(g: Case) -> None:
    shape = g.shape(0, empty=True)
    g.emit(*(g.floats(*g.stretchable(shape)) for _ in range(g.between(1, 4))))


@recipe("And", "Or", "Xor")
def logical(g: Case) -> None:
    shape = g.shape(0, empty=True)
    g.emit(*(g.input(g.rng.random(g.stretchable(shape)) < 0.5) for _ in range(2)))


@recipe("Pow")
def power(g: Case) -> None:
    shape = g.shape()
    exponent = g.constant(g.pick(2, 3, 0.5, -1), g.dtype) if g.flag() else g.weights(*g.stretchable(shape))
    g.emit(g.uniform(0.2, 3, *shape), exponent)


@recipe("PRelu")
def prelu(g: Case) -> None:
    shape = g.shape()
    g.emit(g.floats(*shape), g.weights(*g.stretchable(shape)))


@recipe("Where", since=9)
def where(g: Case) -> None:
    shape = g.shape(0, empty=True)
    condition = g.input(g.rng.random(g.stretchable(shape)) < 0.5)
    g.emit(condition, g.floats(*g.stretchable(shape)), g.weights(*g.stretchable(shape)))


@recipe("Cast")
def cast(g: Case) -> None:
    source = g.pick(np.float32, np.float16, np.float64, np.int8, np.uint8, np.int32, np.int64, np.bool_)
    to = g.pick("FLOAT", "FLOAT16", "DOUBLE", "INT8", "UINT16", "INT32", "INT64", "BOOL")
    g.emit(g.input(g.rng.uniform(0, 100, g.shape(0, empty=True)), source), to=getattr(TensorProto, to))


@recipe("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")
@recipe("ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def reduce(g: Case) -> None:
    # ONNX Runtime 1.24 crashes on ReduceL1 of an empty float16 tensor.
    shape = g.shape(empty=g.op in ("ReduceSum", "ReduceL1") and g.opset >= 18 and g.dtype == np.float32)
    x, axes = g.uniform(0.8, 1.2, *shape), g.pick(None, g.axes(len(shape)), g.axes(len(shape)))
    if axes and 0 in shape:
        axes = [axis % len(shape) for axis in axes]  # ONNX Runtime ignores negative axes of an empty tensor
    if g.opset >= (13 if g.op == "ReduceSum" else 18):
        g.emit(x, g.ints(axes) if axes else None, keepdims=g.flag())
    else:
        g.emit(x, axes=axes, keepdims=g.flag())


@recipe("ArgMax", "ArgMin")
def arg_extreme(g: Case) -> None:
    shape = g.shape()
    ties = g.input(g.rng.integers(-3, 3, shape), g.dtype)
    g.emit(ties, axis=g.axis(len(shape)), keepdims=g.flag(), select_last_index=g.maybe(1, since=12))


@recipe("Softmax", "LogSoftmax", "Hardmax")
def softmax(g: Case) -> None:
    shape = g.shape(2)
    g.emit(g.uniform(-8, 8, *shape), axis=g.maybe(g.axis(len(shape))))


@recipe("CumSum", since=11)
def cumulative_sum(g: Case) -> None:
    shape = g.shape(empty=True)
    x = g.input(g.rng.normal(0, 3, shape), g.pick(g.dtype, np.int64))
    g.emit(x, g.ints(g.axis(len(shape))), exclusive=g.flag(), reverse=g.flag())


@recipe("QuantizeLinear", "DequantizeLinear", since=10, half=False)
def quantize(g: Case) -> None:
    shape, dtype = g.shape(2), g.pick(np.uint8, np.int8, *([np.uint16, np.int16] if g.opset >= 21 else []))
    axis = g.maybe(g.axis(len(shape)), since=13)
    block = None if axis is None else g.maybe(g.pick(2, 16), since=21)
    params = [] if axis is None else [shape[axis]]
    if block and axis is not None:
        params = list(shape)
        params[axis] = -(-shape[axis] // block)
    scale = g.constant(g.rng.uniform(0.01, 0.05, params), np.float32)
    x = g.floats(*shape) if g.op == "QuantizeLinear" else g.input(g.codes(dtype, *shape, limit=40000))
    g.emit(x, scale, g.constant(g.codes(dtype, *params)), axis=axis, block_size=block)


@recipe("DynamicQuantizeLinear", since=11, half=False)
def dynamic_quantize(g: Case) -> None:
    g.emit(g.uniform(g.pick(-3, 0.5), g.pick(1, 7), *g.shape()), outputs=3)
