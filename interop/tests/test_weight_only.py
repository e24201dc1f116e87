"""Weights in blocks and rounding with data, as ONNX Runtime runs them."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from bench import measure
from harness import arrays, graphs, language, ort, runtimes, samples, zoo

VOCABULARY = 300


def recipe(tmp_path, extends="int4-weights", **keys):
    path = tmp_path / "recipe.yaml"
    path.write_text(f"format: 1\nextends: {extends}\n" + "".join(f"{key}: {value}\n" for key, value in keys.items()))
    return path


def quantize(qtool, tmp_path, model, *flags):
    source, output = graphs.save(model, tmp_path / "float.onnx"), tmp_path / "quantized.onnx"
    qtool("quantize", source, "-o", output, *flags)
    ort.check(output)
    return output


def tiny_language_model(rng, width=64, tied="copy", dtype=np.float32, vocabulary=VOCABULARY):
    """An embedding, a gated feed-forward block with a few loud channels, and a head."""
    table = rng.normal(size=(vocabulary, width))
    mixing = rng.normal(size=(8, width))
    gain = np.where(np.arange(width) % 16 == 0, 12.0, 1.0)
    constants = {
        "table": 0.3 * table + 0.3 * rng.normal(size=(vocabulary, 8)) @ mixing,
        "gain": gain,
        "gate": rng.normal(size=(width, 96)) / 24,
        "up": rng.normal(size=(width, 96)) / 24,
        "down": rng.normal(size=(96, width)) / 4,
        "small": np.array(-0.1),
    }
    if tied != "transpose":
        constants["head"] = constants["table"].T if tied == "copy" else table.T
    kind = "float" if dtype == np.float32 else "float16"
    return graphs.parse(
        f"""g (int64[batch, length] input_ids) => ({kind}[batch, length, {vocabulary}] logits) {{
            e = Gather(table, input_ids)
            n = Mul(e, gain)
            g = MatMul(n, gate)
            u = MatMul(n, up)
            s = Sigmoid(g)
            h = Mul(s, u)
            d = MatMul(h, down)
            r = Add(e, d)
            f = Mul(r, small)
            {"head = Transpose(table)" * (tied == "transpose")}
            logits = MatMul(f, head)
        }}""",
        **{name: value.astype(dtype) for name, value in constants.items()},
    )


def token_feeds(rng, count=8):
    return [{"input_ids": rng.integers(VOCABULARY, size=(1, 64))} for _ in range(count)]


def sqnr(model, quantized, feeds, **options):
    return arrays.worst_sqnr(ort.run(model, feeds), ort.run(quantized, feeds, **options))


def stored_tables(path):
    weights = [numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer]
    return [w for w in weights if VOCABULARY in w.shape and w.size >= VOCABULARY * 32]


@pytest.mark.parametrize("tied", ["copy", "transpose", "untied"])
@pytest.mark.parametrize("width", [64, 96, 72], ids=["even blocks", "odd blocks", "short block"])
@pytest.mark.parametrize(("bits", "symmetric"), [(4, "false"), (4, "true"), (8, "false")])
def test_every_weight_runs_packed_and_tied_ones_are_stored_once(qtool, tmp_path, rng, tied, width, bits, symmetric):
    model, feeds = tiny_language_model(rng, width, tied), token_feeds(rng, 2)
    chosen = recipe(tmp_path, f"int{bits}-weights", default=f"{{weights: {{symmetric: {symmetric}}}}}")
    output = quantize(qtool, tmp_path, model, "--recipe", chosen)
    ops = ort.optimized_ops(output)
    assert (ops["MatMulNBits"], ops["GatherBlockQuantized"], ops["MatMul"]) == (4, 1, 0)
    assert len(stored_tables(output)) == (2 if tied == "untied" else 1)
    for optimize in (True, False):
        assert sqnr(model, output, feeds, optimize=optimize) > {4: 12, 8: 30}[bits]


@pytest.mark.parametrize(
    ("backend", "weights"),
    [
        ("onnxruntime", "{type: int4}"),
        ("openvino", "{bits: 4}"),
        ("openvino", "{bits: 4, symmetric: true}"),
        ("openvino", "{bits: 8}"),
        ("tensorrt", "{bits: 4}"),
    ],
)
def test_standard_form_is_blocked_dequantize_linear(qtool, tmp_path, rng, backend, weights):
    # TensorRT takes only whole blocks, so the product of 96 inputs stays float.
    model = tiny_language_model(rng, 64 if backend == "tensorrt" else 72)
    chosen = recipe(tmp_path, default=f"{{weights: {weights}}}")
    output = quantize(qtool, tmp_path, model, "--backend", backend, "--recipe", chosen)
    written = onnx.load(output)
    assert [(opset.domain, opset.version) for opset in written.opset_import] == [("", 21)]
    assert sum(node.op_type == "DequantizeLinear" for node in written.graph.node) >= 4 - (backend == "tensorrt")
    for optimize in (True, False):
        assert sqnr(model, output, token_feeds(rng, 2), optimize=optimize) > 11


def test_float16_stays_float16(qtool, tmp_path, rng):
    model, feeds = tiny_language_model(rng, dtype=np.float16), token_feeds(rng)
    data = arrays.save_feeds(tmp_path / "calib", feeds)
    for flags in ([], ["--data", data]):
        output = quantize(qtool, tmp_path, model, "--recipe", "int4-weights", *flags)
        graph = onnx.load(output).graph
        # MatMulNBits gives NaN unless its scales are float32.
        scales = {node.input[2] for node in graph.node if node.op_type == "MatMulNBits"}
        assert {t.name for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT} == scales
        assert sum(node.op_type == "MatMulNBits" for node in graph.node) == 4
        assert sqnr(model, output, feeds) > 12


@pytest.mark.parametrize(
    ("attributes", "x", "w"), [("", (5, 80), (80, 24)), ("<transA=1, transB=1>", (80, 5), (24, 80))]
)
def test_gemm_keeps_its_bias(qtool, tmp_path, rng, attributes, x, w):
    text = f"g (float{list(x)} x) => (float[5, 24] y) {{ y = Gemm{attributes}(x, w, b) }}"
    model = graphs.parse(text, w=rng.normal(size=w), b=10 * rng.normal(size=24))
    output = quantize(qtool, tmp_path, model, "--recipe", "int8-weights")
    assert ort.optimized_ops(output)["MatMulNBits"] == 1
    assert sqnr(model, output, graphs.uniform_feeds(rng, x=x)) > 40


@pytest.mark.parametrize(("bits", "symmetric"), [(4, "false"), (4, "true"), (8, "false"), (8, "true")])
def test_branches_share_one_weight(qtool, tmp_path, rng, bits, symmetric):
    model = graphs.parse(
        """g (float[40, 64] x, bool c) => (float[40, 32] y) {
            y = If(c) <then_branch = t () => (float[40, 32] a) { a = MatMul(x, w) },
                       else_branch = e () => (float[40, 32] b) { n = Neg(x) b = MatMul(n, w) }>
        }""",
        w=rng.normal(size=(64, 32)),
    )
    feeds = [feed | {"c": np.array(i % 2 == 0)} for i, feed in enumerate(graphs.uniform_feeds(rng, x=(40, 64)))]
    data = arrays.save_feeds(tmp_path / "calib", feeds)
    chosen = recipe(tmp_path, f"int{bits}-weights", default=f"{{weights: {{symmetric: {symmetric}}}}}")
    output = quantize(qtool, tmp_path, model, "--recipe", chosen, "--data", data)
    assert ort.optimized_ops(output)["MatMulNBits"] == 2
    assert sum(len(t.dims) == 3 for graph in ort.graphs(onnx.load(output).graph) for t in graph.initializer) == 1
    assert sqnr(model, output, feeds) > {4: 19, 8: 40}[bits]


def test_each_step_gains(qtool, tmp_path, rng):
    model, calib, feeds = tiny_language_model(rng, tied="untied"), token_feeds(rng), token_feeds(rng)
    data, scores = arrays.save_feeds(tmp_path / "calib", calib), []
    for keys, flags in [
        ({"default": "{rounding: nearest}"}, []),
        ({}, []),
        ({"steps": "{awq: false}"}, ["--data", data]),
        ({}, ["--data", data]),
        ({}, ["--data", data, "--bits-per-weight", 6.5]),
    ]:
        output = quantize(qtool, tmp_path, model, "--recipe", recipe(tmp_path, **keys), "--exclude", "e", *flags)
        scores.append(sqnr(model, output, feeds))
    assert np.diff(scores).min() > 0.2


@pytest.mark.parametrize("width", [64, 96, 72], ids=["even blocks", "odd blocks", "short block"])
@pytest.mark.parametrize("symmetric", ["false", "true"])
def test_half_scales_are_folded_and_right_without_folding(qtool, tmp_path, rng, width, symmetric):
    model, feeds, sizes = tiny_language_model(rng, width), token_feeds(rng, 2), []
    for scales in ("float32", "float16"):
        chosen = recipe(tmp_path, default=f"{{weights: {{scales: {scales}, symmetric: {symmetric}}}}}")
        output = quantize(qtool, tmp_path, model, "--recipe", chosen)
        sizes.append(sum(numpy_helper.to_array(t).nbytes for t in onnx.load(output).graph.initializer))
    assert sizes[1] < 0.93 * sizes[0]
    ops = ort.optimized_ops(output)
    assert (ops["MatMulNBits"], ops["Cast"], ops["Reshape"]) == (4, 0, 0)
    for optimize in (True, False):
        assert sqnr(model, output, feeds, optimize=optimize) > 12
    assert arrays.worst_sqnr(ort.run(model, feeds), runtimes.BY_BACKEND["onnxruntime-1.32"](output, feeds).outputs) > 12


@pytest.mark.parametrize("tied", ["copy", "transpose", "untied"])
def test_a_budget_gives_frequent_tokens_more_bits(qtool, tmp_path, rng, tied):
    tokens = 4096
    model = tiny_language_model(rng, tied=tied, vocabulary=tokens)
    for weight in (t for t in model.graph.initializer if t.name in ("table", "head")):
        # The first tokens lie furthest out, so that they are the likeliest.
        values, gains = numpy_helper.to_array(weight), np.where(np.arange(tokens) < 256, 3, 1).astype(np.float32)
        weight.CopyFrom(
            numpy_helper.from_array(values * (gains if weight.name == "head" else gains[:, None]), weight.name)
        )
    calib, feeds = token_feeds(rng), token_feeds(rng)
    data, divergences = arrays.save_feeds(tmp_path / "calib", calib), []
    for flags in ([], ["--bits-per-weight", 5.12]):
        output = quantize(qtool, tmp_path, model, "--recipe", "int4-weights", "--data", data, *flags)
        want, got = (language.logits(path, feeds) for path in (tmp_path / "float.onnx", output))
        divergences.append(language.fidelity(want, got, feeds).divergence)
    assert divergences[1] < divergences[0] / 3
    graph = onnx.load(output).graph
    products = [{a.name: a.i for a in node.attribute} for node in graph.node if node.op_type == "MatMulNBits"]
    assert {p["N"]: p["bits"] for p in products if p["N"] in (256, 3072)} == {256: 8, 3072: 4}
    weights = 3 * 64 * 96 + 64 * tokens * (2 if tied == "untied" else 1)
    assert 8 * sum(numpy_helper.to_array(t).nbytes for t in graph.initializer) / weights < 5.15
    report = qtool.json("compare", tmp_path / "float.onnx", output, "--data", arrays.save_feeds(tmp_path / "d", feeds))
    assert report["language"]["kl_divergence"] == pytest.approx(divergences[1], rel=0.1)

    qtool("tune", tmp_path / "float.onnx", "--recipe", "int4-weights", "--data", data, "-o", tmp_path / "tuned.onnx")
    assert (tmp_path / "tuned.onnx").read_bytes() == output.read_bytes()


def test_the_prepared_model_is_float_and_converts_to_the_same_bytes(qtool, tmp_path, rng):
    model, feeds = tiny_language_model(rng), token_feeds(rng)
    flags = ["--recipe", "int4-weights", "--data", arrays.save_feeds(tmp_path / "calib", feeds)]
    output = quantize(qtool, tmp_path, model, *flags, "--jobs", 1)
    qtool("prepare", tmp_path / "float.onnx", *flags, "--jobs", 3, "-o", tmp_path / "prepared.onnx")
    ort.check(tmp_path / "prepared.onnx")
    assert sqnr(model, tmp_path / "prepared.onnx", feeds) > 100
    qtool("convert", tmp_path / "prepared.onnx", "-o", tmp_path / "converted.onnx")
    assert (tmp_path / "converted.onnx").read_bytes() == output.read_bytes()


@pytest.mark.parametrize("width", [64, 96, 72], ids=["even blocks", "odd blocks", "short block"])
def test_compare_measures_what_the_runtime_does(qtool, tmp_path, rng, width):
    feeds = token_feeds(rng)
    output = quantize(qtool, tmp_path, tiny_language_model(rng, width), "--recipe", "int4-weights")
    report = qtool.json("compare", tmp_path / "float.onnx", output, "--data", arrays.save_feeds(tmp_path / "d", feeds))
    want, got = (language.logits(path, feeds) for path in (tmp_path / "float.onnx", output))
    judged, found = language.fidelity(want, got, feeds), report["language"]
    assert found["kl_divergence"] == pytest.approx(judged.divergence, rel=0.05)
    assert found["candidate_perplexity"] == pytest.approx(judged.perplexity, rel=0.02)
    assert found["reference_perplexity"] == pytest.approx(language.fidelity(want, want, feeds).perplexity, rel=1e-4)
    assert found["agreement"]["percent"] == pytest.approx(judged.agreement, abs=2)
    weights = {layer["name"]: layer["weight_sqnr_db"] for layer in report["layers"] if layer["weight_sqnr_db"]}
    assert sorted(weights) == ["d", "e", "g", "logits", "u"]
    assert min(weights.values()) > 20


def test_quantize_checks_a_language_model_by_its_predictions(qtool, tmp_path, rng):
    model, data = tiny_language_model(rng), arrays.save_feeds(tmp_path / "calib", token_feeds(rng))
    for gain, poor in [(1, False), (1000, True)]:
        small = next(t for t in model.graph.initializer if t.name == "small")
        small.CopyFrom(numpy_helper.from_array(np.float32(-0.1 * gain), "small"))
        source = graphs.save(model, tmp_path / "float.onnx")
        done = qtool("quantize", source, "--recipe", "int4-weights", "--data", data, "-o", tmp_path / "small.onnx")
        assert "KL divergence" in done.stdout
        assert ("POOR RESULT" in done.stderr) == poor


@pytest.mark.parametrize(("channels", "group"), [(16, 1), (5, 1), (16, 2)])
def test_gptq_helps_a_convolution_and_never_saturates(qtool, tmp_path, rng, channels, group):
    text = f"g (float[1, {channels}, 12, 12] x) => (float[1, 8, 10, 10] y) {{ y = Conv<group={group}>(x, w, b) }}"
    # One large weight makes each filter's steps coarse, so that rounding them is the chief error.
    w = graphs.weights(rng, 8, channels // group, 3, 3)
    w[:, 0 :: channels // group, 0, 0] = 12
    model = graphs.parse(text, w=w, b=rng.normal(size=8))
    live = (np.arange(channels) % (channels // group) > 0)[:, None, None]
    feeds = [
        {"x": (live * (rng.uniform(-1, 1) + 0.1 * feed["x"])).astype(np.float32)}
        for feed in graphs.uniform_feeds(rng, 48, x=(1, channels, 12, 12))
    ]
    data, scores = arrays.save_feeds(tmp_path / "calib", feeds[:32]), []
    for rounding in ("nearest", "gptq"):
        chosen = recipe(tmp_path, "int8", default=f"{{rounding: {rounding}}}")
        output = quantize(qtool, tmp_path, model, "--recipe", chosen, "--data", data, "--observer", "minmax")
        scores.append(sqnr(model, output, feeds[32:]))
    assert scores[1] > scores[0] + 6
    assert scores[1] == pytest.approx(sqnr(model, output, feeds[32:], exact=True), abs=0.01)


@pytest.mark.parametrize(("layers", "mebibytes"), [(6, 300), pytest.param(48, 1024, marks=pytest.mark.full)])
def test_a_large_model_streams(qtool, tmp_path, layers, mebibytes):
    big, small = language.write_large_model(tmp_path / "big.onnx", layers), tmp_path / "small.onnx"
    cost = measure.process(qtool.path, "quantize", big, "--recipe", "int4-weights", "-o", small)
    big.with_name("big.onnx.data").unlink()
    assert cost.mebibytes < mebibytes
    assert ort.optimized_ops(small) == {"MatMulNBits": layers}


@pytest.mark.full
def test_smollm2_generates_with_its_cache(qtool, tmp_path):
    from tokenizers import Tokenizer

    output, tokenizer = tmp_path / "smollm2.onnx", zoo.tokenizer(zoo.SMOLLM2)
    text = ["--data", zoo.text_file("passages", "calib"), "--tokenizer", tokenizer, "--max-length", 256]
    qtool("quantize", zoo.MODELS["smollm2"].path, "--recipe", "int4-weights", *text, "--samples", 8, "-o", output)
    assert ort.optimized_ops(output)["MatMulNBits"] == 211
    prompt = next(samples.tokens(tokenizer, ["The capital of France is"], 32))
    tokens = language.generate(output, samples.decoder_feed(prompt, layers=30, heads=3, head_size=64), 12)
    assert "Paris" in Tokenizer.from_file(str(tokenizer)).decode(tokens)
    whole = samples.decoder_feed(np.concatenate([prompt, [tokens]], axis=1), layers=30, heads=3, head_size=64)
    without_cache = language.logits(output, [whole])[0][prompt.size - 1 : -1].argmax(-1)
    assert (without_cache == tokens).mean() > 0.8
