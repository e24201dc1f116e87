"""What prepare writes, as the onnx package and ONNX Runtime see it: nothing lost, and the same float result."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from bench import measure
from harness import graphs, ort
from harness.arrays import worst_sqnr

IMAGE = (2, 4, 5, 6)


def prepare(qtool, folder, model, *flags):
    path = folder / "prepared.onnx"
    qtool("prepare", graphs.save(model, folder / "float.onnx"), "-o", path, *flags)
    return path


def assert_same_result(qtool, folder, rng, model, *flags):
    """Return the prepared model, which must pass the checker and agree with the original."""
    model = onnx.shape_inference.infer_shapes(model)
    path, feeds = prepare(qtool, folder, model, *flags), graphs.uniform_feeds(rng, 2, x=IMAGE)
    ort.check(path)
    for optimize in (True, False):
        assert worst_sqnr(ort.run(model, feeds), ort.run(path, feeds, optimize=optimize)) >= 80
    return onnx.load(path)


# Each case computes t from x. A flattened t then feeds the output, so that no case has to state a shape.
OLD_NODES = [
    (7, "t = Upsample<scales=[1.0, 1.0, 2.0, 1.5]>(x)"),
    (7, "t = BatchNormalization<spatial=1>(x, four, four, four, four)"),
    (9, 't = Upsample<mode="linear">(x, grow)'),
    (9, "t = Slice<starts=[1, -3], ends=[9, -1], axes=[1, 3]>(x)"),
    (9, "t = Slice<starts=[1], ends=[2]>(x)"),
    (9, "t, i = TopK<k=2, axis=2>(x)"),
    (9, "t = Clip<max=0.3>(x)"),
    (9, "t = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0>(x)"),
    (9, 't = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], mode="reflect">(x)'),
    (9, "t, mask = Dropout<ratio=0.3>(x)"),
    (9, "v, i = TopK<k=2>(x)  t = Scatter<axis=3>(x, i, v)"),
    (10, "t = Resize(x, grow)"),
    (10, "t = Resize(x, shrink)"),
    (10, "t = Resize(x, mixed)"),
    (10, 't = Resize<mode="linear">(x, mixed)'),
    (11, "t = Resize(x, empty, empty, sizes)"),
    (11, 't = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(x, empty, grow)'),
    (11, "t = Softmax(x)"),
    (11, "t = LogSoftmax<axis=-2>(x)"),
    (11, "t = Hardmax<axis=2>(x)"),
    (11, "u = Unsqueeze<axes=[0, -1]>(x)  s = Squeeze<axes=[0]>(u)  t = Softmax<axis=3>(s)"),
    (11, "t = ReduceSum<axes=[1, -1], keepdims=0>(x)"),
    (11, "a, t = Split<axis=1, split=[1, 3]>(x)"),
    (11, "a, t = Split<axis=3>(x)"),
    (11, "t = RoiAlign<output_height=2, output_width=2>(x, boxes, batches)"),
    *[(13, f"t = Reduce{kind}<axes=[2]>(x)") for kind in ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod")],
    (13, "s = ReduceSumSquare<axes=[2]>(x)  t = ReduceLogSum<axes=[1]>(s)"),
    (16, 't = GridSample<mode="bicubic">(x, grid)'),
    (17, "s = Unsqueeze(x, last)  t = DFT(s)"),
]


@pytest.mark.parametrize(("opset", "body"), OLD_NODES)
def test_old_nodes_are_converted(qtool, tmp_path, rng, opset, body):
    constants = {
        "w": graphs.weights(rng, 4, 4, 1, 1),
        "four": [0.5, 1.0, 2.0, 3.0],
        "grow": [1.0, 1.0, 2.0, 1.5],
        "shrink": [1.0, 1.0, 0.7, 0.6],
        "mixed": [1.0, 1.0, 0.7, 1.5],
        "empty": np.zeros(0),
        "sizes": [2, 4, 7, 3],
        "boxes": [[0.5, 0.5, 4.0, 3.0]],
        "batches": [1],
        "grid": rng.uniform(-1, 1, (2, 3, 3, 2)),
        "last": [-1],
    }
    text = (
        f"g (float[2, 4, 5, 6] x) => (float[a, b] y, float[2, 4, 5, 6] z) {{ {body}  y = Flatten(t)  z = Conv(x, w) }}"
    )
    model = graphs.parse(text, opset=opset, **{name: value for name, value in constants.items() if name in text})
    # The Conv makes 16-bit activations, and so opset 21, necessary.
    for flags, version in ([], max(opset, 13)), (["--recipe", "int16-activations"], 21):
        assert assert_same_result(qtool, tmp_path, rng, model, *flags).opset_import[0].version == version


def test_group_normalization_gets_a_scale_for_each_channel(qtool, tmp_path, rng):
    text = """g (float[2, 4, 5, 6] x) => (float[2, 4, 5, 6] y) {
        t = GroupNormalization<num_groups=2>(x, s, s)  y = Conv(t, w) }"""
    model = graphs.parse(text, opset=18, s=[0.5, 2.0], w=graphs.weights(rng, 4, 4, 1, 1))
    assert_same_result(qtool, tmp_path, rng, model, "--recipe", "int16-activations")


def test_stale_shapes_are_corrected(qtool, tmp_path):
    model = graphs.parse("g (float[n, 4] x) => (float[n, 4] y) { t = Relu(x)  y = Tanh(t) }")
    model.graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.FLOAT, [1, 9]))
    ort.check(prepare(qtool, tmp_path, model))


def test_what_qtool_does_not_know_survives(qtool, tmp_path):
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([5]), "sparse"), numpy_helper.from_array(np.int64([2]), "at"), [4]
    )
    words = helper.make_tensor("words", TensorProto.STRING, [2], [b"a", "é".encode()])
    kind = helper.make_tensor_type_proto(TensorProto.INT8, [1])
    node = helper.make_node(
        "Mystery", ["x", "", "sparse", "words"], ["y"], "n", "about n", "vendor", axis=0, s=sparse, t=words, kind=kind
    )
    node.attribute.append(helper.make_attribute("none", [], attr_type=onnx.AttributeProto.INTS))
    helper.set_metadata_props(node, {"line": "7"})
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", None], "about x", ["DATA_BATCH", "DATA_FEATURE"])
    y = helper.make_tensor_sequence_value_info("y", TensorProto.FLOAT, [3])
    graph = helper.make_graph([node], "g", [x], [y], [words], "about g", sparse_initializer=[sparse])
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("vendor", 3)]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10, producer_name="maker", model_version=4)
    helper.set_model_props(model, {"labels": "cat,dog"})

    prepared = onnx.load(prepare(qtool, tmp_path, model, "--recipe", "dynamic"))
    helper.set_model_props(
        prepared, {e.key: e.value for e in prepared.metadata_props if not e.key.startswith("qtool.")}
    )
    assert str(prepared) == str(model)


def test_external_data_in_and_out(qtool, tmp_path, rng):
    text = "g (float[2, 4, 5, 6] x) => (float[2, 4, 5, 300] y) { y = MatMul(x, w) }"
    model, feeds = graphs.parse(text, w=graphs.weights(rng, 6, 300)), graphs.uniform_feeds(rng, 2, x=IMAGE)
    want = ort.run(model, feeds)
    (tmp_path / "in").mkdir()
    onnx.save(model, tmp_path / "in/m.onnx", save_as_external_data=True, location="weights")
    for _ in range(2):
        qtool("prepare", tmp_path / "in/m.onnx", "-o", tmp_path / "out.onnx", "--external-data")
    assert sorted(os.listdir(tmp_path)) == ["in", "out.onnx", "out.onnx.data"]
    ort.check(tmp_path / "out.onnx")
    assert worst_sqnr(want, ort.run(tmp_path / "out.onnx", feeds)) >= 80


@pytest.mark.full
def test_a_model_over_two_gigabytes(qtool, tmp_path, rng):
    width, layers = 4096, 33
    chain = "  ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(layers))
    model = graphs.parse(f"g (float[1, {width}] t0) => (float[1, {width}] t{layers}) {{ {chain} }}")
    block = graphs.weights(rng, 64, width).astype(np.float32)
    with open(tmp_path / "weights", "wb") as side:
        for i in range(layers):
            weight = model.graph.initializer.add(name=f"w{i}", dims=[width, width], data_type=TensorProto.FLOAT)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": side.tell(), "length": 4 * width * width}.items():
                weight.external_data.add(key=key, value=str(value))
            for j in range(width // len(block)):
                np.roll(block, 131 * i + j, axis=1).tofile(side)
    source, path = graphs.save(model, tmp_path / "float.onnx"), tmp_path / "out.onnx"

    assert measure.process(qtool.path, "prepare", source, "-o", path).mebibytes < 1024
    assert (tmp_path / "out.onnx.data").stat().st_size > 1 << 31
    feeds = graphs.uniform_feeds(rng, 1, t0=(1, width))
    assert worst_sqnr(ort.run(source, feeds, optimize=False), ort.run(path, feeds, optimize=False)) >= 80
    for name in ("weights", "out.onnx.data"):
        (tmp_path / name).unlink()
