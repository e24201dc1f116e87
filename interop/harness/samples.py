"""Real samples for the models of the zoo. Each function yields the feeds of one split, "calib" or "eval"."""

import csv
import random
import re
import wave
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from harness import ort
from harness.arrays import Array, Feed
from harness.paths import corpus, hub_file, require

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CENTRED = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
SAMPLE_RATE = 16000


def image_files(kind: str, split: str) -> list[Path]:
    """List the corpus's "photos" or "lines"."""
    return sorted(corpus(f"data/{kind}/{split}").iterdir())


def labels(kind: str, split: str) -> list[str]:
    """Return the labels of image_files, in its order."""
    with corpus(f"data/{kind}/labels.csv").open(encoding="utf-8", newline="") as file:
        by_file = {row[0]: row[1] for row in csv.reader(file)}
    return [by_file[f"{split}/{path.name}"] for path in image_files(kind, split)]


def _planes(image: Image.Image, mean: Sequence[float], deviation: Sequence[float]) -> Array:
    pixels = (np.asarray(image, np.float32) / 255 - np.array(mean, np.float32)) / np.array(deviation, np.float32)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])


def photos(split: str, name: str, norm: tuple[Sequence[float], Sequence[float]] = IMAGENET) -> Iterator[Feed]:
    """Photographs with the short side scaled to 256 and the central 224 x 224 kept."""
    for path in image_files("photos", split):
        image = Image.open(path).convert("RGB")
        half = min(image.size) * 224 / 256 / 2
        x, y = image.width / 2, image.height / 2
        crop = image.resize((224, 224), Image.Resampling.BICUBIC, box=(x - half, y - half, x + half, y + half))
        yield {name: _planes(crop, *norm)}


def face_frames(split: str) -> Iterator[Feed]:
    """The photographs as ultraface takes them."""
    for path in image_files("photos", split):
        image = Image.open(path).convert("RGB").resize((320, 240), Image.Resampling.BILINEAR)
        yield {"input": _planes(image, [127 / 255] * 3, [128 / 255] * 3)}


def text_lines(split: str) -> Iterator[Feed]:
    """Rendered lines of text, 48 high and padded to at least 320 wide."""
    for path in image_files("lines", split):
        image = Image.open(path).convert("RGB")
        width = -(-image.width * 48 // image.height)
        planes = _planes(image.resize((width, 48), Image.Resampling.BILINEAR), *CENTRED)
        yield {"x": np.pad(planes, [(0, 0), (0, 0), (0, 0), (0, max(0, 320 - width))])}


def _quotations(split: str) -> list[str]:
    """English quotations from the BSD fortune files, shuffled. The splits share none.

    "test" has other topics, and is for final figures: choose no constant by it.
    """
    usual = _quotations_on("art", "education", "food", "literature", "people", "science", "sports", "wisdom", "work")
    if split != "test":
        return usual[("calib", "eval").index(split) :: 2]
    others = _quotations_on(
        "fortunes", "humorists", "kids", "law", "love", "medicine", "pets", "platitudes", "politics"
    )
    return [text for text in others if text not in usual]


def _quotations_on(*topics: str) -> list[str]:
    folder = require(Path("/usr/share/games/fortunes/people"), "install Debian's fortunes").parent
    found = set()
    for topic in topics:
        for entry in (folder / topic).read_text(encoding="utf-8").split("\n%\n"):
            text = " ".join(re.split(r"\n\s+-- ", entry)[0].split())
            if re.fullmatch(r"[A-Z][A-Za-z0-9 ,.;:'\"?!()-]{25,}[.?!]", text):
                found.add(text)
    quotations = sorted(found)
    random.Random(0).shuffle(quotations)
    return quotations


def sentences(split: str) -> list[str]:
    """Return 128 sentences for calibration or 400 for evaluation, of 27 to 400 characters."""
    return [text for text in _quotations(split) if len(text) <= 400][: 128 if split == "calib" else 400]


def multilingual(split: str) -> list[str]:
    """Return 16 lines in each of English, German, Russian and Chinese, in turn."""
    languages = [sentences(split)]
    for name in ("de/sprichworte", "ru/life", "tang300"):
        path = require(Path("/usr/share/games/fortunes") / name, "install Debian's fortunes-de, -ru and -zh")
        # Lines in colour are titles, and those after a dash are authors.
        plain = re.sub(r"(?m)^(\x1b|\s+--).*$", "", path.read_text(encoding="utf-8"))
        texts = (" ".join(entry.split()) for entry in plain.split("\n%\n"))
        languages.append([text for text in texts if 20 <= len(text) <= 120][("calib", "eval").index(split) :: 2])
    return [texts[i] for i in range(16) for texts in languages]


def write_lines(path: Path, lines: Sequence[str]) -> Path:
    """Write a text file for --data."""
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def passages(split: str) -> list[str]:
    """Return passages of at least 1,200 characters, made by joining the longer quotations."""
    joined = [""]
    for text in _quotations(split):
        if len(text) >= 120:
            if len(joined[-1]) >= 1200:
                joined.append("")
            joined[-1] = f"{joined[-1]} {text}".lstrip()
    return joined[:-1]


def tokens(tokenizer: Path, texts: Sequence[str], limit: int) -> Iterator[Array]:
    """Each text's token ids as [1, n], cut to limit and not padded."""
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(str(tokenizer))
    loaded.no_padding()
    loaded.enable_truncation(limit)
    for encoding in loaded.encode_batch(list(texts)):
        yield np.array([encoding.ids], np.int64)


def encoder_feeds(tokenizer: Path, texts: Sequence[str], *, type_ids: bool) -> Iterator[Feed]:
    """Texts as BERT and its relatives take them."""
    for ids in tokens(tokenizer, texts, 128):
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        yield feed | {"token_type_ids": np.zeros_like(ids)} if type_ids else feed


def decoder_feed(ids: Array, layers: int, heads: int, head_size: int) -> Feed:
    """The first step of a causal language model: a whole prompt and an empty cache."""
    empty = np.zeros((1, heads, 0, head_size), np.float32)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.shape[1])[None]}
    return feed | dict.fromkeys(cache_names("past_key_values", layers), empty)


