"""qtool compare on real models, quantized by qtool and by ONNX Runtime, and judged by ONNX Runtime and NumPy."""

import functools
import itertools
from importlib.metadata import version

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

from harness import arrays, graphs, ort, peers, zoo
from harness.paths import STATIC, cached

CALIBRATION_SAMPLES = 8
TOOLS = ["qtool", "qdq"]


def peer_model(name, form):
    """Return a model as ONNX Runtime quantizes it, in the form qdq, qoperator or dynamic."""
    model = zoo.MODELS[name]

    def make(path):
        clean = cached(f"peers/clean/{name}.onnx", lambda out: peers.pre_process(model.path, out))
        data = model.data.folder("calib", CALIBRATION_SAMPLES)
        if form == "qdq":
            peers.quantize_clean(clean, data, path)
        elif form == "dynamic":
            quantization.quantize_dynamic(clean, path, weight_type=quantization.QuantType.QUInt8)
        else:
            unsigned = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QUInt8}
            operators = quantization.QuantFormat.QOperator
            quantization.quantize_static(clean, path, peers._Reader(data), quant_format=operators, **unsigned)

    return cached(f"peers/onnxruntime-{version('onnxruntime')}/{name}-{form}-{CALIBRATION_SAMPLES}.onnx", make)


@pytest.fixture(scope="module")
def quantized(qtool, tmp_path_factory):
    @functools.cache
    def make(name, tool):
        if tool != "qtool":
            return peer_model(name, tool)
        model, path = zoo.MODELS[name], tmp_path_factory.mktemp(name) / "int8.onnx"
        qtool("quantize", model.path, "--data", model.data.folder("calib", CALIBRATION_SAMPLES), *STATIC, "-o", path)
        return path

    return make


class Graph:
    """A quantized model in QDQ form, open to damage."""

    def __init__(self, path):
        self.model = onnx.load(path)
        graph = self.model.graph
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.producers = {name: node for node in graph.node for name in node.output}
        self.readers = {}
        for index, node in enumerate(graph.node):
            node.name = node.name or f"node{index}"
            for name in node.input:
                self.readers.setdefault(name, []).append(node)
        products = [node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
        self.weighted = [node for node in products if self.weight(node) is not None]

    def weight(self, node):
        source = self.producers.get(node.input[1])
        return self.constants.get(source.input[0]) if source and source.op_type == "DequantizeLinear" else None

    def own_quantizer(self, node):
        """Return the QuantizeLinear after a node, or else one before it that serves no other node, or None."""
        readers = self.readers.get(node.output[0], [])
        if [reader.op_type for reader in readers] == ["QuantizeLinear"]:
            return readers[0]
        dequantizer = self.producers[node.input[0]]
        quantizer = self.producers[dequantizer.input[0]]
        source = self.producers.get(quantizer.input[0])
        on_integers = source and any(
            self.producers[name].op_type == "DequantizeLinear" for name in source.input if name in self.producers
        )
        alone = len(self.readers[node.input[0]]) == len(self.readers[dequantizer.input[0]]) == 1
        return quantizer if alone and not on_integers else None

    def change(self, tensor, how):
        tensor.CopyFrom(numpy_helper.from_array(how(numpy_helper.to_array(tensor)), tensor.name))

    def damage(self, rng, cause):
        """Shuffle the weights of one layer, or shrink its range sixteenfold, and return its node's name."""
        choices = [node for node in self.weighted if cause == "weights" or self.own_quantizer(node)]
        node = choices[rng.integers(len(choices))]
        if cause == "weights":
            self.change(self.weight(node), lambda w: rng.permutation(w.ravel()).reshape(w.shape))
        else:
            self.change(self.constants[self.own_quantizer(node).input[1]], lambda scale: scale / np.float32(16))
        return node.name


def trials():
    for name in ("ultraface", "resnet18", "minilm"):
        for tool in TOOLS:
            for seed in range(20):
                cheap = seed < 2 if name == "ultraface" else seed == TOOLS.index(tool)
                yield pytest.param(name, tool, seed, marks=[] if cheap else [pytest.mark.full])


@pytest.mark.parametrize(("name", "tool", "seed"), list(trials()))
def test_a_damaged_layer_ranks_worst_with_its_cause(qtool, quantized, tmp_path, name, tool, seed):
    model, graph, cause = zoo.MODELS[name], Graph(quantized(name, tool)), ("weights", "clipping")[seed % 2]
    damaged = graph.damage(np.random.default_rng(seed), cause)
    path = graphs.save(graph.model, tmp_path / "damaged.onnx")
    data = model.data.folder("eval", 2)
    report = qtool.json("compare", model.path, path, "--data", data, "--views", "shadow", "--no-advice")
    path.unlink()
    worst = min(report["layers"], key=lambda layer: layer["local_sqnr_db"])
    assert (worst["candidate"], worst["cause"]) == (damaged, cause)
    assert sum(layer["output_share"] for layer in report["layers"]) == pytest.approx(1)


def with_outputs(model, names):
    model = onnx.load(model) if not isinstance(model, onnx.ModelProto) else model
    present = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name not in present)
    return model


