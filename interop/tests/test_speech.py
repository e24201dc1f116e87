"""Models that listen and speak, quantized by default and scored in ONNX Runtime on samples that qtool has not seen."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
from scipy.signal import lfilter

from harness import graphs, ort
from harness.arrays import save_feeds, sqnr
from harness.paths import STATIC

RUNTIME = ("--runtime", Path(onnxruntime.__file__).parent)


def small_voice(rng, stretch=1.0):
    """Noise and an input, filtered into a waveform whose length the model chooses."""
    text = """g (float[1,16,n] x) => (float[1,1,m] y) {
        noise = RandomNormalLike(x)
        noisy = Add(x, noise)
        long = Resize(noisy, , stretch)
        wide = Conv<pads=[1,1]>(long, w1)
        hidden = LeakyRelu(wide)
        last = Conv<pads=[3,3]>(hidden, w2)
        y = Tanh(last)
    }"""
    w1, w2 = graphs.weights(rng, 32, 16, 3), 0.2 * graphs.weights(rng, 1, 32, 7)
    return graphs.parse(text, w1=w1, w2=w2, stretch=[1.0, 1.0, stretch])


def test_a_waveform_stays_float_and_both_models_draw_the_same_noise(qtool, trial, rng):
    done = trial(small_voice(rng), graphs.uniform_feeds(rng, x=(1, 16, 4000)), *STATIC)
    assert "spectral distance" in done.printed
    ran = ort.optimized_ops(done.path)
    assert (ran["QLinearConv"], ran["Conv"] + ran["FusedConv"]) == (1, 1)
    assert len(np.unique(ort.run(done.path, done.feeds[:1])[0]["y"])) > 3000
    pair = (done.source, done.path, "--data", done.path.with_name("data"))
    compared, verified = qtool.json("compare", *pair), qtool.json("verify", *pair, *RUNTIME)
    assert verified["engine"]["agrees"]
    for (output,) in (compared["outputs"], verified["outputs"]):
        assert output["sqnr_db"] > 25
        assert 0 < output["sound"]["spectral_distance_db"] < 0.1


@pytest.mark.parametrize("command", [("compare",), ("verify", *RUNTIME)], ids=["compare", "verify"])
def test_waveforms_of_other_lengths_are_compared(qtool, tmp_path, rng, command):
    first, second = (graphs.save(small_voice(np.random.default_rng(1), s), tmp_path / f"{s}.onnx") for s in (2.0, 2.1))
    data = save_feeds(tmp_path / "data", graphs.uniform_feeds(rng, 2, x=(1, 16, 4000)))
    sound = qtool.json(*command, first, second, "--data", data)["outputs"][0]["sound"]
    assert sound["length_change_percent"] == pytest.approx(5, abs=0.02)
    qtool(*command, first, second, "--data", data, "--max-spectral-distance", sound["spectral_distance_db"] * 1.1)
    missed = qtool(*command, first, second, "--data", data, "--max-spectral-distance", 0.01, status=3)
    assert "spectral distance" in missed.stderr


@pytest.mark.parametrize("command", [("compare",), ("verify", *RUNTIME)], ids=["compare", "verify"])
def test_each_model_carries_its_own_state(qtool, tmp_path, rng, command):
    text = """g (float[1,4] x, float[1,4] h) => (float[1,4] next, float[1,4] y) {
        kept = Mul(h, decay)
        next = Add(kept, x)
        y = Add(next, offset)
    }"""
    decays = (0.95, 0.9)
    models = [graphs.save(graphs.parse(text, decay=decay, offset=1e4), tmp_path / f"{decay}.onnx") for decay in decays]
    (data := tmp_path / "recordings").mkdir()
    recordings = rng.uniform(0, 1, (2, 30, 4))
    for i, chunks in enumerate(recordings):
        soundfile.write(data / f"{i}.wav", chunks.ravel(), 16000, "FLOAT")
    want = sqnr(*(lfilter([1], [1, -decay], recordings, axis=1) for decay in decays))
    args = (*command, *models, "--data", data, "--state", "next=h")
    assert qtool.json(*args)["outputs"][0]["sqnr_db"] == pytest.approx(want, abs=0.01)
    assert 'Good: output "y"' in qtool(*args).stdout
