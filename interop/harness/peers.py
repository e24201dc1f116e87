"""The other quantizers, each used as its own documentation recommends."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process

from harness.arrays import Feed, load_feed

_PER_CHANNEL_OPSET = 13
WEIGHTED_OPS = ("Conv", "Gemm", "MatMul", "Gather")
"""Limited to these, quantize_static leaves a transformer's masks and normalisations alone."""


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
    onnx.save(_upgraded(model), output)
    try:
        quant_pre_process(output, output)
    except Exception as error:  # symbolic inference gives up with a bare Exception
        logging.info("pre-processing %s without symbolic shapes: %s", model.name, error)
        quant_pre_process(output, output, skip_symbolic_shape=True)
    return output


def quantize_static(
    model: Path,
    data: Path,
    output: Path,
    *,
    method: str = "MinMax",
    reduce_range: bool = False,
    signed: bool = False,
    op_types: Sequence[str] | None = None,
) -> Path:
    """Pre-process and quantize with ONNX Runtime: QDQ, per-channel int8 weights, uint8 activations unless signed."""
    with tempfile.TemporaryDirectory() as scratch:
        quantization.quantize_static(
            pre_process(model, Path(scratch) / "clean.onnx"),
            output,
            _Reader(data),
            per_channel=True,
            reduce_range=reduce_range,
            activation_type=quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8,
            op_types_to_quantize=op_types and list(op_types),
            calibrate_method=quantization.CalibrationMethod[method],
            # Histograms otherwise hold every activation of every sample, and need all samples to have one shape.
            extra_options={} if method == "MinMax" else {"CalibStridedMinMax": 1},
        )
    return output


def nncf_quantize(model: Path, data: Path, output: Path, *, transformer: bool = False) -> Path:
    """Quantize with NNCF, with asymmetric activations and its bias correction."""
    import nncf

    files = sorted(data.iterdir())
    with tempfile.TemporaryDirectory() as scratch:
        quantized = nncf.quantize(
            onnx.load(pre_process(model, Path(scratch) / "clean.onnx")),
            nncf.Dataset(files, load_feed),
            subset_size=len(files),
            preset=nncf.QuantizationPreset.MIXED,
            model_type=nncf.ModelType.TRANSFORMER if transformer else None,
        )
    onnx.save(quantized, output)
    return output