def over_samples(want, got):
    return arrays.sqnr(np.concatenate([a.ravel() for a in want]), np.concatenate([a.ravel() for a in got]))


def test_figures_agree_with_numpy_on_onnx_runtimes_tensors(qtool, quantized):
    """Each figure is worked out here from the two graphs alone, taking only the layers' names from the report."""
    model, graph = zoo.MODELS["resnet18"], Graph(quantized("resnet18", "qdq"))
    feeds, data = model.data.feeds("eval", 8), model.data.folder("eval", 8)
    report = qtool.json("compare", model.path, quantized("resnet18", "qdq"), "--data", data, "--no-advice")
    layers = {layer["name"]: layer for layer in report["layers"]}
    floats = onnx.load(model.path)
    nodes = {node.name: node for node in floats.graph.node}
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in floats.graph.initializer}

    def result(node):
        return graph.readers[graph.own_quantizer(node).output[0]][0].output[0]

    inputs = [nodes[node.name].input[0] for node in graph.weighted]
    tensors = [layers[node.name]["tensor"] for node in graph.weighted]
    want = [feed | run for feed, run in zip(feeds, ort.run(with_outputs(floats, inputs + tensors), feeds), strict=True)]
    got = ort.run(with_outputs(graph.model, map(result, graph.weighted)), feeds, optimize=False)
    assert len(graph.weighted) == 21
    for node, source, tensor in zip(graph.weighted, inputs, tensors, strict=True):
        layer, reference = layers[node.name], [run[tensor] for run in want]
        assert layer["sqnr_db"] == pytest.approx(over_samples(reference, [run[result(node)] for run in got]), abs=0.5)

        # The first layer answers for the quantizer of the model's input too.
        start = source if source in feeds[0] else node.input[0]
        dequantized = node.input[1]
        alone = ort.run(
            cut(graph, start, [result(node), dequantized]), [{start: run[source]} for run in want], optimize=False
        )
        own = over_samples(reference, [run[result(node)] for run in alone])
        assert layer["local_sqnr_db"] == pytest.approx(own, abs=0.5)
        exact = weights[nodes[node.name].input[1]]
        assert layer["weight_sqnr_db"] == pytest.approx(arrays.sqnr(exact, alone[0][dequantized]), abs=0.5)


def cut(graph, start, ends):
    """Return the part of a graph between a float value and others."""
    nodes, constants = {}, {}

    def visit(name):
        if name in graph.constants:
            constants[name] = graph.constants[name]
        elif name != start:
            node = graph.producers[name]
            for source in node.input:
                visit(source)
            nodes[node.name] = node

    for end in ends:
        visit(end)
    inputs = [onnx.helper.make_tensor_value_info(start, onnx.TensorProto.FLOAT, None)]
    outputs = [onnx.ValueInfoProto(name=end) for end in ends]
    part = onnx.helper.make_graph(list(nodes.values()), "part", inputs, outputs, list(constants.values()))
    return onnx.helper.make_model(part, opset_imports=graph.model.opset_import, ir_version=graph.model.ir_version)


def forms():
    for name in ("ultraface", "resnet18", "minilm"):
        for tool in (*TOOLS, "qoperator", "dynamic"):
            yield pytest.param(name, tool, marks=[] if name == "ultraface" else [pytest.mark.full])


@pytest.mark.parametrize(("name", "tool"), list(forms()))
def test_loggers_give_the_same_figures_in_onnx_runtime(qtool, quantized, tmp_path, name, tool):
    model, logged = zoo.MODELS[name], [tmp_path / "reference.onnx", tmp_path / "candidate.onnx"]
    count = 16
    flags = ["--logged-reference", logged[0], "--logged-candidate", logged[1], "--no-advice"]
    report = qtool.json(
        "compare", model.path, quantized(name, tool), "--data", model.data.folder("eval", count), *flags
    )
    assert report["unmatched"] == {"reference": [], "candidate": []}
    feeds = model.data.feeds("eval", count)
    sqnrs = arrays.output_sqnrs(*(ort.run(path, feeds, optimize=False, exact=True) for path in logged))
    checked = [layer for layer in report["layers"] if layer["sqnr_db"] < 60]
    assert len(checked) > 20
    got = {layer["name"]: layer["sqnr_db"] for layer in checked}
    # This peer's MiniLM is ruined, at 2 dB, and its late layers magnify a tie that was rounded the other way.
    within = 1 if (name, tool) == ("minilm", "qoperator") else 0.5
    assert got == pytest.approx({layer["name"]: sqnrs[layer["tensor"] + ":logged"] for layer in checked}, abs=within)
    for output in report["outputs"]:
        assert output["sqnr_db"] == pytest.approx(sqnrs[output["name"]], abs=1)
    for layer in report["layers"]:
        if layer["op"] in ("Conv", "Gemm") or ("dense" in layer["name"] and layer["op"] == "MatMul"):
            assert layer["weight_sqnr_db"] > 5, layer["name"]