def cache_names(prefix: str, layers: int) -> list[str]:
    """Name the tensors of a key-value cache as Hugging Face's exports do."""
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]


def next_step(feed: Feed, result: Feed) -> Feed:
    """Return the feed that follows one step of a causal language model, choosing its likeliest token."""
    seen = feed["attention_mask"].shape[1]
    past = {name.replace("present", "past_key_values"): value for name, value in result.items() if name != "logits"}
    return past | {
        "input_ids": result["logits"][:, -1:].argmax(-1),
        "attention_mask": np.ones((1, seen + 1), np.int64),
        "position_ids": np.array([[seen]]),
    }


def speech(split: str) -> Iterator[Array]:
    """ALSA's spoken channel names ("front left") at 16 kHz."""
    from scipy.signal import resample_poly

    folder = require(Path("/usr/share/sounds/alsa"), "install Debian's alsa-utils")
    for path in sorted(folder.glob("*.wav"))[("calib", "eval").index(split) :: 2]:
        with wave.open(str(path)) as sound:
            signal = np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 32768
            yield resample_poly(signal, SAMPLE_RATE, sound.getframerate()).astype(np.float32)


def voice_chunks(split: str, model: Path) -> Iterator[Feed]:
    """Speech in Silero's windows of 512 samples after 64 of context, each with the state that the last one left."""
    session = ort.session(model, threads=1)
    for signal in speech(split):
        state = np.zeros((2, 1, 128), np.float32)
        for start in range(0, len(signal) - 576, 512):
            feed = {"input": signal[None, start : start + 576], "state": state, "sr": np.array(SAMPLE_RATE)}
            yield feed
            state = session.run(None, feed)[1]


def spectrograms(split: str) -> Iterator[Feed]:
    """Speech as Whisper's encoder takes it."""
    from transformers import WhisperFeatureExtractor

    extract: Any = WhisperFeatureExtractor.from_json_file(hub_file("openai/whisper-tiny", "preprocessor_config.json"))
    for signal in speech(split):
        yield {"input_features": extract(signal, sampling_rate=SAMPLE_RATE, return_tensors="np").input_features}
