"""Judges quantized causal language models in ONNX Runtime, and runs its own weight-only quantizer."""

import logging
import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper
from scipy.special import log_softmax

from harness import ort, samples
from harness.arrays import Array, Feed


@dataclass(frozen=True)
class Fidelity:
    """How near a model's next-token distributions are to the float model's, as means over all positions."""

    divergence: float
    agreement: float
    perplexity: float


def logits(model: Path, feeds: Sequence[Feed]) -> list[Array]:
    """Return [positions, vocabulary] for each feed of one text."""
    session = ort.session(model, threads=1)
    return [session.run(["logits"], feed)[0][0] for feed in feeds]


def fidelity(reference: Sequence[Array], candidate: Sequence[Array], feeds: Sequence[Feed]) -> Fidelity:
    """Compare two models' logits on the same feeds."""
    divergence, agreed, surprise = [], [], []
    for want, got, feed in zip(reference, candidate, feeds, strict=True):
        p, q, following = log_softmax(want, axis=-1), log_softmax(got, axis=-1), feed["input_ids"][0, 1:]
        divergence.append((np.exp(p) * (p - q)).sum(axis=-1, dtype=np.float64))
        agreed.append(want.argmax(-1) == got.argmax(-1))
        surprise.append(-q[np.arange(len(following)), following])
    kl, agreement, loss = (float(np.concatenate(parts).mean()) for parts in (divergence, agreed, surprise))
    return Fidelity(kl, 100 * agreement, math.exp(loss))


def generate(model: Path, feed: Feed, count: int) -> list[int]:
    """Continue a prompt greedily, feeding one token at a time and the key-value cache."""
    session = ort.session(model, threads=1)
    names, tokens = [output.name for output in session.get_outputs()], []
    for _ in range(count):
        feed = samples.next_step(feed, dict(zip(names, session.run(names, feed), strict=True)))
        tokens.append(int(feed["input_ids"][0, 0]))
    return tokens


def write_large_model(path: Path, layers: int, width: int = 4096) -> Path:
    """Write a chain of square MatMuls with external data, holding one weight in memory at a time."""
    nodes, weights, rng = [], [], np.random.default_rng(0)
    side = path.with_name(f"{path.name}.data")
    with side.open("wb") as file:
        for i in range(layers):
            values = rng.standard_normal((width, width), np.float32) / np.float32(math.sqrt(width))
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=values.shape)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in {"location": side.name, "offset": file.tell(), "length": values.nbytes}.items():
                weight.external_data.add(key=key, value=str(value))
            values.tofile(file)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{i}", weight.name], [f"x{i + 1}"], f"layer{i}"))
    x, y = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["rows", width]) for i in (0, layers))
    graph = helper.make_graph(nodes, "large", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)
    return path


def peer_quantize(model: Path, output: Path, *, tables: bool = False) -> Path:
    """Round to the nearest of 4 bits, in blocks of 32 with zero points. With tables, that covers embeddings too."""
    from onnxruntime.quantization import matmul_nbits_quantizer as peer

    logging.disable(logging.WARNING)
    operators = ("MatMul", "Gather") if tables else ("MatMul",)
    config = peer.DefaultWeightOnlyQuantConfig(block_size=32, op_types_to_quantize=operators)
    loaded = onnx.load(model)
    if tables:  # it raises the opset number without converting the nodes
        loaded = onnx.version_converter.convert_version(loaded, 21)
    quantizer = peer.MatMulNBitsQuantizer(loaded, block_size=32, is_symmetric=False, algo_config=config)
    with redirect_stdout(sys.stderr):  # it prints its progress
        quantizer.process()
    onnx.save(quantizer.model.model, output)
    return output


if __name__ == "__main__":
    peer_quantize(Path(sys.argv[1]), Path(sys.argv[2]))
