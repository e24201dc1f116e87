"""Writes the node tests of an onnx that builds them on demand. Only the second environment runs this, as a script."""

import sys
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests


def _serialized(value: Any, info: onnx.ValueInfoProto) -> bytes:
    if isinstance(value, onnx.TensorProto):
        return bytes(value.SerializeToString())
    writers: dict[str, Any] = {"sequence_type": numpy_helper.from_list, "optional_type": numpy_helper.from_optional}
    write = writers.get(info.type.WhichOneof("value"), numpy_helper.from_array)
    return bytes(write(value, info.name).SerializeToString())


def write_all(folder: Path) -> None:
    """Lay the cases out as older packages of onnx ship them."""
    for case in load_model_tests(kind="node"):
        assert case.model
        assert case.data_sets
        ends = {"input": case.model.graph.input, "output": case.model.graph.output}
        for k, arrays in enumerate(case.data_sets):
            data = folder / case.name / f"test_data_set_{k}"
            data.mkdir(parents=True, exist_ok=True)
            for (side, infos), values in zip(ends.items(), arrays, strict=True):
                for j, value in enumerate(values):
                    (data / f"{side}_{j}.pb").write_bytes(_serialized(value, infos[j]))
        onnx.save(case.model, folder / case.name / "model.onnx")


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