def test_saved_tensors_are_the_ones_measured(qtool, quantized, tmp_path):
    model, saved = zoo.MODELS["ultraface"], tmp_path / "tensors.npz"
    flags = ["--data", model.data.folder("eval", 3), "--layers", "Conv_1?", "--save-tensors", saved]
    report = qtool.json("compare", model.path, quantized("ultraface", "qtool"), *flags)
    tensors = arrays.load_feed(saved)
    assert len(tensors) == 2 * len(report["layers"]) > 0
    for layer in report["layers"]:
        want, got = tensors["reference:" + layer["tensor"]], tensors["candidate:" + layer["tensor"]]
        assert len(want) == 3
        assert layer["sqnr_db"] == pytest.approx(arrays.sqnr(want, got), abs=0.01)


BAD_RULES = {
    "one range": ["{name: /layer2/layer2.0/conv1/Conv, percentile: 95}"],
    "all ranges": ["{op: Conv, percentile: 97}"],
    "weights": ["{op: Conv, weights: {granularity: tensor}, rounding: nearest, bias_correction: false}"],
}


@pytest.mark.parametrize(
    "fault", [pytest.param(k, marks=[] if k == "weights" else [pytest.mark.full]) for k in BAD_RULES]
)
def test_advice_raises_the_sqnr_as_it_said(qtool, tmp_path, fault):
    model, path, recipe = zoo.MODELS["resnet18"], tmp_path / "int8.onnx", tmp_path / "recipe.yaml"
    feeds = model.data.feeds("eval", 32)
    want = ort.run(model.path, feeds)

    def quantize(rules, calibration=None, scored=slice(None)):
        # Equalising would mend most of what one scale for all weights does.
        recipe.write_text(
            "default: {mode: static}\nsteps: {equalize: false}\nrules:\n" + "".join(f"  - {rule}\n" for rule in rules)
        )
        data = calibration or model.data.folder("calib", 32)
        qtool("quantize", model.path, "--data", data, "--recipe", recipe, "-o", path)
        return arrays.worst_sqnr(want[scored], ort.run(path, feeds[scored]))

    before = quantize(BAD_RULES[fault])
    data = model.data.folder("eval", 32)
    advice = qtool.json("compare", model.path, path, "--data", data, "--recipe", recipe)["advice"]
    assert advice["sqnr_db"] == pytest.approx(before, abs=1)
    after = quantize(BAD_RULES[fault] + advice["rules"])
    print(f"{before:.1f} -> {after:.1f} dB", advice)
    assert after > before + 5
    # With minmax everywhere, a few clipped samples move the figure by 3 dB, so it holds only for the advice's own.
    if fault != "all ranges":
        assert after == pytest.approx(advice["predicted_sqnr_db"], abs=2)
    halves = arrays.save_feeds(tmp_path / "even", feeds[::2]), slice(1, None, 2)
    alike = quantize(BAD_RULES[fault] + advice["rules"], *halves)
    assert alike == pytest.approx(advice["predicted_sqnr_db"], abs=0.5)


@pytest.mark.full
@pytest.mark.parametrize(("name", "tool"), [("minilm", "qoperator"), ("minilm", "dynamic")])
def test_advice_on_another_tools_model_is_what_quantize_gives(qtool, quantized, tmp_path, name, tool):
    model, path, recipe = zoo.MODELS[name], tmp_path / "int8.onnx", tmp_path / "recipe.yaml"
    advice = qtool.json("compare", model.path, quantized(name, tool), "--data", model.data.folder("eval", 64))["advice"]
    recipe.write_text(f"extends: {advice['recipe']}\nrules: [{', '.join(advice['rules'])}]\n")
    flags = ["--data", model.data.folder("calib", 32), "--recipe", recipe, "--format", advice["form"]]
    qtool("quantize", model.path, *flags, "-o", path)
    feeds = model.data.feeds("eval", 64)
    after = arrays.output_sqnrs(ort.run(model.path, feeds), ort.run(path, feeds))[advice["output"]]
    print(f"{after:.1f} dB", advice)
    assert after > advice["sqnr_db"]
    assert after > advice["predicted_sqnr_db"] - 2


@pytest.mark.full
def test_a_reader_is_judged_by_the_lines_that_it_reads(qtool, tmp_path):
    model, path, recipe = zoo.MODELS["ocr_rec"], tmp_path / "int8.onnx", tmp_path / "static.yaml"
    recipe.write_text("default: {mode: static}\n")
    done = qtool("quantize", model.path, "--data", model.data.folder("calib"), "--recipe", recipe, "-o", path)
    assert "POOR" not in done.stderr

    flags = [model.path, path, "--data", model.data.folder("eval", 32), "--views", "none"]
    assert qtool("compare", *flags).stdout.startswith("Fair")
    output = qtool.json("compare", *flags)["outputs"][0]

    def lines(of):
        steps = (run[output["name"]][0].argmax(-1) for run in ort.run(of, model.data.feeds("eval", 32)))
        return [[c for c, _ in itertools.groupby(line) if c] for line in steps]

    alike = 100 * np.mean([a == b for a, b in zip(lines(model.path), lines(path), strict=True)])
    # The two engines may round a tie apart in a line or two.
    assert output["decisions"]["sequence_agreement"]["percent"] == pytest.approx(alike, abs=7)
