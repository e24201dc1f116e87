"""qtool compare inside If, Loop and Scan, judged by ONNX Runtime and NumPy."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from harness import arrays, folders, graphs, ort, zoo

STEP = "p = MatMul(h, a) t = Tanh(p) n = MatMul(t, b)"
TURNS = 3
EXACT_SQNR = 200
# Each takes x through STEP three times.
MODELS = {
    "Loop": """y = Loop(turns, always, x) <body = step (int64 i, bool c, float[4,16] h) => (bool going, float[4,16] n) {
        going = Identity(c) STEP }>""",
    "Scan": """y = Scan(x, ticks) <num_scan_inputs = 1, body = step (float[4,16] h, float tick) => (float[4,16] n) {
        STEP }>""",
    "If in Loop": """y = Loop(turns, always, x) <
        body = step (int64 i, bool c, float[4,16] h) => (bool going, float[4,16] o) {
        going = Identity(c)
        o = If(c) <then_branch = taken () => (float[4,16] n) { STEP },
                   else_branch = idle () => (float[4,16] m) { m = MatMul(h, b) }> }>""",
}


def steps(x, a, b):
    """Return h, p, t and n, each with a first axis of turns."""
    turns = []
    for _ in range(TURNS):
        turns.append((x, x @ a, np.tanh(x @ a), np.tanh(x @ a) @ b))
        x = turns[-1][-1]
    return map(np.stack, zip(*turns, strict=True))


@pytest.mark.parametrize("form", MODELS)
def test_figures_in_bodies_equal_numpy(qtool, tmp_path, rng, form):
    def save(name, a, b):
        text = "g (float[4,16] x) => (float[4,16] y) {" + MODELS[form].replace("STEP", STEP) + "}"
        constants = {"turns": np.int64(TURNS), "always": np.bool_(True), "ticks": np.zeros(TURNS, np.float32)}
        return graphs.save(graphs.parse(text, a=a, b=b, **constants), tmp_path / name)

    a, b = (rng.normal(0, 0.25, (16, 16)).astype(np.float32) for _ in range(2))
    rough_a, rough_b = np.round(a * 100) / 100, np.round(b * 50) / 50
    feeds = graphs.uniform_feeds(rng, 4, x=(4, 16))
    reference, candidate = save("float.onnx", a, b), save("rough.onnx", rough_a, rough_b)
    report = qtool.json("compare", reference, candidate, "--data", arrays.save_feeds(tmp_path / "data", feeds))

    x = np.stack([feed["x"] for feed in feeds])
    h, p, t, n = steps(x, a, b)
    _, rough_p, _, rough_n = steps(x, rough_a, rough_b)
    assert np.allclose(arrays.joined(ort.run(candidate, feeds), "y"), rough_n[-1].ravel(), atol=1e-5)
    layers = {layer["tensor"]: layer for layer in report["layers"]}
    for name, want, accumulated, own, weights in [
        ("p", p, rough_p, h @ rough_a, (a, rough_a)),
        ("n", n, rough_n, t @ rough_b, (b, rough_b)),
    ]:
        assert layers[name]["sqnr_db"] == pytest.approx(arrays.sqnr(want, accumulated), abs=0.01)
        assert layers[name]["local_sqnr_db"] == pytest.approx(arrays.sqnr(want, own), abs=0.01)
        assert layers[name]["weight_sqnr_db"] == pytest.approx(arrays.sqnr(*weights), abs=0.01)
    alone = [np.sum((list(steps(x, *weights))[-1][-1] - n[-1]) ** 2) for weights in ((rough_a, b), (a, rough_b))]
    assert layers["p"]["output_share"] == pytest.approx(alone[0] / sum(alone), abs=0.01)
    assert [name for name, layer in layers.items() if layer.get("never_ran")] == ["m"] * (form == "If in Loop")


def branch_alone(path, branch):
    """Return a model with one branch in the place of its If, which gives out every value that the branch computes."""
    model = onnx.load(path)
    graph = model.graph
    at = next(i for i, node in enumerate(graph.node) if node.op_type == "If")
    inner = onnx.helper.get_node_attr_value(graph.node[at], branch)
    outputs = [onnx.ValueInfoProto(name=name) for node in inner.node for name in node.output if name]
    initializers = [*graph.initializer, *inner.initializer]
    graph = onnx.helper.make_graph([*graph.node[:at], *inner.node], "alone", graph.input, outputs, initializers)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def assert_products_equal_runtime(report, reference, candidate, branch, feeds, least):
    """Hold the accumulated SQNR of a branch's weighted layers to ONNX Runtime's, and return those layers."""
    alone = [branch_alone(path, branch) for path in (reference, candidate)]
    want, got = (ort.run(model, feeds, optimize=False) for model in alone)
    layers = [layer for layer in report["layers"] if layer["weight"] and layer.get("subgraph", "").startswith(branch)]
    judged = 0
    for layer in layers:
        # Of two values of one name, a report numbers the second, and so does a model that qtool writes.
        name = layer["tensor"] if layer["tensor"] in want[0] else layer["tensor"].rsplit("_", 1)[0]
        written = name if name in got[0] else layer["tensor"]
        if written in got[0]:
            sqnr = arrays.sqnr(arrays.joined(want, name), arrays.joined(got, written))
            assert layer["sqnr_db"] == pytest.approx(min(sqnr, EXACT_SQNR), abs=1), name
            judged += 1
    assert judged >= least
    return layers


def test_silero_has_layers_and_an_idle_branch(qtool, tmp_path):
    model, quantized = zoo.MODELS["silero_vad"], tmp_path / "int8.onnx"
    data = model.data.folder("eval", 16)
    qtool("quantize", model.path, "--recipe", "int8-weights", "-o", quantized)
    report = qtool.json("compare", model.path, quantized, "--data", data, "--no-advice")
    feeds = [arrays.load_feed(path) for path in sorted(data.glob("*.npz"))]
    assert_products_equal_runtime(report, model.path, quantized, "then_branch", feeds, 5)
    assert any(layer["op"] == "LSTM" and layer["output_share"] > 0 for layer in report["layers"])
    assert any('else_branch of If "If_0" never ran' in note for note in report["notes"])


def decoder_feed(rng, model, cached):
    sizes = {"batch_size": 1, "decoder_sequence_length": 1, "past_decoder_sequence_length": 3 * cached}
    feed = {"use_cache_branch": np.array([cached])}
    for value in model.get_inputs():
        shape = [sizes.get(size, 7) if isinstance(size, str) else size for size in value.shape]
        whole = rng.integers(1, 2 if "mask" in value.name else 1000, shape)
        feed.setdefault(value.name, whole if "int64" in value.type else rng.normal(0, 0.2, shape).astype(np.float32))
    return feed


@pytest.mark.full
@pytest.mark.parametrize("tool", ["qtool", "onnxruntime"])
def test_both_branches_of_a_merged_decoder(qtool, tmp_path, rng, tool):
    model, quantized = folders.optimum("google-t5/t5-small") / "decoder_model_merged.onnx", tmp_path / "int8.onnx"
    if tool == "qtool":
        qtool("quantize", model, "--recipe", "int8-weights", "-o", quantized)
    else:
        options = {"weight_type": quantization.QuantType.QUInt8, "extra_options": {"EnableSubgraph": True}}
        quantization.quantize_dynamic(model, quantized, **options)
    session = ort.session(model, optimize=False)
    # Once an input rounds the other way, two engines' errors are independent, and two tokens' SQNR differs by 2 dB.
    feeds = [decoder_feed(rng, session, cached) for cached in (False, True) * 16]
    data = arrays.save_feeds(tmp_path / "data", feeds)
    report = qtool.json("compare", model, quantized, "--data", data, "--no-advice")
    assert report["unmatched"] == {"reference": [], "candidate": []}
    for branch, taking in (("else_branch", feeds[::2]), ("then_branch", feeds[1::2])):
        layers = assert_products_equal_runtime(report, model, quantized, branch, taking, 40)
        assert sum(layer["output_share"] for layer in layers) > 0.02
