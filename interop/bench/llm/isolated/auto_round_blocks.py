"""auto_round_blocks CHECKPOINT TOKENS.npy OUT OPTIONS TABLE_BITS... tunes a model's blocks with AutoRound.

OUT gets the packed model, its weights as floats, and the embedding rounded to each of TABLE_BITS. AutoRound leaves a
tied embedding in float, which would cost about as much as all the rest, so that goes through its plain rounding here.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from auto_round import AutoRound
from auto_round.data_type.int import quant_tensor_asym


def main(checkpoint: str, tokens: str, out: Path, options: dict[str, int], table_bits: list[int]) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype="float32")
    out.mkdir()
    for bits in table_bits:
        table = model.get_input_embeddings().weight.detach()
        torch.save(quant_tensor_asym(table, bits=bits, group_size=options["group_size"])[0], out / f"table-{bits}.pt")
    passages = torch.from_numpy(np.load(tokens))
    # Without amp it computes in float32, which is both quicker and more exact on a CPU that lacks bfloat16.
    tuner = AutoRound(
        model,
        transformers.AutoTokenizer.from_pretrained(checkpoint),
        dataset=list(passages.split(1)),
        nsamples=passages.shape[0],
        seqlen=passages.shape[1],
        device_map="cpu",
        amp=False,
        enable_torch_compile=False,
        low_cpu_mem_usage=False,
        **options,
    )
    tuned, _ = tuner.quantize()
    torch.save(tuned.state_dict(), out / "weights.pt")
    tuner.save_quantized(str(out / "packed"), format="auto_round")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), json.loads(sys.argv[4]), [int(bits) for bits in sys.argv[5:]])
