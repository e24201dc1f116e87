"""The other quantizers, each used as its own documentation recommends.

`python -m harness.peers MinMax|NNCF MODEL DATA OUTPUT` runs one alone, as a process that the benchmark can time.
"""

import contextlib
import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process

from harness.arrays import Feed, load_feed

_PER_CHANNEL_OPSET = 13


class _Reader:
    """Streams a folder of feeds to ONNX Runtime's calibrators."""

    def __init__(self, folder: Path) -> None:
        self._files = sorted(folder.iterdir())
        self._rest: Iterator[Path] = iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._rest = iter(self._files[start_index:end_index])

    def get_next(self) -> Feed | None:
        path = next(self._rest, None)
        return None if path is None else load_feed(path)


def _upgraded(model: Path) -> onnx.ModelProto:
    """Load a model, fit for per-channel quantization and with its weights open to constant folding."""
    proto = onnx.load(model)
    weights = {tensor.name for tensor in proto.graph.initializer}
    for value in [value for value in proto.graph.input if value.name in weights]:
        proto.graph.input.remove(value)
    if next(o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")) < _PER_CHANNEL_OPSET:
        proto.ir_version = max(proto.ir_version, 7)
        return onnx.version_converter.convert_version(proto, _PER_CHANNEL_OPSET)
    return proto


def pre_process(model: Path, output: Path) -> Path:
    """Fold constants and BatchNormalization and infer shapes, as ONNX Runtime asks before quantization."""
    output = output.resolve()
    onnx.save(_upgraded(model), output)
    try:
        # When symbolic inference gives up, it leaves a copy of the model in the working folder.
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            quant_pre_process(output, output)
    except Exception as error:  # symbolic inference gives up with a bare Exception
        logging.info("pre-processing %s without symbolic shapes: %s", model.name, error)
        quant_pre_process(output, output, skip_symbolic_shape=True)
    return output


def quantize_static(model: Path, data: Path, output: Path, **settings: Any) -> Path:
    """Pre-process a model and give it to quantize_clean."""
    with tempfile.TemporaryDirectory() as scratch:
        return quantize_clean(pre_process(model, Path(scratch) / "clean.onnx"), data, output, **settings)


def quantize_clean(
    model: Path,
    data: Path,
    output: Path,
    *,
    method: str = "MinMax",
    reduce_range: bool = False,
    signed: bool = False,
    weighted_only: bool = False,
) -> Path:
    """Quantize with ONNX Runtime: QDQ, per-channel int8 weights, and uint8 activations unless signed.

    weighted_only suits transformers: it leaves masks, normalisations and the results of products in float.
    """
    options: dict[str, object] = {}
    if weighted_only:
        options["OpTypesToExcludeOutputQuantization"] = ["Gemm", "MatMul"]
    if method != "MinMax":
        # Histograms otherwise hold every activation of every sample, and need all samples to have one shape.
        options["CalibStridedMinMax"] = 1
    quantization.quantize_static(
        model,
        output,
        _Reader(data),
        per_channel=True,
        reduce_range=reduce_range,
        activation_type=quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8,
        op_types_to_quantize=["Conv", "Gather", "Gemm", "MatMul"] if weighted_only else None,
        calibrate_method=quantization.CalibrationMethod[method],
        extra_options=options,
    )
    return output


def quantize_dynamic(model: Path, output: Path, *, reduce_range: bool = False) -> Path:
    """Quantize the matrix products and embeddings with ONNX Runtime, with ranges that are found on every run.

    Convolutions stay float, since ConvInteger is several times slower than they are.
    """
    with tempfile.TemporaryDirectory() as scratch:
        quantization.quantize_dynamic(
            pre_process(model, Path(scratch) / "clean.onnx"),
            output,
            op_types_to_quantize=["Gather", "Gemm", "MatMul"],
            per_channel=True,
            reduce_range=reduce_range,
        )
    return output


def nncf_quantize(
    model: Path, data: Path, output: Path, *, transformer: bool = False, reduce_range: bool = False
) -> Path:
    """Quantize with NNCF, with asymmetric activations and its bias correction."""
    with tempfile.TemporaryDirectory() as scratch:
        clean = pre_process(model, Path(scratch) / "clean.onnx")
        return nncf_quantize_clean(clean, data, output, transformer=transformer, reduce_range=reduce_range)


def nncf_quantize_clean(
    model: Path, data: Path, output: Path, *, transformer: bool = False, reduce_range: bool = False
) -> Path:
    """Do the same for a model that has been pre-processed."""
    import nncf

    files = sorted(data.iterdir())
    quantized = nncf.quantize(
        onnx.load(model),
        nncf.Dataset(files, load_feed),
        subset_size=len(files),
        preset=nncf.QuantizationPreset.MIXED,
        model_type=nncf.ModelType.TRANSFORMER if transformer else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE if reduce_range else None
        ),
    )
    onnx.save(quantized, output)
    return output


if __name__ == "__main__":
    (nncf_quantize_clean if sys.argv[1] == "NNCF" else quantize_clean)(*map(Path, sys.argv[2:]))
