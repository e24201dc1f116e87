"""Each rule and trap that `qtool inspect` knows of ONNX Runtime, on a small model, with both releases as the judges."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from harness import graphs, ort, runtimes
from harness.arrays import sqnr

u8, s8, u16, f32 = np.uint8, np.int8, np.uint16, np.float32
RNG = np.random.default_rng(0)
CONSTANTS = {
    **{"s": f32(0.02), "t": f32(0.05), "six": f32(6), "zero": f32(0), "s6": f32(6 / 255), "s7": f32(7 / 255)},
    **{"u": u8(128), "low": u8(0), "i": s8(0), "wide": u16(32768), "coarse": f32(1 / 256), "fine": f32(1 / 1000)},
    "w": RNG.integers(-60, 60, (4, 4, 1, 1)).astype(s8),
    "m": RNG.integers(-60, 60, (4, 4)).astype(s8),
    "huge": np.full((4, 4), 127, s8),
    "wf": RNG.normal(0, 0.4, (4, 4, 1, 1)),
    "b": RNG.integers(-4000, 4000, 4).astype(np.int32),
    "bf": RNG.normal(size=4),
    "bs": f32(0.02 * 0.02),
    "cs": f32([0.002, 0.01, 0.02, 0.03]),
    "cz": np.zeros(4, s8),
    "uneven": s8([0, 1, 2, 3]),
    "ku": u8([1, 50, 100, 200]),
    "ki": s8([1, 50, 100, -9]),
    "kz": np.zeros(4, u8),
    "same": np.array([1, 4, 4, 4]),
    "first": np.array([0]),
    "border": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
    "step": f32(0.0002),
    "twice": f32([1, 1, 2, 2]),
}
X = RNG.normal(size=(1, 4, 4, 4)).astype(f32)
# `y = Pair(x, scale, zero)` stands for a QuantizeLinear and a DequantizeLinear. The node under test computes n.
IN, OUT = "a = Pair(x, s, u)", "y = Pair(n, t, u)"
ROWS = "f = Flatten<axis=3>(x) a = Pair(f, s, u)"
W, M = "v = DQ(w, s, i)", "v = DQ(m, s, i)"
CONV = f"{IN} {W} n = Conv(a, v)"


def build(body, opset=21, rows="1"):
    body = re.sub(r"(\w+) = Pair\((\w+), (.*?)\)", r"\1q = QuantizeLinear(\2, \3) \1 = DQ(\1q, \3)", body)
    used = {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", body)}
    text = f"g (float[{rows},4,4,4] x) => (float y) {{ {body.replace('DQ', 'DequantizeLinear')} }}"
    model = graphs.parse(text, opset=opset, ir_version=10, **used)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def blocked(size, tail="y = Neg(n)"):
    model = build(f"r = Tile(x, reps) v = DQ<axis=0, block_size={size}>(nibbles, blocks) n = MatMul(r, v) {tail}")
    model.graph.initializer.extend(
        [
            helper.make_tensor("reps", TensorProto.INT64, [4], [1, 1, 1, 256]),
            helper.make_tensor("nibbles", TensorProto.INT4, [1024, 4], RNG.integers(-8, 8, 4096)),
            helper.make_tensor("blocks", TensorProto.FLOAT, [1024 // size, 4], np.full(4096 // size, 0.01)),
        ]
    )
    return model


RULES = {
    "conv": (build(f"{CONV} {OUT}"), "integer"),
    "conv without output Q": (build(f"{CONV} y = Neg(n)"), "output is not quantized"),
    "second reader": (build(f"{CONV} p = Pair(n, t, u) y = Sub(p, n)"), "another reader"),
    "lone int8": (build(f"a = Pair(x, s, i) {W} n = Conv(a, v) y = Pair(n, t, i)"), "integer"),
    "shared int8": (build(f"a = Pair(x, s, i) {W} n = Conv(a, v) p = Pair(n, t, i) y = Sub(p, a)"), "several readers"),
    "16 bits": (build(f"a = Pair(x, s, wide) {W} n = Conv(a, v) y = Pair(n, t, wide)"), "uint16"),
    "relu from zero": (build(f"{CONV} r = Relu(n) y = Pair(r, t, low)"), "integer"),
    "relu, symmetric": (build(f"{CONV} r = Relu(n) y = Pair(r, t, u)"), "Relu"),
    "relu6": (build(f"{CONV} r = Clip(n, zero, six) y = Pair(r, s6, low)"), "integer"),
    "relu6, widened": (build(f"{CONV} r = Clip(n, zero, six) y = Pair(r, s7, low)"), "Clip"),
    "float bias of a conv": (build(f"{IN} {W} n = Conv(a, v, bf) {OUT}"), "integer"),
    "transposed conv": (build(f"{IN} {W} n = ConvTranspose(a, v) {OUT}"), "no integer form"),
    "across a reshape": (
        build(f"{IN} {W} r = Reshape(a, same) n = Conv(r, v) p = Transpose(n) y = Pair(p, t, u)"),
        "integer",
    ),
    "matmul without output Q": (build(f"{IN} {M} n = MatMul(a, v) y = Neg(n)"), "integer"),
    "fixed matmul, float bias": (build(f"{IN} {M} n = MatMul(a, v) y = Add(n, bf)"), "becomes a Gemm"),
    "flexible matmul, float bias": (build(f"{IN} {M} n = MatMul(a, v) y = Add(n, bf)", rows="N"), "integer"),
    "fixed matmul, int32 bias": (build(f"{IN} {M} c = DQ(b, bs) n = MatMul(a, v) y = Add(n, c)"), "integer"),
    "fixed matmul, int32 bias, opset 23": (
        build(f"{IN} {M} c = DQ(b, bs) n = MatMul(a, v) y = Add(n, c)", opset=23),
        "behind a Reshape",
    ),
    **{
        f"across {op}, opset {opset}": (
            build(f"{IN} {M} r = {op}(a{operands}) n = MatMul(r, v) y = Neg(n)", opset=opset),
            "integer" if opset <= last else "input 0 is not quantized",
        )
        for op, operands, last in [
            ("MaxPool<kernel_shape=[1,1]>", "", 21),
            ("Reshape", ", same", 22),
            ("Transpose<perm=[1,0,2,3]>", "", 24),
            ("Squeeze", "", 22),
            ("Unsqueeze", ", first", 22),
        ]
        for opset in (21, 22, 23)
    },
    "fixed matmul, float bias, Q": (build(f"{IN} {M} n = MatMul(a, v) p = Add(n, bf) y = Pair(p, t, u)"), "integer"),
    "gemm, float bias": (build(f"{ROWS} {M} n = Gemm(a, v, bf) y = Neg(n)"), "bias"),
    "gemm, beta": (build(f"{ROWS} {M} c = DQ(b, bs) n = Gemm<beta=2.0>(a, v, c) {OUT}"), "beta"),
    "add, uint8 constant": (build(f"{IN} k = DQ(ku, s, u) n = Add(a, k) {OUT}"), "integer"),
    "add, int8 constant": (build(f"{IN} k = DQ(ki, s, i) n = Add(a, k) {OUT}"), "mixes"),
    "where": (build(f"{IN} c = Less(x, zero) k = DQ(ku, s, u) n = Where(c, a, k) {OUT}"), "integer"),
    "max pool": (build(f"{IN} n = MaxPool<kernel_shape=[2,2]>(a) y = Pair(n, s, u)"), "integer"),
    "max pool, rescaled": (build(f"{IN} n = MaxPool<kernel_shape=[2,2]>(a) {OUT}"), "differ"),
    "max pool, opset 22": (build(f"{IN} n = MaxPool<kernel_shape=[2,2]>(a) y = Pair(n, s, u)", opset=22), "opset"),
    "reduce max": (build(f"{IN} n = ReduceMax(a) y = Pair(n, s, u)"), "integer"),
    "tanh": (build(f"{IN} n = Tanh(a) {OUT}"), "no integer form"),
    "blocks of 32": (blocked(32), "weight-only"),
    "blocks of 8": (blocked(8), "block size"),
    "blocks, float bias": (blocked(32, "y = Add(n, bf)"), "becomes a Gemm"),
}


OLD, NEW = "onnxruntime", "onnxruntime-1.32"
# What 1.32 makes of the models that 1.24 leaves in float.
FUSED_LATER = {
    **{rule: "integer" for rule in RULES if re.search(r"opset 2[23]", rule)},
    "blocks, float bias": "weight-only",
}


def inspected(qtool, tmp_path, model, backend=OLD):
    return qtool.json("inspect", graphs.save(model, tmp_path / "m.onnx"), "--backend", backend)["target"]


def runs_on_integers(model, tmp_path, backend):
    """Report whether the node under test has become an integer operator, or reads integers."""
    (op,) = (node.op_type for node in model.graph.node if node.name == "n")
    runtimes.BY_BACKEND[backend](graphs.save(model, tmp_path / "m.onnx"), [])
    nodes = onnx.load(tmp_path / "m.onnx.optimized").graph.node
    floats = {name for node in nodes if node.op_type != "QuantizeLinear" for name in node.output}
    forms = {op, f"Fused{op}", *(["Gemm", "FusedGemm"] if op == "MatMul" else [])}
    return not any(node.op_type in forms and node.input[-1 if op == "Where" else 0] in floats for node in nodes)


def verdict_of(target):
    (verdict,) = (node for node in target["nodes"] if node["name"] == "n")
    return verdict


@pytest.mark.parametrize("backend", [OLD, NEW])
@pytest.mark.parametrize("rule", RULES)
def test_rule(qtool, tmp_path, rule, backend):
    model, want = RULES[rule]
    want = FUSED_LATER.get(rule, want) if backend == NEW else want
    target = inspected(qtool, tmp_path, model, backend)
    verdict = verdict_of(target)
    assert runs_on_integers(model, tmp_path, backend) == (want in ("integer", "weight-only"))
    assert verdict["runs"] == want or (verdict["runs"] == "fallback" and want in verdict["reason"]), verdict
    assert target["traps"] == []


def conv(weight="DQ(w, s, i)", bias="bs"):
    return build(f"{IN} v = {weight} c = DQ(b, {bias}) n = Conv(a, v, c) {OUT}")


def by_channel(axis, zeros="cz"):
    return build(f"{IN} v = DQ<axis={axis}>(w, cs, {zeros}) n = Conv(a, v) {OUT}")


def gemm(alpha):
    return build(f"{ROWS} {M} c = DQ(b, bs) n = Gemm<alpha={alpha}>(a, v, c) y = Neg(n)")


def columns(axis):
    return build(f"{IN} v = DQ<axis={axis}>(m, cs, cz) n = MatMul(a, v) y = Neg(n)")


def between(node, output="s, u"):
    return build(f"{IN} {node} y = Pair(n, {output})")


# A model with the trap, and its nearest neighbour without.
TRAPS = [
    ("bias-scale", conv(bias="fine"), conv()),
    ("bias-scale", gemm(2.0), gemm(1.0)),
    ("weight-axis", by_channel(1), by_channel(0)),
    ("weight-axis", columns(0), columns(1)),
    ("zero-points", by_channel(0, "uneven"), by_channel(0)),
    ("softmax-scale", between("n = Softmax(a)", "fine, low"), between("n = Softmax(a)", "coarse, low")),
    ("block-size", blocked(512), blocked(256)),
    ("double-pair", between("n = Pair(a, t, u)", "s, u"), between("n = Pair(a, s, u)")),
    ("float-weight", between("n = Conv(a, wf)"), between("c = Sum(a) n = Conv(c, wf)")),
    (
        "narrowed-input",
        build(f"a = Pair(x, step, wide) {M} n = MatMul(a, v) y = Neg(n)"),
        build(f"a = Pair(x, step, wide) {M} c = Sum(v) n = MatMul(a, c) y = Neg(n)"),
    ),
    (
        "padded-max-pool",
        build(f"{IN} h = Tanh(a) p = Pad(h, border) n = MaxPool<kernel_shape=[2,2]>(p) y = Neg(n)", opset=17),
        build(
            f"{IN} h = Tanh(a) p = Pad(h, border) c = Sum(p) n = MaxPool<kernel_shape=[2,2]>(c) y = Neg(n)", opset=17
        ),
    ),
    ("axis-constant", between("k = DQ<axis=0>(ku, cs, kz) n = Add(a, k)"), between("k = DQ(ku, s, u) n = Add(a, k)")),
    (
        "failing-operator",
        between("n = AveragePool<kernel_shape=[1,1], dilations=[1,1]>(a)"),
        between("n = AveragePool<kernel_shape=[1,1]>(a)"),
    ),
    ("failing-operator", between('n = Resize<mode="cubic">(a, , twice)'), between("n = Resize(a, , twice)")),
]


def fidelity(model, tmp_path, backend=OLD):
    """Return the SQNR of ONNX Runtime's result against the model as written, or None if it fails."""
    want = ort.run(model, [{"x": X}], optimize=False)[0]["y"]
    try:
        got = runtimes.BY_BACKEND[backend](graphs.save(model, tmp_path / "run.onnx"), [{"x": X}]).outputs[0]["y"]
    except runtimes.Refused:
        return None
    return np.nan_to_num(sqnr(want, got), nan=-np.inf)


