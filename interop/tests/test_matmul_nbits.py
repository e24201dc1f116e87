"""The engine rounds MatMulNBits's input just where ONNX Runtime does."""

import numpy as np
import pytest

from harness import graphs, ort
from harness.arrays import save_feeds, worst_sqnr

# The last block is short at every block size.
DEPTH, COLUMNS = 600, 24


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("level", "block", "zeros"),
    [(0, 32, "packed"), (4, 16, "none"), (4, 32, "packed"), (4, 128, "packed"), (4, 256, "none")],
)
def test_accuracy_level(qtool, tmp_path, rng, bits, level, block, zeros):
    blocks = -(-DEPTH // block)
    constants = {
        "w": rng.integers(0, 256, (COLUMNS, blocks, block * bits // 8), np.uint8),
        "s": rng.uniform(0.5, 1, COLUMNS * blocks),
    }
    if zeros == "packed":
        constants["z"] = rng.integers(0, 256, COLUMNS * -(-blocks * bits // 8), np.uint8)
    settings = f"K={DEPTH}, N={COLUMNS}, bits={bits}, block_size={block}, accuracy_level={level}"
    node = f"y = com.microsoft.MatMulNBits<{settings}>(x, {', '.join(constants)})"
    model = graphs.parse(f"g (float[n, {DEPTH}] x) => (float[n, {COLUMNS}] y) {{ {node} }}", **constants)
    model.opset_import.add(domain="com.microsoft", version=1)
    feeds = [{"x": rng.standard_t(3, (rows, DEPTH)).astype(np.float32)} for rows in (1, 5)]
    feeds[1]["x"][2] = 0

    got = qtool.outputs(graphs.save(model, tmp_path / "m.onnx"), save_feeds(tmp_path / "data", feeds))
    # Rounding where ONNX Runtime does not, or the reverse, gives about 40 dB.
    assert worst_sqnr(ort.run(model, feeds), got) >= 70
