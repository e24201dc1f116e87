"""Samples, files and options that have made other quantizers crash or choose a wrong range."""

import re

import numpy as np
import onnx
import pytest

from harness import graphs
from harness.arrays import save_feeds
from harness.graphs import parse, uniform_feeds, weights
from harness.paths import STATIC
from harness.quantized import Quantized

OBSERVERS = ("minmax", "percentile", "entropy", "mse")
WIDTH = 64


@pytest.fixture
def linear(rng):
    text = "g (float[n, m, 64] x) => (float[n, m, 64] y) { projection = MatMul(x, w) y = Neg(projection) }"
    return parse(text, w=weights(rng, WIDTH, WIDTH))


@pytest.fixture
def input_range(trial, linear):
    """input_range(observer, batches) is the range that the model's input is given."""

    def measure(observer, batches):
        done = trial(linear, [{"x": np.float32(batch)} for batch in batches], *STATIC, "--observer", observer)
        assert all(np.isfinite(got).all() for _, got in done.results("y", done.feeds[-1:]))
        return done.graph.layers()[0].input.bounds

    return measure


@pytest.mark.parametrize("observer", OBSERVERS)
def test_shapes_of_samples_do_not_matter(input_range, rng, observer):
    batches = [rng.normal(size=(batch, length, WIDTH)) for batch, length in [(1, 3), (4, 17), (2, 1), (3, 9)]]
    whole = np.concatenate([batch.reshape(1, -1, WIDTH) for batch in batches], axis=1)
    assert input_range(observer, batches) == input_range(observer, [whole])


@pytest.mark.parametrize("observer", OBSERVERS)
def test_order_of_samples_does_not_matter(input_range, rng, observer):
    batches = [size * rng.uniform(-1, 1, (1, 32, WIDTH)) for size in (0, 0, 1e-12, 100, 100, 100)]
    forward = input_range(observer, batches)
    assert forward == input_range(observer, batches[::-1])
    assert forward == pytest.approx((-100, 100), rel=0.1)


def test_percentile_keeps_the_negative_side(input_range, rng):
    values = rng.uniform(-3, 5, (8, 1, 256, WIDTH))
    values.flat[7] = 1000
    assert input_range("percentile", values) == pytest.approx((-3, 5), abs=0.15)


def test_entropy_cuts_an_outlier(input_range, rng):
    values = rng.normal(size=(8, 1, 256, WIDTH))
    values.flat[7] = 100
    low, high = input_range("entropy", values)
    assert -20 < low < -2
    assert 2 < high < 20


def test_counts_pass_2_to_the_24(qtool, linear, tmp_path):
    # The outliers are 0.002% of all values, but 0.018% of what a float32 counter can reach.
    x = np.ones((1, 2**20 // WIDTH, WIDTH), np.float32)
    x.flat[:24] = 100
    data = save_feeds(tmp_path / "data", [{"x": x}])
    for copy in range(1, 128):
        (data / f"{copy:04}.npz").hardlink_to(data / "0000.npz")
    model, output = graphs.save(linear, tmp_path / "float.onnx"), tmp_path / "int8.onnx"
    qtool("quantize", model, "--data", data, *STATIC, "--observer", "percentile", "-o", output)
    assert Quantized(output).layers()[0].input.bounds == pytest.approx((0, 1), abs=0.05)


def test_values_that_are_not_finite_are_counted_and_left_out(trial, rng):
    model = parse(
        "g (float[1, 16, 64] x) => (float[1, 12, 64] y) { t = MatMul(x, w) y = Slice(t, start, end, axis) }",
        w=weights(rng, WIDTH, WIDTH),
        **{"start": [0], "end": [12], "axis": [1]},
    )
    feeds = uniform_feeds(rng, 7, x=(1, 16, WIDTH))
    for feed in feeds:
        feed["x"][0, 13:] = [[np.nan], [np.inf], [-np.inf]]
    done = trial(model, feeds)
    done.assert_good("y", layers=1)
    assert done.graph.layers()[0].input.bounds == pytest.approx((-1, 1), abs=0.05)
    assert re.search(r"\b1,?344\b", done.printed), done.printed  # 7 samples x 3 rows x 64


@pytest.mark.parametrize("size", [54800, 5e-6])
def test_float16_extremes(trial, rng, size):
    # Both ends of float16: the width of the range overflows it, or a 255th of the range is below its least step.
    w = np.float16(np.eye(WIDTH) * (0.5 if size > 1 else 1000))
    model = parse("g (float16[1, 16, 64] x) => (float16[1, 16, 64] y) { y = MatMul(x, w) }", w=w)
    feeds = [{"x": np.float16(size * feed["x"])} for feed in uniform_feeds(rng, x=(1, 16, WIDTH))]
    trial(model, feeds).assert_good("y", layers=1)


def test_converting_twice_with_external_data(qtool, linear, rng, tmp_path):
    source, result = tmp_path / "source", tmp_path / "result"
    source.mkdir()
    result.mkdir()
    onnx.save(linear, source / "float.onnx", save_as_external_data=True, location="float.data")
    data = save_feeds(tmp_path / "data", uniform_feeds(rng, x=(1, 4, WIDTH)))

    def contents(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    def convert():
        qtool("quantize", source / "float.onnx", "--data", data, "--external-data", "-o", result / "int8.onnx")
        return contents(result)

    inputs, first = contents(source), convert()
    assert len(first) == 2
    assert convert() == first
    assert contents(source) == inputs
    assert len(Quantized(result / "int8.onnx").layers()) == 1


@pytest.mark.parametrize(
    ("recipe", "flags", "wrong", "right"),
    [
        ("", ["--exclude", "projecton"], "projecton", "projection"),
        ("rules: [{name: projecton, float: true}]", [], "projecton", "projection"),
        ("default: {obsrver: mse}", [], "obsrver", "observer"),
    ],
)
def test_misspelling_is_an_error_with_the_nearest_name(qtool, linear, tmp_path, recipe, flags, wrong, right):
    (tmp_path / "recipe.yaml").write_text(f"format: 1\nextends: int8\n{recipe}\n")
    model, output = graphs.save(linear, tmp_path / "float.onnx"), tmp_path / "prepared.onnx"
    done = qtool("prepare", model, "--recipe", tmp_path / "recipe.yaml", *flags, "-o", output, status=None)
    assert done.returncode in (1, 2)
    assert wrong in done.stderr
    assert right in done.stderr
    assert not output.exists()
