"""Recipes for operators that move, pick or resample elements."""

import math

import numpy as np

from harness.differential.case import Case, recipe


@recipe("Transpose")
def transpose(g: Case) -> None:
    shape = g.shape(1, 5, empty=True)
    g.emit(g.floats(*shape), perm=g.maybe(g.random.sample(range(len(shape)), len(shape))))


@recipe("Reshape")
def reshape(g: Case) -> None:
    shape = g.shape(2)
    g.emit(g.floats(*shape), g.ints(g.pick([0, -1], [-1], [1, -1, shape[-1]], shape[::-1])))


@recipe("Flatten")
def flatten(g: Case) -> None:
    shape = g.shape(empty=True)
    g.emit(g.floats(*shape), axis=g.axis(len(shape)))


@recipe("Squeeze", "Unsqueeze")
def squeeze(g: Case) -> None:
    shape = g.shape()
    axes = g.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    x = g.floats(*shape)
    g.emit(x, g.since(13, g.ints(axes)), axes=axes if g.opset < 13 else None)


@recipe("Concat")
def concat(g: Case) -> None:
    shape = g.shape()
    axis, parts = g.axis(len(shape)), []
    for _ in range(g.between(1, 3)):
        shape[axis] = g.between(0, 5)
        parts.append(g.floats(*shape))
    g.emit(*parts, axis=axis)


@recipe("Split")
def split(g: Case) -> None:
    shape, sizes = g.shape(), g.several(g.between(1, 3), 1, 5)
    axis = g.axis(len(shape))
    shape[axis] = sum(sizes)
    given = g.since(13, g.ints(sizes))
    g.emit(g.floats(*shape), given, outputs=len(sizes), axis=axis, split=None if given else sizes)


@recipe("Slice")
def slice_(g: Case) -> None:
    shape = g.shape(empty=True)
    axes = g.axes(len(shape))
    starts, ends = [g.pick(0, 1, -2, -9) for _ in axes], [g.pick(3, -1, 99, 2**62) for _ in axes]
    if g.opset < 10:
        g.emit(g.floats(*shape), starts=starts, ends=ends, axes=axes)
        return
    steps = [g.pick(1, 2, 3) for _ in axes]
    if g.flag():
        starts[0], ends[0], steps[0] = g.pick(-1, 2, 99), g.pick(0, -99), -steps[0]
    g.emit(g.floats(*shape), g.ints(starts), g.ints(ends), g.ints(axes), g.ints(steps))


@recipe("Expand", since=9)
def expand(g: Case) -> None:
    shape = g.shape()
    g.emit(g.floats(*g.stretchable(shape)), g.ints(g.stretchable(shape)))


@recipe("Tile")
def tile(g: Case) -> None:
    shape = g.shape(empty=True)
    g.emit(g.floats(*shape), g.ints(g.several(len(shape), 1, 3)))


@recipe("Trilu", since=14)
def trilu(g: Case) -> None:
    g.emit(g.floats(*g.shape(2)), g.maybe(g.ints(g.between(-3, 3))), upper=g.flag())


@recipe("Pad")
def pad(g: Case) -> None:
    shape = [size + 3 for size in g.shape()]
    mode = g.pick("constant", "reflect", "edge", g.since(19, "wrap"))
    axes = g.maybe(g.axes(len(shape)), since=18)
    pads = g.several(2 * len(axes or shape), -1 if mode in ("constant", "edge") else 0, 3)
    if g.opset < 11:
        g.emit(g.floats(*shape), mode=mode, pads=pads, value=g.maybe(1.5))
    else:
        value = g.maybe(g.operand(1.5, g.dtype))
        g.emit(g.floats(*shape), g.ints(pads), value, g.ints(axes) if axes else None, mode=mode)


@recipe("CenterCropPad", since=18)
def center_crop_pad(g: Case) -> None:
    shape = g.shape()
    g.emit(g.floats(*shape), g.ints(g.several(len(shape), 1, 8)))


@recipe("Gather")
def gather(g: Case) -> None:
    shape = g.shape()
    axis = g.axis(len(shape))
    g.emit(g.floats(*shape), g.ints(g.rng.integers(-shape[axis], shape[axis], g.shape(0, 2, empty=True))), axis=axis)


