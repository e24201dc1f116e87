"""AutoRound, scored in PyTorch with float activations."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from bench.llm.environments import ISOLATED, python, run
from bench.llm.subjects import CONTEXT, Score, Subject
from harness.arrays import Array
from harness.paths import cached

PEER = "auto-round-0.16.1"
# Its default number of steps. With 2 passages a step SmolLM2 takes 20 minutes of a core; its default is 8.
TUNING = {"iters": 200, "batch_size": 2}
# The bits and the group size of the blocks, with the bits to try for the embedding.
SETTINGS = {
    "smollm2": {(4, 64): (4, 5, 8)},
    "distilgpt2": {(4, 128): (4, 5, 6)},
}


def scores(subject: Subject) -> Iterator[tuple[str, Score]]:
    for (bits, group), tables in SETTINGS[subject.name].items():
        options = {"bits": bits, "group_size": group, **TUNING}
        name = "-".join(map(str, options.values()))
        for table in tables:
            score = subject.recall(PEER, f"{name}-{table}", partial(_measure, subject, name, options, table))
            yield f"AutoRound {bits} bits in groups of {group}, embedding {table} bits", score


def _tuned(subject: Subject, name: str, options: dict[str, int]) -> Path:
    def write(path: Path) -> None:
        tokens, tables = path.with_name("tokens.npy"), SETTINGS[subject.name][options["bits"], options["group_size"]]
        np.save(tokens, np.concatenate([ids for ids in subject.tokens("calib") if ids.size == CONTEXT]))
        run(python(), ISOLATED / "auto_round_blocks.py", subject.checkpoint, tokens, path, json.dumps(options), *tables)

    return cached(f"peers/{PEER}/{subject.name}/{name}", write)


def _packed_bytes(folder: Path, table_shape: tuple[int, ...]) -> int:
    """Count all but the embedding, and the zero points that the file holds though a symmetric grid needs none."""
    with safe_open(next(folder.rglob("model.safetensors")), "pt") as file:
        tensors = [file.get_tensor(name) for name in file.keys() if not name.endswith("qzeros")]  # noqa: SIM118
    return sum(tensor.nbytes for tensor in tensors if tensor.shape != table_shape)


def _measure(subject: Subject, name: str, options: dict[str, int], table_bits: int) -> Score:
    import torch
    import transformers

    folder = _tuned(subject, name, options)
    model = transformers.AutoModelForCausalLM.from_pretrained(subject.checkpoint, dtype="float32").requires_grad_(False)
    reference = subject.recall_logits(PEER, lambda: _logits(subject, model))
    weights, table = torch.load(folder / "weights.pt"), torch.load(folder / f"table-{table_bits}.pt")
    model.load_state_dict({key: weights[key] for key in model.state_dict()})
    model.get_input_embeddings().weight.copy_(table)
    # Each group has a float16 scale and a packed zero point.
    table_bytes = table.numel() * (table_bits + (16 + table_bits) / options["group_size"]) / 8
    return subject.score(_packed_bytes(folder, table.shape) + table_bytes, reference, _logits(subject, model))


def _logits(subject: Subject, model: Any) -> list[Array]:
    import torch

    return [model(torch.from_numpy(ids), use_cache=False).logits[0].numpy() for ids in subject.tokens("eval")]
