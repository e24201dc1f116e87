"""Whole exports, judged by the loaders that they are for. The examples of docs/exports.md run as they are written."""

import ast
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxruntime_genai
import pytest
import soundfile
from scipy.special import log_softmax

from harness import folders, ort, samples, speech, zoo
from harness.paths import REPO

PAGE = (REPO / "docs" / "exports.md").read_text(encoding="utf-8")


def follow(section, qtool, place):
    """Run a section's commands and then its program, and return what each printed. The export comes from the cache."""
    commands, program = re.search(rf"## {section}\n.*?```sh\n(.*?)```.*?```python\n(.*?)```", PAGE, re.DOTALL).groups()
    export, rest = commands.split("\n", 1)
    *start, repo, name = shlex.split(export)
    assert start == ["optimum-cli", "export", "onnx", "--model"]
    (place / name).symlink_to(folders.optimum(repo))
    env = {**os.environ, "PATH": f"{qtool.path.resolve().parent}{os.pathsep}{os.environ['PATH']}"}
    return [
        subprocess.run(command, cwd=place, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
        for command in (["sh", "-ec", rest], [sys.executable, "-c", program])
    ]


def embed(folder, texts, **where):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model, tokenizer = (
        ORTModelForFeatureExtraction.from_pretrained(folder, **where),
        AutoTokenizer.from_pretrained(folder),
    )
    vectors = np.array([model(**tokenizer(text, return_tensors="np")).last_hidden_state[0].mean(0) for text in texts])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def mean_cosine(source, result, texts, **where):
    return (embed(source, texts, **where) * embed(result, texts, **where)).sum(1).mean()


@pytest.mark.full
def test_text_from_export_to_embeddings(qtool, tmp_path):
    others = samples.multilingual("eval")
    samples.write_lines(tmp_path / "sentences.txt", samples.multilingual("calib"))
    samples.write_lines(tmp_path / "other.txt", others[:8])
    said, printed = follow("Text", qtool, tmp_path)
    # The cosine of 0.998 that is asked below is 24 dB, and Good starts at 30.
    assert "\nGood: " in said or "\nFair: " in said
    assert "Poor" not in said
    russian, chinese, unrelated = ast.literal_eval(printed)
    assert min(russian, chinese) > 0.8 > 0.3 > unrelated

    source, result = tmp_path / "minilm", tmp_path / "minilm-int8"
    assert folders.names(result) == folders.names(source)
    assert folders.size(result) < 0.27 * folders.size(source)
    feeds = list(samples.encoder_feeds(source / "tokenizer.json", others, type_ids=False))
    wanted, got = (
        np.concatenate([out["sentence_embedding"] for out in ort.run(folder / "model.onnx", feeds)])
        for folder in (source, result)
    )
    cosine = ((wanted * got).sum(1) / np.linalg.norm(wanted, axis=1) / np.linalg.norm(got, axis=1)).mean()
    print(f"mean cosine {cosine:.5f}")
    assert cosine >= 0.998


@pytest.mark.full
def test_speech_from_export_to_transcript(qtool, tmp_path):
    (tmp_path / "recordings").symlink_to(speech.folder("calib"))
    soundfile.write(tmp_path / "speech.wav", next(speech.waveforms("eval")), samples.SAMPLE_RATE)
    said, printed = follow("Speech", qtool, tmp_path)
    assert re.search("The whole export: (Good|Fair)", said)
    assert speech.word_errors(speech.texts("eval")[:1], [printed]) < 0.2


def test_snapshot_of_links_with_quantized_variants(qtool, tmp_path):
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "onnx/model.onnx", "onnx/model_quantized.onnx"]
    source, result = Path(snapshot_download(zoo.MINILM, allow_patterns=wanted)), tmp_path / "int8"
    assert (source / "onnx" / "model.onnx").is_symlink()
    data = ("--data", zoo.text_file("sentences", "calib"), "--samples", 24)
    assert "tokenizer.json" in qtool("quantize", source, *data, "-o", result).stderr

    assert folders.names(result) == folders.names(source)
    changed = [
        str(name) for name in folders.names(source) if (source / name).read_bytes() != (result / name).read_bytes()
    ]
    assert changed == ["onnx/model.onnx"]
    onnx.checker.check_model(result / changed[0])
    assert mean_cosine(source, result, samples.sentences("eval")[:32], subfolder="onnx", file_name="model.onnx") > 0.995

    runtime = ("--runtime", Path(onnxruntime.__file__).parent)
    report = qtool.json("verify", source, result, *data[:2], "--samples", 4, *runtime)
    assert [model["path"] for model in report["models"]] == changed
    assert report["outputs"] == report["models"][0]["report"]["outputs"]


class GenAI:
    def __init__(self, folder):
        self.model = onnxruntime_genai.Model(str(folder))
        self.tokenizer = onnxruntime_genai.Tokenizer(self.model)

    def read(self, text):
        settings = onnxruntime_genai.GeneratorParams(self.model)
        settings.set_search_options(max_length=128)
        generator = onnxruntime_genai.Generator(self.model, settings)
        generator.append_tokens(self.tokenizer.encode(text))
        return generator

    def complete(self, text):
        generator = self.read(text)
        for _ in range(8):
            generator.generate_next_token()
        return self.tokenizer.decode(generator.get_sequence(0))

    def log_probabilities(self, texts):
        return log_softmax(np.concatenate([self.read(text).get_output("logits")[0] for text in texts]), axis=-1)


@pytest.mark.full
@pytest.mark.parametrize("recipe", ["int8", "int4-weights"])
def test_genai_folder_still_generates_and_gets_a_true_verdict(qtool, tmp_path, recipe):
    source, result = folders.genai(zoo.SMOLLM2), tmp_path / "int8"
    data = ("--data", zoo.text_file("sentences", "calib"), "--samples", 16) if recipe == "int8" else ()
    assert "POOR" not in qtool("quantize", source, "--recipe", recipe, *data, "-o", result).stderr
    assert folders.names(result) == folders.names(source)
    assert folders.size(result) < 0.35 * folders.size(source)
    quantized = GenAI(result)
    assert "Paris" in quantized.complete("The capital of France is")

    texts = samples.sentences("eval")[:8]
    wanted, got = GenAI(source).log_probabilities(texts), quantized.log_probabilities(texts)
    divergence = (np.exp(wanted) * (wanted - got)).sum(-1).mean()
    flags = ("--data", samples.write_lines(tmp_path / "other.txt", texts), "--views", "none", "--no-advice")
    language = qtool.json("compare", source / "model.onnx", result / "model.onnx", *flags)["language"]
    print(f"KL divergence {divergence:.4f} under GenAI, and {language['kl_divergence']:.4f} by qtool")
    assert language["tokens"] == len(wanted)
    assert language["kl_divergence"] == pytest.approx(divergence, rel=0.3)
