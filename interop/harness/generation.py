"""Generation by Optimum in ONNX Runtime, for an export and its quantized copy side by side."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime

from harness import samples
from harness.arrays import Array

Inputs = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """What two folders generate from the same inputs."""

    reference: list[str]
    candidate: list[str]
    speedup: float
    """The reference's time in `generate` over the candidate's, on one thread and by its own clock."""

    @property
    def identical(self) -> int:
        """Count the texts that are the same."""
        return sum(a == b for a, b in zip(self.reference, self.candidate, strict=True))


def continue_text(loader: str, source: Path, result: Path, prompts: Iterable[str], tokens: int = 128) -> Outcome:
    """Generate up to so many tokens for each prompt. loader names a class of optimum.onnxruntime."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(result)
    inputs = (tokenizer(prompt, return_tensors="pt", return_token_type_ids=False) for prompt in prompts)
    return _generate(loader, source, result, inputs, tokenizer, tokens)


def transcribe(source: Path, result: Path, waveforms: Iterable[Array]) -> Outcome:
    """Transcribe each recording."""
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(result)
    inputs = (processor(signal, sampling_rate=samples.SAMPLE_RATE, return_tensors="pt") for signal in waveforms)
    return _generate("ORTModelForSpeechSeq2Seq", source, result, inputs, processor, 128)


def _generate(loader: str, source: Path, result: Path, inputs: Iterable[Inputs], decoder: Any, tokens: int) -> Outcome:
    import optimum.onnxruntime
    import torch

    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    load = getattr(optimum.onnxruntime, loader).from_pretrained
    models = [load(folder, session_options=options) for folder in (source, result)]
    texts: tuple[list[str], list[str]] = ([], [])
    seconds = [0.0, 0.0]
    for given in inputs:
        for i, model in enumerate(models):
            start = time.thread_time()
            generated = model.generate(**given, max_new_tokens=tokens, do_sample=False, num_beams=1)
            seconds[i] += time.thread_time() - start
            texts[i].append(decoder.decode(generated[0], skip_special_tokens=True))
    return Outcome(*texts, seconds[0] / seconds[1])
