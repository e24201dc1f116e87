"""Export folders as their own tools write them, each made on first use and then cached.

`python -m harness.folders REPO...` makes Optimum's ahead of time and prints their paths.
"""

import subprocess
import sys
from pathlib import Path

from harness.paths import cached

T5 = "google-t5/t5-small"
WHISPER = "openai/whisper-tiny"
WAV2VEC2 = "facebook/wav2vec2-base-960h"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def optimum(repo: str, *flags: str) -> Path:
    """Return the folder that `optimum-cli export onnx` writes for a model on huggingface.co, given any more flags."""
    command = ["optimum.commands.optimum_cli", "export", "onnx", "--model", repo, *flags]
    return cached(f"folders/optimum/{repo}{''.join(flags)}", lambda path: _run_module(*command, path))


def genai(repo: str) -> Path:
    """Return the float32 folder that ONNX Runtime GenAI's builder writes for a model on huggingface.co."""

    def build(path: Path) -> None:
        flags = ("--model_name", repo, "--precision", "fp32", "--execution_provider", "cpu")
        places = ("--output", path, "--cache_dir", path.with_name("downloads"))
        _run_module("onnxruntime_genai.models.builder", *flags, *places, "--extra_options", "hf_token=false")

    return cached(f"folders/genai/{repo}", build)


def _run_module(*args: object) -> None:
    subprocess.run([sys.executable, "-m", *map(str, args)], check=True, stdout=sys.stderr)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(optimum(name), flush=True)
