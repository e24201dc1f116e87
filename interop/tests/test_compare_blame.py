"""compare blames no layer for what the model itself does, and names what is written out by its function."""

import numpy as np
import pytest

from harness import graphs, zoo
from harness.arrays import save_feeds
from harness.paths import STATIC

HARD_SWISH = "p = Add(a, three)  c = Clip(p, zero, six)  m = Mul(a, c)  h = Div(m, six)"
LAYER_NORM = """mean = ReduceMean<axes=[-1]>(a)  d = Sub(a, mean)  sq = Pow(d, two)  var = ReduceMean<axes=[-1]>(sq)
    e = Add(var, tenth)  dev = Sqrt(e)  n = Div(d, dev)  g = Mul(n, gain)  h = Add(g, gain)"""
NUMBERS = {"zero": 0.0, "tenth": 0.1, "two": 2.0, "three": 3.0, "six": 6.0}


@pytest.mark.parametrize("as_nodes", [False, True])
@pytest.mark.parametrize(
    ("middle", "ops"),
    [
        ("h = Clip(a, tenth, two)", []),
        ("s = HardSwish(a)  h = Mul(s, two)", None),
        ("s = HardSwish(a)  h = Mul(s, channels)", None),
        ("s = HardSwish(a)  t = Mul(s, channels)  h = Add(t, channels)", None),
        ("r = Sigmoid(a)  s = HardSwish(r)  h = Mul(s, channels)", None),
        ("s = HardSwish(a)  h = Mul(s, a)", None),
        (HARD_SWISH, ["HardSwish"]),
        (LAYER_NORM, ["LayerNormalization"]),
    ],
)
def test_a_sound_model_has_no_poor_layer(qtool, tmp_path, rng, middle, ops, as_nodes):
    constants = {"u": 5 * graphs.weights(rng, 16, 16, 3, 3), "v": graphs.weights(rng, 16, 16, 1, 1)}
    constants["gain"] = np.linspace(0.5, 1, 6)
    constants["channels"] = np.linspace(0.5, 3, 16).reshape(16, 1, 1)
    nodes = "".join(f"{name} = Constant<value_float={value}>() " for name, value in NUMBERS.items() if as_nodes)
    text = f"g (float[1,16,8,8] x) => (float[1,16,6,6] y) {{ {nodes} a = Conv(x, u)  {middle}  y = Conv(h, v) }}"
    source = graphs.save(
        graphs.parse(text, opset=14, **constants, **({} if as_nodes else NUMBERS)), tmp_path / "f.onnx"
    )
    data = ("--data", save_feeds(tmp_path / "data", graphs.uniform_feeds(rng, 16, x=(1, 16, 8, 8))))
    mode = "storage" if middle == HARD_SWISH else "static"  # a static HardSwish joins the Conv before it
    (tmp_path / "r.yaml").write_text(f"extends: int8\ndefault: {{mode: {mode}}}\n")
    qtool("quantize", source, *data, "--recipe", tmp_path / "r.yaml", "-o", tmp_path / "q.onnx")
    layers = qtool.json("compare", source, tmp_path / "q.onnx", *data)["layers"]
    assert not [(layer["name"], layer["local_sqnr_db"]) for layer in layers if layer["local_sqnr_db"] < 25]
    assert ops is None or [layer["op"] for layer in layers] == ["Conv", *ops, "Conv"]


@pytest.mark.full
def test_both_forms_of_mobilenetv2_get_the_same_blame(qtool, tmp_path):
    model, figures = zoo.MODELS["mobilenetv2"], {}
    data = ("--data", model.data.folder("calib", 4))
    for form in ("qdq", "qoperator"):
        output = tmp_path / f"{form}.onnx"
        qtool("quantize", model.path, *data, *STATIC, "--format", form, "-o", output)
        layers = qtool.json("compare", model.path, output, *data)["layers"]
        figures[form] = {layer["name"]: layer["local_sqnr_db"] for layer in layers if layer["op"] == "Conv"}
    assert len(figures["qdq"]) == 52
    assert min(figures["qdq"].values()) > 15
    assert figures["qoperator"] == pytest.approx(figures["qdq"], abs=0.5)
