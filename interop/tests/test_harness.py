"""The judges themselves: a helper that cannot fail would make every other test empty."""

import numpy as np
import onnx
import pytest

from harness import graphs, ort
from harness.arrays import sqnr, worst_sqnr


def test_sqnr():
    assert sqnr([3, 4], [3, 4.05]) == pytest.approx(40)
    assert sqnr([0, 0], [0, 0]) == np.inf
    assert sqnr([0, 0], [0, 1]) == -np.inf
    with pytest.raises(ValueError, match="shape"):
        sqnr([1, 1], [1])


def test_one_nan_output_spoils_the_worst_sqnr():
    want = {"a": np.ones(2), "b": np.ones(2)}
    assert np.isnan(worst_sqnr([want], [want | {"b": np.array([1, np.nan])}]))


def test_checker_infers_shapes(tmp_path):
    model = graphs.parse("g (float[2] x) => (float[3] y) { y = Relu(x) }")
    with pytest.raises(onnx.shape_inference.InferenceError):
        ort.check(graphs.save(model, tmp_path / "bad.onnx"))


def test_exact_session_does_not_saturate():
    model = graphs.parse(
        """g (float[1, 64, 4, 4] x) => (float[1, 16, 4, 4] y) {
            xq = QuantizeLinear(x, one, zero)
            xd = DequantizeLinear(xq, one, zero)
            wd = DequantizeLinear(w, one, signed_zero)
            c = Conv(xd, wd)
            cq = QuantizeLinear(c, step, zero)
            y = DequantizeLinear(cq, step, zero)
        }""",
        w=np.full((16, 64, 1, 1), 127, np.int8),
        one=1.0,
        step=64.0 * 255,
        zero=np.uint8(0),
        signed_zero=np.int8(0),
    )
    feeds = [{"x": np.full((1, 64, 4, 4), 255, np.float32)}]
    total = 64 * 255 * 127
    assert ort.optimized_ops(model)["QLinearConv"] == 1
    assert (ort.run(model, feeds, exact=True)[0]["y"] == total).all()
    assert (ort.run(model, feeds)[0]["y"] != total).all() == ort.saturates()
