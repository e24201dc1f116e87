"""Exports that generate text, loaded by Optimum. With `-s`, the tests print the figures of docs/exports.md."""

import os
import re
import shutil
from pathlib import Path

import onnxruntime
import pytest
import sacrebleu

from harness import folders, generation, samples, speech

SEQ2SEQ, CAUSAL = "ORTModelForSeq2SeqLM", "ORTModelForCausalLM"
SEPARATE = ("decoder_model.onnx", "decoder_with_past_model.onnx")
MERGED = "decoder_model_merged.onnx"


def prompts(split, count, longest=160):
    return [f"translate English to German: {text}" for text in samples.sentences(split) if len(text) <= longest][:count]


def quantize(qtool, source, data, tmp_path, *flags):
    result = tmp_path / "int8"
    said = qtool("quantize", source, "--data", data, "-o", result, *flags)
    print(said.stdout, said.stderr)
    assert "POOR" not in said.stderr
    assert folders.names(result) == folders.names(source)
    return result, folders.size(result) / folders.size(source)


def without(source, names, tmp_path):
    """Return a folder of links to the files of an export, less the forms of decoder that are not to be loaded."""
    copy = tmp_path / "export"
    return shutil.copytree(source, copy, ignore=shutil.ignore_patterns(*names), copy_function=os.symlink)


def report(outcome, size, score):
    print(f"{score}; {outcome.identical} of {len(outcome.reference)} identical; {size:.3f} of the size;", end=" ")
    print(f"{outcome.speedup:.2f} times as fast")


@pytest.mark.parametrize(
    ("dropped", "recipe", "fewest", "most"),
    [(SEPARATE, "int8", 6, 16), ([MERGED], "int4-weights", 1, 15)],
    ids=["merged", "separate"],
)
def test_texts_called_identical_are_so_under_optimum(qtool, tmp_path, dropped, recipe, fewest, most):
    source, result = without(folders.miniature_t5(), dropped, tmp_path), tmp_path / "result"
    data = samples.write_lines(tmp_path / "calib.txt", prompts("calib", 12, longest=60))
    assert "The whole export: " in qtool("quantize", source, "--data", data, "--recipe", recipe, "-o", result).stdout
    assert folders.names(result) == folders.names(source)
    # The embeddings are nearly all of a decoder, and its output layer is tied to them.
    for model in result.glob("decoder*.onnx"):
        assert model.stat().st_size < 0.4 * (source / model.name).stat().st_size

    texts = prompts("eval", 16, longest=60)
    flags = (
        "--data",
        samples.write_lines(tmp_path / "eval.txt", texts),
        "--runtime",
        Path(onnxruntime.__file__).parent,
    )
    found = qtool.json("verify", source, result, *flags)["generation"]["generated"]
    outcome = generation.continue_text(SEQ2SEQ, source, result, texts, folders.MINIATURE_TOKENS)
    assert len(set(outcome.reference)) > 1
    assert fewest <= outcome.identical <= most
    assert found["identical"]["percent"] == pytest.approx(100 * outcome.identical / len(texts))


@pytest.mark.full
@pytest.mark.parametrize(
    ("repo", "dropped", "count", "least"),
    [(folders.T5, SEPARATE, 64, 93), (folders.FLAN_T5, [MERGED], 32, 80)],
    ids=["t5", "flan-t5-separate"],
)
def test_translations(qtool, tmp_path, repo, dropped, count, least):
    source = without(folders.optimum(repo), dropped, tmp_path)
    data = samples.write_lines(tmp_path / "prompts.txt", prompts("calib", 64))
    result, size = quantize(qtool, source, data, tmp_path)
    outcome = generation.continue_text(SEQ2SEQ, source, result, prompts("test", count))
    bleu = sacrebleu.corpus_bleu(outcome.candidate, [outcome.reference]).score
    report(outcome, size, f"BLEU {bleu:.1f}")
    assert bleu >= least
    assert size <= 0.30


@pytest.mark.full
def test_continuations(qtool, tmp_path):
    source = folders.optimum(folders.DISTILGPT2)
    data = samples.write_lines(tmp_path / "prompts.txt", samples.sentences("calib")[:32])
    result, size = quantize(qtool, source, data, tmp_path)
    starts = [re.sub(r"( \S+){3}$", "", text) for text in samples.sentences("test")[:128]]
    outcome = generation.continue_text(CAUSAL, source, result, starts, tokens=8)
    report(outcome, size, "8 tokens each")
    assert outcome.identical >= 0.6 * len(starts)
    assert size <= 0.30


@pytest.mark.full
def test_transcripts(qtool, tmp_path):
    source = without(folders.optimum(folders.WHISPER), SEPARATE, tmp_path)
    result, size = quantize(qtool, source, speech.folder("calib"), tmp_path)
    outcome = generation.transcribe(source, result, speech.waveforms("test"))
    differ = speech.word_errors(outcome.reference, outcome.candidate)
    report(outcome, size, f"{differ:.2%} of words differ")
    assert speech.word_errors(speech.texts("test"), outcome.reference) < 0.2
    assert differ <= 0.02
    assert size <= 0.33
