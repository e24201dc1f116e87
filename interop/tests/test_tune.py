"""qtool sweep and qtool tune, with their results scored by ONNX Runtime."""

import pytest

from harness import arrays, ort, zoo
from harness.paths import STATIC


@pytest.fixture(scope="module")
def ultraface():
    return zoo.MODELS["ultraface"]


def test_tune_meets_its_target_and_its_recipe_gives_the_same_bytes(qtool, ultraface, tmp_path):
    job = [ultraface.path, "--data", ultraface.data.folder("calib", 8)]
    holdout, tuned, again = ultraface.data.folder("eval", 4), tmp_path / "tuned.onnx", tmp_path / "again.onnx"
    result = qtool.json("tune", *job, *STATIC, "--holdout", holdout, "--min-sqnr", 50, "-o", tuned)
    assert result["steps"][0]["sqnr_db"] < 50
    assert result["misses"] == []
    ort.check(tuned)
    feeds = ultraface.data.feeds("eval", 4)
    assert arrays.worst_sqnr(ort.run(ultraface.path, feeds), ort.run(tuned, feeds)) > 50 - 1
    # What is lifted is really float in the runtime, and the rest is not.
    lifted = sum(layer["op"] == "Conv" for layer in result["lifted"])
    assert 0 < ort.optimized_ops(tuned)["QLinearConv"] == 52 - lifted
    qtool("quantize", *job, "--recipe", tmp_path / "tuned.recipe.yaml", "-o", again)
    assert again.read_bytes() == tuned.read_bytes()


def test_a_sweep_finds_the_better_settings(qtool, ultraface, tmp_path):
    coarse, mixed, path = tmp_path / "coarse.yaml", tmp_path / "mixed.yaml", tmp_path / "int8.onnx"
    coarse.write_text("format: 1\ndefault: {percentile: 90}\n")
    job = [ultraface.path, "--data", ultraface.data.folder("calib", 8)]
    table = qtool.json("sweep", *job, "--recipe", coarse, "--try", "int8", "-o", mixed)
    assert [recipe["name"] for recipe in table["recipes"]] == ["coarse", "int8"]
    assert sum(layer["op"] == "Conv" for layer in table["layers"]) == 52
    feeds = ultraface.data.feeds("eval", 8)
    want = ort.run(ultraface.path, feeds)

    def score(recipe):
        qtool("quantize", *job, "--recipe", recipe, "-o", path)
        return arrays.worst_sqnr(want, ort.run(path, feeds))

    assert score(mixed) > max(score(coarse) + 5, score("int8") - 2)