@recipe("GatherElements", since=11)
def gather_elements(g: Case) -> None:
    shape = g.shape()
    axis, picked = g.axis(len(shape)), [g.between(1, size) for size in shape]
    g.emit(g.floats(*shape), g.ints(g.rng.integers(-shape[axis], shape[axis], picked)), axis=axis)


@recipe("GatherND", since=11)
def gather_nd(g: Case) -> None:
    shape, batch = g.shape(2), g.flag(12)
    depth, lead = g.between(1, len(shape) - batch), shape[:batch] + g.several(g.between(0, 2), 1, 3)
    indices = np.stack([g.rng.integers(-size, size, lead) for size in shape[batch : batch + depth]], -1)
    g.emit(g.floats(*shape), g.ints(indices), batch_dims=batch or None)


def _reduction(g: Case) -> str | None:
    return g.pick(None, g.since(16, "add"), g.since(16, "mul"), g.since(18, "max"), g.since(18, "min"))


@recipe("Scatter", since=9, until=10, half=False)
@recipe("ScatterElements", since=11, half=False)
def scatter_elements(g: Case) -> None:
    shape = g.shape()
    axis, picked = g.axis(len(shape)), [g.between(1, size) for size in shape]
    indices = g.ints(g.rng.integers(0, shape[axis], picked))
    g.emit(g.floats(*shape), indices, g.floats(*picked), axis=axis, reduction=_reduction(g))


@recipe("ScatterND", since=11, half=False)
def scatter_nd(g: Case) -> None:
    shape, count = g.shape(), g.between(0, 4)
    depth = g.between(1, len(shape))
    indices = np.stack([g.rng.integers(0, size, count) for size in shape[:depth]], -1)
    g.emit(g.floats(*shape), g.ints(indices), g.floats(count, *shape[depth:]), reduction=_reduction(g))


@recipe("TopK")
def top_k(g: Case) -> None:
    shape = g.shape()
    axis = g.axis(len(shape))
    ties, k = g.input(g.rng.integers(-9, 9, shape), g.dtype), g.between(1, shape[axis])
    given = g.since(10, g.ints([k]))
    g.emit(ties, given, outputs=2, axis=axis, k=None if given else k, largest=g.since(11, g.flag()))


@recipe("Unique", since=11, half=False)
def unique(g: Case) -> None:
    shape = g.shape(1, 2)
    x = g.input(g.rng.integers(0, 3, shape), g.dtype)
    g.emit(x, outputs=4, axis=g.maybe(g.axis(len(shape))), sorted=g.flag())


@recipe("NonZero", since=9)
def non_zero(g: Case) -> None:
    g.emit(g.input(g.rng.integers(0, 2, g.shape(empty=True)), g.pick(g.dtype, np.bool_, np.int64)))


@recipe("Compress", since=9)
def compress(g: Case) -> None:
    shape = g.shape()
    axis = g.maybe(g.axis(len(shape)))
    length = math.prod(shape) if axis is None else shape[axis]
    g.emit(g.floats(*shape), g.input(g.rng.random(g.between(1, length)) < 0.5), axis=axis)


@recipe("OneHot", since=11, half=False)
def one_hot(g: Case) -> None:
    shape = g.shape(1, 3)
    indices = g.input(g.rng.integers(-7, 7, shape))
    g.emit(indices, g.ints(5), g.operand([-1, 2], g.dtype), axis=g.axis(len(shape) + 1))


@recipe("EyeLike", since=9, half=False)
def eye_like(g: Case) -> None:
    g.emit(g.floats(*g.shape(2, 2)), k=g.between(-3, 3))


@recipe("DepthToSpace", "SpaceToDepth")
def blocks(g: Case) -> None:
    block, (n, c, h, w) = g.between(2, 3), g.several(4, 1, 3)
    if g.op == "DepthToSpace":
        g.emit(g.floats(n, c * block**2, h, w), blocksize=block, mode=g.maybe("CRD", since=11))
    else:
        g.emit(g.floats(n, c, h * block, w * block), blocksize=block)


@recipe("ReverseSequence", since=10)
def reverse_sequence(g: Case) -> None:
    shape, batch = g.shape(2), g.flag()
    lengths = g.ints(g.several(shape[batch], 1, shape[1 - batch]))
    g.emit(g.floats(*shape), lengths, batch_axis=batch, time_axis=1 - batch)


