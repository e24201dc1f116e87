"""compare's ranking of layers, against taking each layer out of integers and running the model in ONNX Runtime."""

import copy

import onnx
import pytest

from harness import arrays, ort, zoo

SAMPLES = 32


def owners(model, layers):
    """Map each QuantizeLinear's output to the layer that computes its input, or for a model's input that reads it."""
    layer_of = {node: layer["name"] for layer in layers for node in layer["nodes"]}
    producers = {name: node for node in model.graph.node for name in node.output}
    found = {}
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear":
            source = producers.get(node.input[0])
            while source and source.name not in layer_of:
                source = producers.get(source.input[0])
            found[node.output[0]] = layer_of[source.name] if source else layers[0]["name"]
    return found


def lifted(quantized, prepared, layers, names):
    """Return the model with the named layers' Q/DQ pairs taken out and their float weights put back."""
    model, owner = copy.deepcopy(quantized), owners(quantized, layers)
    nodes = {node for layer in layers if layer["name"] in names for node in layer["nodes"]}
    floats = {node.name: node for node in prepared.graph.node}
    clamps = {node.output[0]: node for node in prepared.graph.node if node.op_type in ("Relu", "Clip")}
    constants = {tensor.name: tensor for tensor in prepared.graph.initializer}
    producers = {name: node for node in model.graph.node for name in node.output}

    def borrow(node, source):
        """Give a node the constant inputs of one in the prepared model."""
        del node.input[1:]
        for name in source.input[1:]:
            node.input.append(name and f"{node.output[0]}:{name}")
            if name:
                model.graph.initializer.append(constants[name])
                model.graph.initializer[-1].name = node.input[-1]

    for node in model.graph.node:
        if node.op_type == "DequantizeLinear" and owner.get(node.input[0]) in names:
            # A quantizer's range may have stood in for a clamp.
            value = producers[node.input[0]].input[0]
            clamp = clamps.get(value, onnx.NodeProto(op_type="Identity"))
            node.CopyFrom(onnx.helper.make_node(clamp.op_type, [value], node.output))
            borrow(node, clamp)
        elif node.name in nodes and node.op_type in ("Conv", "Gemm"):
            borrow(node, floats[node.name])
    return model


@pytest.mark.full
@pytest.mark.parametrize("name", ["mobilenetv3_small", "efficientnet_b0"])
def test_the_worst_layers_are_those_that_onnx_runtime_finds(qtool, tmp_path, name):
    model, recipe = zoo.MODELS[name], tmp_path / "static.yaml"
    recipe.write_text("default: {mode: static}\n")
    paths = {command: tmp_path / f"{command}.onnx" for command in ("quantize", "prepare")}
    for command, path in paths.items():
        qtool(command, model.path, "--data", model.data.folder("calib"), "--recipe", recipe, "-o", path)
    data = model.data.folder("eval")
    report = qtool.json("compare", model.path, paths["quantize"], "--data", data, "--samples", SAMPLES, "--no-advice")
    layers = report["layers"]
    ranked = [layer["name"] for layer in sorted(layers, key=lambda layer: -layer["output_share"])]
    assert sum(layer["output_share"] for layer in layers) == pytest.approx(1)
    assert ranked[0] == "/conv_stem/Conv"

    files = sorted(data.iterdir())
    feeds = [arrays.load_feed(files[i * len(files) // SAMPLES]) for i in range(SAMPLES)]
    want, (quantized, prepared) = ort.run(model.path, feeds), map(onnx.load, paths.values())

    def sqnr(names):
        got = ort.run(lifted(quantized, prepared, layers, set(names)), feeds, optimize=False)
        return arrays.worst_sqnr(want, got)

    # Near 0 dB the errors mask each other, so each layer is measured with all the others lifted.
    assert sqnr(ranked) > 45
    alone = {layer: sqnr(set(ranked) - {layer}) for layer in ranked[:10]}
    print(alone)
    # Several layers lie within a fraction of a decibel of the fifth, and their order is chance.
    fifth = sorted(alone.values())[4] + 0.5
    assert sum(alone[layer] <= fifth for layer in ranked[:5]) >= 4

    noisiest = [layer["name"] for layer in sorted(layers, key=lambda layer: layer["local_sqnr_db"])]
    before, by_share, by_own_error = sqnr([]), sqnr(ranked[:5]), sqnr(noisiest[:5])
    print(before, by_share, by_own_error)
    assert by_share > max(before + 3, by_own_error + 1)
