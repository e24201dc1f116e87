"""Exports pretrained models from huggingface.co, some with each of PyTorch's two exporters."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers

from harness import samples, zoo
from harness.arrays import Feed

_IMAGE = {"input": np.zeros((1, 3, 224, 224), np.float32)}
_TOKEN_AXES = {0: "batch", 1: "sequence"}


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Gives a model a forward method that takes and returns plain tensors."""

    def __init__(self, model: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.model, *inputs)


def _export(model: Any, path: Path, example: Feed, outputs: Sequence[str], **options: Any) -> None:
    inputs = tuple(torch.from_numpy(value) for value in example.values())
    with torch.no_grad():
        torch.onnx.export(model.eval(), inputs, str(path), input_names=list(example), output_names=outputs, **options)


def _traced(model: Any, path: Path, example: Feed, outputs: Sequence[str], axes: Mapping[str, Any]) -> None:
    """Use the TorchScript exporter, with the given axes dynamic."""
    _export(model, path, example, outputs, dynamo=False, opset_version=17, dynamic_axes=axes)


def _dynamo(model: Any, path: Path, example: Feed, outputs: Sequence[str]) -> None:
    """Use the torch.export exporter, with static shapes."""
    _export(model, path, example, outputs, dynamo=True, external_data=False, verbose=False)


def _classifier(make: Callable[[], Any], path: Path, *, dynamo: bool) -> None:
    if dynamo:
        _dynamo(make(), path, _IMAGE, ["logits"])
    else:
        _traced(make(), path, _IMAGE, ["logits"], {"input": {0: "batch"}, "logits": {0: "batch"}})


def _pretrained(name: str) -> Callable[[], Any]:
    return lambda: timm.create_model(f"hf_hub:timm/{name}", pretrained=True)


def _vit() -> Any:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return _Flat(model, lambda m, image: m(image).logits)


def _detr(path: Path) -> None:
    model = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", use_pretrained_backbone=False
    )
    axes = {"input": {0: "batch", 2: "height", 3: "width"}}
    _traced(_Flat(model, lambda m, image: m(image)[:2]), path, _IMAGE, ["logits", "boxes"], axes)


def _distilbert_sst2(path: Path) -> None:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(zoo.SST2, attn_implementation="eager")
    example = dict.fromkeys(("input_ids", "attention_mask"), np.ones((1, 8), np.int64))
    axes = dict.fromkeys(example, _TOKEN_AXES) | {"logits": {0: "batch"}}
    _traced(_Flat(model, lambda m, ids, mask: m(ids, mask).logits), path, example, ["logits"], axes)


def _causal_step(model: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
    # The mask is built here because the way in which transformers builds it cannot be traced.
    keys = torch.arange(mask.shape[1])
    queries = keys[past[0].shape[2] :]
    visible = (keys[None] <= queries[:, None])[None, None] & (mask[:, None, None] != 0)
    bias = torch.where(visible, 0.0, torch.finfo(torch.float32).min)
    cache = transformers.DynamicCache.from_legacy_cache(tuple(zip(past[::2], past[1::2], strict=True)))
    result = model(input_ids=ids, attention_mask=bias, position_ids=positions, past_key_values=cache, use_cache=True)
    return result.logits, *itertools.chain.from_iterable(result.past_key_values.to_legacy_cache())


def _causal(repo: str, path: Path) -> None:
    """Export one graph for both the prompt and later steps, with the key-value cache passed in and out."""
    model = transformers.AutoModelForCausalLM.from_pretrained(repo, attn_implementation="eager", dtype=torch.float32)
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    past, present = (samples.cache_names(prefix, config.num_hidden_layers) for prefix in ("past_key_values", "present"))
    example = {
        "input_ids": np.ones((1, 3), np.int64),
        "attention_mask": np.ones((1, 5), np.int64),
        "position_ids": np.arange(2, 5)[None],
    } | {name: np.zeros((1, heads, 2, config.hidden_size // config.num_attention_heads), np.float32) for name in past}
    axes = (
        dict.fromkeys(("input_ids", "position_ids", "logits"), _TOKEN_AXES)
        | {"attention_mask": {0: "batch", 1: "total_sequence"}}
        | {name: {0: "batch", 2: "past_sequence"} for name in past}
        | {name: {0: "batch", 2: "total_sequence"} for name in present}
    )
    _traced(_Flat(model, _causal_step), path, example, ["logits", *present], axes)


def _whisper() -> Any:
    return transformers.WhisperForConditionalGeneration.from_pretrained(
        "openai/whisper-tiny", attn_implementation="eager"
    )


def _whisper_encoder(path: Path) -> None:
    encoder = _Flat(_whisper().model.encoder, lambda m, features: m(features).last_hidden_state)
    _dynamo(encoder, path, {"input_features": np.zeros((1, 80, 3000), np.float32)}, ["last_hidden_state"])


def _whisper_step(model: Any, ids: Any, audio: Any) -> Any:
    bias = torch.full((ids.shape[1], ids.shape[1]), torch.finfo(torch.float32).min).triu(1)[None, None]
    hidden = model.model.decoder(ids, attention_mask=bias, encoder_hidden_states=audio, use_cache=False)
    return model.proj_out(hidden.last_hidden_state)


def _whisper_decoder(path: Path) -> None:
    example: Feed = {
        "input_ids": np.ones((1, 4), np.int64),
        "encoder_hidden_states": np.zeros((1, 1500, 384), np.float32),
    }
    axes = {"input_ids": _TOKEN_AXES, "encoder_hidden_states": {0: "batch"}, "logits": _TOKEN_AXES}
    _traced(_Flat(_whisper(), _whisper_step), path, example, ["logits"], axes)


EXPORTS: dict[str, Callable[[Path], None]] = {
    "resnet18": partial(_classifier, _pretrained("resnet18.a1_in1k"), dynamo=False),
    "resnet50": partial(_classifier, _pretrained("resnet50.a1_in1k"), dynamo=True),
    "mobilenetv3_small": partial(_classifier, _pretrained("mobilenetv3_small_100.lamb_in1k"), dynamo=False),
    "efficientnet_b0": partial(_classifier, _pretrained("efficientnet_b0.ra_in1k"), dynamo=False),
    "convnext_tiny": partial(_classifier, _pretrained("convnext_tiny.fb_in1k"), dynamo=False),
    "vit": partial(_classifier, _vit, dynamo=True),
    "detr": _detr,
    "mobilenetv2": partial(_classifier, _pretrained("mobilenetv2_100.ra_in1k"), dynamo=False),
    "regnety_002": partial(_classifier, _pretrained("regnety_002.pycls_in1k"), dynamo=True),
    "deit_tiny": partial(_classifier, _pretrained("deit_tiny_patch16_224.fb_in1k"), dynamo=False),
    "distilbert_sst2": _distilbert_sst2,
    "distilgpt2": partial(_causal, zoo.DISTILGPT2),
    "smollm2": partial(_causal, zoo.SMOLLM2),
    "whisper_encoder": _whisper_encoder,
    "whisper_decoder": _whisper_decoder,
}
