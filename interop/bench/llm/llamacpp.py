"""llama.cpp with an importance matrix."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from bench.llm.environments import ISOLATED, LLAMA_CPP_BUILD, llama_cpp, python, run
from bench.llm.subjects import CONTEXT, Score, Subject
from harness import zoo
from harness.arrays import Array
from harness.paths import cached

PEER = f"llama.cpp-{LLAMA_CPP_BUILD}"
THREADS = len(os.sched_getaffinity(0))
# A mixture and the type of the tied embedding, which by default has 6 or 8 bits. Most types need rows that are a
# multiple of 256. SmolLM2's are 576 long, so all but one layer of a block get fallbacks of 4.5 bits or more.
SETTINGS = {
    "smollm2": "IQ3_XXS IQ4_NL, IQ3_S IQ4_NL, IQ4_XS IQ4_NL, IQ4_XS Q5_1, IQ4_XS Q8_0",
    "distilgpt2": "IQ3_S IQ3_S, IQ3_S IQ4_XS, IQ4_XS IQ4_XS, IQ3_XXS Q5_K, IQ3_S Q5_K, IQ4_XS Q5_K, IQ3_S Q6_K",
}
_TENSOR_BYTES = "import gguf, sys; print(sum(t.n_bytes for t in gguf.GGUFReader(sys.argv[1]).tensors))"


def scores(subject: Subject) -> Iterator[tuple[str, Score]]:
    for setting in SETTINGS[subject.name].split(","):
        mixture, table = setting.split()
        score = subject.recall(PEER, f"{mixture}-{table}", partial(_measure, subject, mixture, table))
        yield f"llama.cpp {mixture}, embedding {table}", score


def float_logits(subject: Subject) -> list[Array]:
    return subject.recall_logits(PEER, lambda: _logits(subject, _float_model(subject)))


def _float_model(subject: Subject) -> Path:
    name = f"peers/{PEER}/{subject.name}/float.gguf"
    return cached(name, lambda path: run(python(), ISOLATED / "to_gguf.py", subject.checkpoint, path))


def _importance(subject: Subject) -> Path:
    def write(path: Path) -> None:
        tokenizer, text = Tokenizer.from_file(str(zoo.tokenizer(subject.repo))), path.with_name("calib.txt")
        text.write_text(" ".join(tokenizer.decode(ids[0].tolist()) for ids in subject.tokens("calib")), "utf-8")
        sizes = ("-c", CONTEXT, "-b", CONTEXT, "-t", THREADS)
        run(llama_cpp() / "llama-imatrix", "-m", _float_model(subject), "-f", text, "-o", path, "--no-ppl", *sizes)

    return cached(f"peers/{PEER}/{subject.name}/importance.gguf", write)


def _logits(subject: Subject, model: Path) -> list[Array]:
    tokens = subject.tokens("eval")
    with tempfile.NamedTemporaryFile() as file:
        run(llama_cpp() / "logits", model, file.name, THREADS, *(",".join(map(str, ids[0])) for ids in tokens))
        return subject.by_passage(np.fromfile(file.name, np.float32).reshape(sum(ids.size for ids in tokens), -1))


def _measure(subject: Subject, mixture: str, table: str) -> Score:
    options = ["--imatrix", _importance(subject), "--token-embedding-type", table, "--output-tensor-type", table]
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "quantized.gguf"
        run(llama_cpp() / "llama-quantize", *options, _float_model(subject), model, mixture, THREADS)
        size = int(run(python(), "-c", _TENSOR_BYTES, model))
        return subject.score(size, float_logits(subject), _logits(subject, model))