@recipe("Upsample", until=9)
def upsample(g: Case) -> None:
    scales = [1.0, 1.0, g.pick(1.0, 1.5, 2.0), g.pick(2.0, 2.4, 3.0)]
    given = g.since(9, g.operand(scales, np.float32))
    g.emit(g.floats(*g.shape(4, 4)), given, scales=None if given else scales, mode=g.pick("nearest", "linear"))


@recipe("Resize", since=10, half=False)
def resize(g: Case) -> None:
    shape = [*g.several(2, 1, 3), *g.several(2, 4, 11)]
    x, scales = g.floats(*shape), [1, 1, g.pick(0.5, 0.75, 1.5, 2), g.pick(0.3, 0.6, 2, 3)]
    if g.opset == 10:
        g.emit(x, g.operand(scales, np.float32), mode=g.pick("nearest", "linear"))
        return
    mode = g.pick("nearest", "linear", "cubic")
    transform = g.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize")
    transform = g.pick(transform, transform, g.since(19, "half_pixel_symmetric") or transform)
    antialias = g.maybe(1, since=18) if mode != "nearest" and "half_pixel" in transform else None
    cropped = transform == "tf_crop_and_resize"
    roi = g.constant([0, 0, 0.13, -0.21, 1, 1, 0.87, 0.93] if cropped else [], np.float32)
    by_sizes = g.flag()
    sizes = g.ints([*shape[:2], *(g.pick(1, 2, 3, 12, 17) for _ in range(2))]) if by_sizes else None
    g.emit(
        x,
        roi,
        g.operand(scales, np.float32) if not sizes else g.constant([], np.float32) if g.opset < 13 else None,
        sizes,
        mode=mode,
        coordinate_transformation_mode=transform,
        nearest_mode=g.pick(None, "floor", "ceil", "round_prefer_ceil"),
        cubic_coeff_a=g.maybe(-0.5),
        exclude_outside=g.maybe(1) if mode == "cubic" else None,
        extrapolation_value=g.maybe(7.0),
        antialias=antialias,
    )


@recipe("GridSample", since=16, half=False)
def grid_sample(g: Case) -> None:
    axes = 2 + g.flag(20)
    modes = ["nearest", "linear", "cubic"][: 5 - axes] if g.opset >= 20 else ["nearest", "bilinear", "bicubic"]
    x, grid = g.floats(2, 3, *g.several(axes, 2, 6)), g.uniform(-1.6, 1.6, 2, *g.several(axes, 1, 4), axes)
    g.emit(x, grid, mode=g.pick(*modes), padding_mode=g.pick("zeros", "border", "reflection"), align_corners=g.flag())


@recipe("AffineGrid", since=20, half=False)
def affine_grid(g: Case) -> None:
    axes = g.between(2, 3)
    g.emit(g.floats(2, axes, axes + 1), g.ints([2, 1, *g.several(axes, 2, 5)]), align_corners=g.flag())


@recipe("RoiAlign", since=10, until=21, half=False)
def roi_align(g: Case) -> None:
    corners = np.sort(g.rng.uniform(-2, 20, (3, 2, 2)), axis=1).reshape(3, 4)
    g.emit(
        g.floats(2, 2, 9, 11),
        g.input(corners, g.dtype),
        g.ints(g.several(3, 0, 1)),
        mode=g.pick("avg", "max"),
        output_height=g.between(1, 3),
        output_width=g.between(1, 3),
        sampling_ratio=g.between(0, 2),
        spatial_scale=g.pick(0.5, 1.0),
        coordinate_transformation_mode=g.maybe("output_half_pixel", since=16),
    )


@recipe("MaxRoiPool", until=21, half=False)
def max_roi_pool(g: Case) -> None:
    corners = np.sort(g.rng.uniform(0, 20, (3, 2, 2)), axis=1).reshape(3, 4)
    regions = g.input(np.column_stack([g.several(3, 0, 1), corners]), g.dtype)
    g.emit(g.floats(2, 2, 9, 11), regions, pooled_shape=g.several(2, 1, 3), spatial_scale=g.pick(0.5, 1.0))


@recipe("NonMaxSuppression", since=10, half=False)
def non_max_suppression(g: Case) -> None:
    count = g.size()
    boxes, scores = g.uniform(0, 4, 2, count, 4), g.floats(2, 3, count)
    overlap, least = g.operand([g.pick(0, 0.2, 0.5)], np.float32), g.maybe(g.operand([0.1], np.float32))
    g.emit(boxes, scores, g.ints([g.between(0, 9)]), overlap, least, center_point_box=g.flag())
