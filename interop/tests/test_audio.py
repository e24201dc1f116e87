"""Feeds made from recordings, against libsndfile, SciPy, transformers and ONNX Runtime."""

import json

import numpy as np
import pytest
import soundfile
from scipy.signal import chirp

from harness import graphs, speech
from harness.arrays import sqnr
from harness.paths import hub_file


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "recordings").mkdir()
    return tmp_path / "recordings"


@pytest.fixture
def feeds(qtool, tmp_path):
    """feeds(data, *flags, name=type...) returns what a model with such inputs is fed."""

    def run(data, *flags, **inputs):
        inputs = inputs or {"x": "float[n]"}
        ports = [", ".join(f"{kind} {name}{suffix}" for name, kind in inputs.items()) for suffix in ("", "_fed")]
        nodes = " ".join(f"{name}_fed = Identity({name})" for name in inputs)
        model = graphs.save(graphs.parse(f"g ({ports[0]}) => ({ports[1]}) {{ {nodes} }}"), tmp_path / "m.onnx")
        return [{name: fed[f"{name}_fed"] for name in inputs} for fed in qtool.outputs(model, data, *flags)]

    return run


def sound(rng, rate, channels, seconds=1.1):
    """Sweeps with clicks and a pause, unlike in each channel, so that codecs use both short and long blocks."""
    t = np.arange(int(rate * seconds)) / rate
    signal = np.stack([0.3 * chirp(t, 100 + 70 * c, seconds, rate / 5) for c in range(channels)], 1)
    signal += rng.normal(0, 0.1, signal.shape) * np.exp(-200 * (t % 0.3))[:, None]
    signal[len(t) // 2 :][: rate // 5] = 0
    return signal


WAV_SUBTYPES = ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW")
CONSTANT_BIT_RATES = [{"bitrate_mode": "CONSTANT", "compression_level": level} for level in (0, 0.3, 0.6, 0.8)]
FORMATS = [
    ("wav", 16000, 130, [{"format": kind, "subtype": s} for kind in ("WAV", "WAVEX", "RF64") for s in WAV_SUBTYPES]),
    ("FLAC", 44100, 130, [{"subtype": subtype} for subtype in ("PCM_S8", "PCM_16", "PCM_24")]),
    *[("mp3", rate, 40, [{}, *CONSTANT_BIT_RATES]) for rate in (11025, 12000, 16000, 22050, 24000, 44100, 48000)],
    *[("ogg", rate, 100, [{"compression_level": level} for level in (0, 0.5, 1)]) for rate in (8000, 22050, 44100)],
    ("opus", 48000, 30, [{"format": "OGG", "subtype": "OPUS", "compression_level": c} for c in (0, 0.7)]),
]


@pytest.mark.parametrize(("extension", "rate", "least_sqnr", "forms"), FORMATS, ids=[f"{f[0]}-{f[1]}" for f in FORMATS])
def test_files_decode_as_in_libsndfile(feeds, folder, rng, extension, rate, least_sqnr, forms):
    cases = [(form, channels) for form in forms for channels in ((1, 2) if extension in ("mp3", "opus") else (1, 2, 6))]
    for i, (form, channels) in enumerate(cases):
        soundfile.write(folder / f"{i}.{extension}", sound(rng, rate, channels), rate, **form)
    for i, (case, fed) in enumerate(zip(cases, feeds(folder, "--sample-rate", rate), strict=True)):
        want = soundfile.read(folder / f"{i}.{extension}", always_2d=True)[0].mean(1)
        assert sqnr(want, fed["x"]) > least_sqnr, case


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000, 44101])
def test_resampling_keeps_the_band_and_nothing_above(feeds, folder, rate):
    def tones(rate, *hertz):
        return sum(0.2 * np.sin(2 * np.pi * f * np.arange(rate) / rate) for f in hertz)

    kept = (100, 1234, 0.9 * min(rate, 16000) / 2)
    soundfile.write(folder / "a.wav", tones(rate, *kept, *[8050] * (rate > 16000)), rate, "FLOAT")
    inner = slice(400, -400)
    assert sqnr(tones(16000, *kept)[inner], feeds(folder)[0]["x"][inner]) > 80


def wav2vec2():
    return json.loads(hub_file("facebook/wav2vec2-base-960h", "preprocessor_config.json").read_text())


def whisper():
    return json.loads(hub_file("openai/whisper-tiny", "preprocessor_config.json").read_text())


EXTRACTORS = {
    "wav2vec2": ("Wav2Vec2", wav2vec2, {}),
    "wav2vec2-plain": ("Wav2Vec2", wav2vec2, {"do_normalize": False, "sampling_rate": 8000}),
    "whisper": ("Whisper", whisper, {}),
    "whisper-large": ("Whisper", dict, {"feature_size": 128}),
    "whisper-other": ("Whisper", dict, {"chunk_length": 7, "n_fft": 512, "hop_length": 300, "sampling_rate": 24000}),
    "ast": ("AST", dict, {}),
    "ast-other": ("AST", dict, {"max_length": 700, "num_mel_bins": 64, "mean": -6.8, "std": 5.5}),
    "speech2text": ("Speech2Text", dict, {}),
    "speech2text-means": ("Speech2Text", dict, {"normalize_vars": False}),
    "seamless": ("SeamlessM4T", dict, {"padding_value": 1}),
}


@pytest.mark.filterwarnings("ignore:At least one mel filter")
@pytest.mark.parametrize("name", EXTRACTORS)
def test_features_equal_those_of_transformers(feeds, folder, tmp_path, name):
    import transformers

    family, published, changes = EXTRACTORS[name]
    settings = (published() or {"feature_extractor_type": f"{family}FeatureExtractor"}) | changes
    (config := tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    extractor = getattr(transformers, f"{family}FeatureExtractor").from_json_file(config)
    rate, wanted = extractor.sampling_rate, []
    for i, signal in zip(range(3), speech.waveforms("calib", rate), strict=False):
        soundfile.write(folder / f"{i}.wav", signal, rate, "FLOAT")
        wanted.append(extractor(signal, sampling_rate=rate, return_attention_mask=True, return_tensors="np"))
    kinds = {key: f"{'int64' if 'mask' in key else 'float'}[{','.join('?' * v.ndim)}]" for key, v in wanted[0].items()}
    for want, fed in zip(wanted, feeds(folder, "--preprocess", config, **kinds), strict=True):
        for key in want:
            np.testing.assert_allclose(fed[key], want[key], rtol=0, atol=2e-4, err_msg=key, strict=False)
