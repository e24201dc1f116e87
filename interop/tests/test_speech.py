"""Models that listen and speak, quantized by default and scored in ONNX Runtime on samples that qtool has not seen."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
from scipy.signal import lfilter, resample_poly

from harness import folders, graphs, ort, samples, speech
from harness.arrays import save_feeds, sqnr
from harness.paths import STATIC, corpus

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


def voice_detected(model, signals):
    session, decisions = ort.session(model, threads=1), []
    for signal in signals:
        state, padded = np.zeros((2, 1, 128), np.float32), np.pad(signal, (64, 0))
        for start in range(0, len(padded) - 575, 512):
            feed = {"input": padded[None, start : start + 576], "state": state, "sr": np.array(samples.SAMPLE_RATE)}
            chance, state = session.run(None, feed)
            decisions.append(chance.item() > 0.5)
    return np.array(decisions)


@pytest.mark.full
def test_a_voice_detector_keeps_its_decisions(qtool, tmp_path):
    model, out = corpus("models/silero_vad.onnx"), tmp_path / "out.onnx"
    qtool("quantize", model, "--data", speech.folder("calib"), "--state", "stateN=state", "-o", out)
    ort.check(out)
    signals = list(speech.waveforms("eval"))
    want = voice_detected(model, signals)
    agreement, size = np.mean(want == voice_detected(out, signals)), out.stat().st_size / model.stat().st_size
    print(f"{agreement:.2%} of {len(want)} decisions agree, at {size:.2f} of the size")
    assert 0.1 < want.mean() < 0.9
    assert agreement >= 0.995
    assert size < 0.4


def transcriber(folder):
    """Load a wav2vec2 export as Optimum does, and return a function from signals at 16 kHz to their texts."""
    from optimum.onnxruntime import ORTModelForCTC
    from transformers import AutoProcessor

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    processor, model = (
        AutoProcessor.from_pretrained(folder),
        ORTModelForCTC.from_pretrained(folder, session_options=options),
    )

    def transcribe(signal):
        logits = model(**processor(signal, sampling_rate=samples.SAMPLE_RATE, return_tensors="np")).logits
        return processor.decode(logits[0].argmax(-1))

    return lambda signals: [transcribe(signal) for signal in signals]


@pytest.mark.full
def test_wav2vec2_keeps_its_words(qtool, tmp_path):
    folder, out = folders.optimum(folders.WAV2VEC2), tmp_path / "out"
    done = qtool("quantize", folder, "--data", speech.folder("calib"), "-o", out)
    want, got = (transcriber(each)(speech.waveforms("eval")) for each in (folder, out))
    size = (out / "model.onnx").stat().st_size / (folder / "model.onnx").stat().st_size
    print(done.stdout, f"{speech.word_errors(want, got):.2%} of the words differ, at {size:.2f} of the size")
    assert "POOR" not in done.stderr
    assert speech.word_errors(speech.texts("eval"), want) < 0.15
    assert speech.word_errors(want, got) <= 0.02
    assert size < 0.33


def with_coarse_weights(model, bits, path):
    """Save a model with its convolutions' weights rounded to so many bits."""
    proto = onnx.load(model)
    for weight in proto.graph.initializer:
        if len(weight.dims) == 3 and np.prod(weight.dims) > 2000:
            values = onnx.numpy_helper.to_array(weight)
            step = np.abs(values).max((1, 2), keepdims=True) / (2 ** (bits - 1) - 1) + 1e-12
            weight.CopyFrom(onnx.numpy_helper.from_array(np.round(values / step) * step, weight.name))
    return graphs.save(proto, path)


def phonemes(folder, name, texts):
    return save_feeds(folder, [speech.voice_feed(text, name) for text in texts])


@pytest.mark.full
def test_a_voice_is_good_when_it_is_understood_and_poor_when_not(qtool, tmp_path):
    name, texts = speech.VOICES[1], speech.texts("eval")[:8]
    model, out = speech.voice(name), tmp_path / "out.onnx"
    done = qtool("quantize", model, "--data", phonemes(tmp_path / "calib", name, speech.texts("calib")[:8]), "-o", out)
    ort.check(out)
    transcribe, data = transcriber(folders.optimum(folders.WAV2VEC2)), phonemes(tmp_path / "eval", name, texts[:4])

    def misheard(voice):
        spoken = ort.run(voice, [speech.voice_feed(text, name, noise=False) for text in texts])
        signals = (resample_poly(result["output"].ravel(), samples.SAMPLE_RATE, 22050) for result in spoken)
        return speech.word_errors(texts, transcribe(signals))

    voices = (out, *(with_coarse_weights(model, bits, tmp_path / f"{bits}.onnx") for bits in (3, 2)))
    verdicts = [qtool("compare", model, v, "--data", data, "--views", "none", "--no-advice").stdout for v in voices]
    original, quantized, coarse, ruined = map(misheard, (model, *voices))
    print(done.stdout, *verdicts, f"Words misheard: {original:.1%} float, {quantized:.1%} int8,", end=" ")
    print(f"{coarse:.1%} at 3 bits, {ruined:.1%} at 2")
    assert "POOR" not in done.stderr
    assert [verdict.split(":")[0] for verdict in verdicts] == ["Good", "Fair", "Poor"]
    assert quantized <= original + 0.03
    assert original + 0.1 <= coarse < 0.5 < ruined
    assert out.stat().st_size < 0.5 * model.stat().st_size


@pytest.mark.full
def test_a_voice_is_tuned_compared_and_verified(qtool, tmp_path):
    model, out = speech.voice(), tmp_path / "out.onnx"
    data = phonemes(tmp_path / "data", speech.VOICES[0], ["Good morning.", "Who is there?", "Try again."])
    goal = ("--data", data, "--max-spectral-distance", 2.5)
    tuned = qtool("tune", model, *goal, "-o", out)
    compared = qtool.json("compare", model, out, *goal)
    verified = qtool("verify", model, out, *goal, *RUNTIME)
    print(tuned.stdout, compared["outputs"], verified.stdout)
    assert "spectral distance" in tuned.stdout
    assert sum(layer["output_share"] or 0 for layer in compared["layers"]) == pytest.approx(1)
    assert "Good: " in verified.stdout
