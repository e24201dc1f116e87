"""Every weight shrinks and is stored once, and ONNX Runtime runs the result."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from harness import arrays, graphs, ort, zoo
from harness.differential.networks import BLOCKS, Network

RECIPES = ["int8", "dynamic", "int8-weights", "int4-weights"]
SQUARE = "g (float[4, 128] x) => (float[4, 128] y)"


class Result:
    """One run of `qtool quantize`. recipe is a name, or the keys of a recipe that extends int8."""

    def __init__(self, qtool, folder, model, feeds, recipe, *flags):
        folder.mkdir(exist_ok=True)
        self.source, self.path, self.feeds = graphs.save(model, folder / "float.onnx"), folder / "q.onnx", feeds
        if recipe not in RECIPES[1:]:
            flags += ("--data", arrays.save_feeds(folder / "data", feeds))
        if recipe not in RECIPES:
            (folder / "recipe.yaml").write_text(f"format: 2\nextends: int8\n{recipe}\n")
            recipe = folder / "recipe.yaml"
        self.done = qtool("quantize", self.source, "-o", self.path, "--recipe", recipe, "--jobs", 1, *flags)
        ort.check(self.path)
        self.size = self.path.stat().st_size / self.source.stat().st_size

    def sqnr(self, feeds=None, optimizing=(True, False)):
        feeds = feeds or self.feeds
        want = ort.run(self.source, feeds, optimize=False)
        return np.min([arrays.worst_sqnr(want, ort.run(self.path, feeds, optimize=on)) for on in optimizing])


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def large_constants(graph, elements):
    found = [t for t in graph.initializer if np.prod(t.dims) >= elements]
    return found + [t for node in graph.node for a in node.attribute for t in large_constants(a.g, elements)]


def rows(rng):
    return graphs.uniform_feeds(rng, x=(4, 128))


@pytest.fixture
def rng():
    return np.random.default_rng(15)


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 12), marks=pytest.mark.full)], ids=["few", "many"])
@pytest.mark.parametrize("first", BLOCKS)
def test_random_networks_shrink_and_track_float(qtool, tmp_path, first, seeds):
    faults = []
    for seed in seeds:
        network = Network(first, seed)
        for k, recipe in enumerate([*RECIPES, "default: {mode: static}"]):
            result = Result(qtool, tmp_path / f"{seed}-{k}", network.model(), network.feeds(16), recipe)
            # Sixteen samples do not cover the ranges of others, so only the optional inputs are new.
            fresh = network.feeds(4, overriding=True)
            feeds = [new | old for new, old in zip(fresh, result.feeds, strict=False)]
            sqnr = result.sqnr(feeds, [False] if network.crashes_optimizer else [True, False])
            large = large_constants(onnx.load(result.path).graph, 2048)
            floats = [t.name for t in large if numpy_helper.to_array(t).dtype.kind == "f"]
            if floats or result.size >= 1 or not sqnr >= (12 if "int4" in recipe else 20):
                drawn = f"{network.blocks} in {network.dtype.__name__} at opset {network.opset}"
                faults.append(f"{seed}, {recipe}, {drawn}: {sqnr:.0f} dB, size {result.size:.2f}, float {floats}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("second", ["MatMul(h, w)", "MatMul(h, turned)", "Gemm<transB=1>(h, w)"])
def test_a_shared_weight_is_stored_once(qtool, tmp_path, rng, recipe, second):
    text = f"{SQUARE} {{ t = MatMul(x, w) h = Tanh(t) turned = Transpose(w) y = {second} }}"
    result = Result(qtool, tmp_path, graphs.parse(text, w=graphs.weights(rng, 128, 128)), rows(rng), recipe)
    assert result.size < 0.36
    assert result.sqnr() > (15 if "int4" in recipe else 25)


@pytest.mark.parametrize("mode", ["dynamic", "storage", "weight-only"])
def test_readers_in_different_modes_share_their_integers(qtool, tmp_path, rng, mode):
    model = graphs.parse(f"{SQUARE} {{ h = MatMul(x, w) y = MatMul(h, w) }}", w=graphs.weights(rng, 128, 128))
    recipe = f"default: {{mode: static}}\nrules: [{{name: y, mode: {mode}}}]"
    result = Result(qtool, tmp_path, model, rows(rng), recipe)
    assert result.size < 0.33
    assert result.sqnr() > 30


@pytest.mark.parametrize("recipe", ["default: {mode: static}", "dynamic"])
@pytest.mark.parametrize("first", ["MatMul(x, w)", "Gemm<transB=1>(x, w)"])
def test_an_excluded_reader_keeps_the_only_copy(qtool, tmp_path, rng, recipe, first):
    text = f"{SQUARE} {{ h = {first} turned = Transpose(w) y = MatMul(h, turned) }}"
    model = graphs.parse(text, w=graphs.weights(rng, 128, 128))
    result = Result(qtool, tmp_path, model, rows(rng), recipe, "--exclude", "y")
    (weight,) = large_constants(onnx.load(result.path).graph, 128 * 128)
    assert weight.data_type == onnx.TensorProto.FLOAT
    assert result.sqnr() > 30
    assert {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QGemm"} & set(ort.optimized_ops(result.path))
    assert "Large weights that stayed float" in result.done.stdout
    assert "no smaller than its source: most of its weights stayed float" in result.done.stderr


def test_an_excluded_half_weight_stays_half(qtool, tmp_path, rng):
    w, v = (graphs.weights(rng, 128, 128).astype(np.float16) for _ in range(2))
    model = graphs.parse("g (float16[4, 128] x) => (float16[4, 128] y) { h = MatMul(x, w) y = MatMul(h, v) }", w=w, v=v)
    feeds = [{"x": feed["x"].astype(np.float16)} for feed in rows(rng)]
    result = Result(qtool, tmp_path, model, feeds, "dynamic", "--exclude", "y")
    assert result.size < 0.8
    assert result.sqnr() > 30


def test_a_sparse_constant_stays_sparse(qtool, tmp_path, rng):
    model = graphs.parse(f"{SQUARE} {{ h = MatMul(x, w) y = MatMul(h, s) }}", w=graphs.weights(rng, 128, 128))
    values, at = np.ones(128, np.float32), np.arange(128) * 129
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(values, "s"), numpy_helper.from_array(at), [128, 128])
    model.graph.node.insert(0, helper.make_node("Constant", [], ["s"], sparse_value=sparse))
    result = Result(qtool, tmp_path, model, rows(rng), "dynamic")
    assert result.size < 0.32
    assert result.sqnr() > 30


@pytest.mark.parametrize("readers", [1, 2])
def test_standard_4_bit_weights_run_in_a_branch(qtool, tmp_path, rng, readers):
    other = "MatMul(x, w)" if readers == 2 else "Neg(x)"
    model = graphs.parse(
        f"""g (float[4, 128] x, bool[1] c) => (float[4, 128] y) {{
            y = If<then_branch = a () => (float[4, 128] p) {{ p = MatMul(x, w) }},
                   else_branch = b () => (float[4, 128] q) {{ q = {other} }}>(c) }}""",
        w=graphs.weights(rng, 128, 128),
    )
    feeds = [feed | {"c": np.array([k % 2 == 0])} for k, feed in enumerate(rows(rng))]
    result = Result(qtool, tmp_path, model, feeds, "default: {mode: weight-only, weights: {type: int4}}")
    assert result.size < 0.2
    assert result.sqnr() > 15
    assert sum(node.op_type == "MatMulNBits" for node in all_nodes(ort.optimized(result.path).graph)) == readers


def test_silero_vad_has_integer_lstm_weights(qtool, tmp_path):
    source, data = zoo.MODELS["silero_vad"].path, zoo.MODELS["silero_vad"].data.folder("calib", 16)
    output = tmp_path / "q.onnx"
    qtool("quantize", source, "--data", data, "-o", output)
    ort.check(output)
    assert output.stat().st_size <= 0.35 * source.stat().st_size
    gates = [t for t in large_constants(onnx.load(output).graph, 512 * 128) if 512 in t.dims]
    assert [t.data_type for t in gates] == [onnx.TensorProto.INT8] * 4
