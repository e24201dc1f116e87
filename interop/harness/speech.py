"""Recordings of English sentences, spoken by a piper voice, in the splits "calib", "eval" and "test".

`python -m harness.speech` makes them ahead of time and prints their folders.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from scipy.signal import resample_poly

from harness import ort, samples
from harness.arrays import Array, Feed
from harness.paths import cached, hub_file

VOICES = ("en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", "en/en_US/john/medium/en_US-john-medium.onnx")
COUNTS = {"calib": 16, "eval": 32, "test": 24}


def voice(name: str = VOICES[0]) -> Path:
    """Return a piper voice's model, which has its settings beside it."""
    hub_file("rhasspy/piper-voices", f"{name}.json")
    return hub_file("rhasspy/piper-voices", name)


@functools.cache
def _speaker(name: str) -> Any:
    from piper import PiperVoice

    return PiperVoice.load(voice(name))


def texts(split: str) -> list[str]:
    """Return what is said in each recording: one plain sentence of 9 to 16 words."""
    pool = samples.sentences("test" if split == "test" else "eval")
    plain = [text for text in pool if re.fullmatch(r"([A-Za-z']+,? ){8,15}[a-z]+\.", text)]
    first = COUNTS["calib"] if split == "eval" else 0
    return plain[first : first + COUNTS[split]]


def voice_feed(text: str, name: str = VOICES[0], *, noise: bool = True) -> Feed:
    """Return the feed with which a voice speaks a sentence. Without noise, it speaks it alike each time."""
    speaker = _speaker(name)
    ids = speaker.phonemes_to_ids([phoneme for sentence in speaker.phonemize(text) for phoneme in sentence])
    config = speaker.config
    scales = [config.noise_scale * noise, config.length_scale, config.noise_w_scale * noise]
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.array(scales, np.float32)}


def _speak(folder: Path, sentences: Sequence[str]) -> None:
    folder.mkdir()
    for first, name in enumerate(VOICES):
        rate = _speaker(name).config.sample_rate
        numbers = range(first, len(sentences), len(VOICES))
        spoken = ort.run(voice(name), [voice_feed(sentences[number], name, noise=False) for number in numbers])
        for number, result in zip(numbers, spoken, strict=True):
            # A pause on each side gives a voice detector something to decide.
            signal = np.pad(result["output"].ravel(), rate // 4)
            soundfile.write(folder / f"{number:02}.wav", 0.9 * signal / np.abs(signal).max(), rate, "PCM_16")


def folder(split: str) -> Path:
    """Return a folder for --data: 16-bit WAV files at 22,050 Hz, by two voices in turn, in the order of texts."""
    return cached(f"data/speech/{split}", lambda path: _speak(path, texts(split)))


def waveforms(split: str, rate: int = samples.SAMPLE_RATE) -> Iterator[Array]:
    """Yield the recordings of folder, resampled by SciPy."""
    for path in sorted(folder(split).iterdir()):
        signal, saved_rate = soundfile.read(path)
        yield resample_poly(signal, rate, saved_rate).astype(np.float32)


def word_errors(reference: Sequence[str], candidate: Sequence[str]) -> float:
    """Return the edits that turn each reference text into its candidate, as a share of the references' words.

    Case and punctuation do not count.
    """
    edits = total = 0
    for pair in zip(reference, candidate, strict=True):
        wanted, got = (re.findall(r"[\w']+", text.lower()) for text in pair)
        row = list(range(len(got) + 1))
        for word in wanted:
            above, row = row, [row[0] + 1]
            for j, other in enumerate(got):
                row.append(min(above[j] + (word != other), above[j + 1] + 1, row[j] + 1))
        edits += row[-1]
        total += len(wanted)
    return edits / total


if __name__ == "__main__":
    print(*(folder(split) for split in COUNTS))
