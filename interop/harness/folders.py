"""Export folders as their own tools write them, each made on first use and then cached.

`python -m harness.folders REPO...` makes Optimum's ahead of time and prints their paths.
"""

import subprocess
import sys
from pathlib import Path

from harness.paths import cached

T5 = "google-t5/t5-small"
FLAN_T5 = "google/flan-t5-small"
DISTILGPT2 = "distilbert/distilgpt2"
WHISPER = "openai/whisper-tiny"
WAV2VEC2 = "facebook/wav2vec2-base-960h"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MINIATURE_TOKENS = 4


def optimum(repo: str, *flags: str) -> Path:
    """Return the folder that `optimum-cli export onnx` writes for a model on huggingface.co, given any more flags."""
    command = ["optimum.commands.optimum_cli", "export", "onnx", "--model", repo, *flags]
    return cached(f"folders/optimum/{repo}{''.join(flags)}", lambda path: _run_module(*command, path))


def miniature_t5() -> Path:
    """Return Optimum's export of a T5 with random weights, which is quick to make and to quantize."""

    def build(path: Path) -> None:
        import torch
        from optimum.exporters.onnx import onnx_export_from_model
        from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration

        torch.manual_seed(0)
        config = T5Config(d_model=64, d_kv=16, d_ff=128, num_heads=4, num_layers=1, decoder_start_token_id=0)
        model = T5ForConditionalGeneration(config).eval()
        # With embeddings of the usual size, it would only repeat the token that it is given.
        model.shared.weight.data *= 0.05
        model.generation_config.max_new_tokens = MINIATURE_TOKENS
        onnx_export_from_model(model, path, task="text2text-generation-with-past", do_validation=False)
        AutoTokenizer.from_pretrained(T5).save_pretrained(path)

    return cached("folders/miniature-t5", build)


def genai(repo: str) -> Path:
    """Return the float32 folder that ONNX Runtime GenAI's builder writes for a model on huggingface.co."""

    def build(path: Path) -> None:
        flags = ("--model_name", repo, "--precision", "fp32", "--execution_provider", "cpu")
        places = ("--output", path, "--cache_dir", path.with_name("downloads"))
        _run_module("onnxruntime_genai.models.builder", *flags, *places, "--extra_options", "hf_token=false")

    return cached(f"folders/genai/{repo}", build)


def names(folder: Path) -> list[Path]:
    """Return the files in a folder and below it."""
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def size(folder: Path) -> int:
    """Return the bytes of a folder's models, with their external data."""
    return sum(path.stat().st_size for path in folder.rglob("*.onnx*"))


def _run_module(*args: object) -> None:
    subprocess.run([sys.executable, "-m", *map(str, args)], check=True, stdout=sys.stderr)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(optimum(name), flush=True)
