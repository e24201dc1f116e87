"""to_gguf CHECKPOINT OUT.gguf writes a Llama or GPT-2 in float32. conda-forge's llama.cpp has no converter."""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import transformers


def describe(writer: Any, config: Any) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_theta)
        writer.add_rope_dimension_count(config.head_dim)


def add_tokenizer(writer: Any, checkpoint: Path, config: Any) -> None:
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text())
    vocabulary, added = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre({"gpt2": "gpt-2", "llama": "smollm"}[config.model_type])
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(writer)


def add_tensors(writer: Any, model: Any) -> None:
    config = model.config
    architecture = {"gpt2": gguf.MODEL_ARCH.GPT2, "llama": gguf.MODEL_ARCH.LLAMA}[config.model_type]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        values = parameter.detach()
        if isinstance(model.get_submodule(name.rpartition(".")[0]), transformers.Conv1D):
            values = values.t()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring channels, where transformers pairs the two halves of a head.
            values = values.reshape(-1, 2, config.head_dim // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), values.contiguous().numpy())


def main(checkpoint: Path, output: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype="float32")
    writer = gguf.GGUFWriter(output, model.config.model_type)
    describe(writer, model.config)
    add_tokenizer(writer, checkpoint, model.config)
    add_tensors(writer, model)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