@pytest.mark.parametrize(("backend", "release"), [(OLD, "1.24"), (NEW, "1.32")])
@pytest.mark.parametrize(("kind", "trapped", "clean"), TRAPS, ids=[trap[0] for trap in TRAPS])
def test_trap(qtool, tmp_path, kind, trapped, clean, backend, release):
    traps = inspected(qtool, tmp_path, trapped)["traps"]
    assert {trap["kind"] for trap in traps} == {kind}
    trap = traps[0]
    assert inspected(qtool, tmp_path, clean, backend)["traps"] == []
    got, good = fidelity(trapped, tmp_path, backend), fidelity(clean, tmp_path, backend)
    assert good > 35
    spared = f"but not {release}" in trap["message"]
    if spared:
        assert got > 50
    elif trap["effect"] == "an error":
        assert got is None
    else:
        assert got < (25 if trap["effect"] == "wrong results" else min(good, 60))
    if backend == NEW:
        target = inspected(qtool, tmp_path, trapped, NEW)
        assert {trap["kind"] for trap in target["traps"]} == (set() if spared else {kind})
        if spared:
            assert (verdict_of(target)["runs"] in ("integer", "weight-only")) == runs_on_integers(
                trapped, tmp_path, NEW
            )


def test_saturation(qtool, tmp_path):
    model = build(f"{IN} v = DQ(huge, s, i) n = MatMul(a, v) y = Neg(n)")
    assert [trap["kind"] for trap in inspected(qtool, tmp_path, model)["traps"]] == ["saturation"]
    assert (fidelity(model, tmp_path) < 25) == ort.saturates()
    assert qtool.json("inspect", tmp_path / "m.onnx", "--backend", "onnxruntime-vnni")["target"]["traps"] == []
