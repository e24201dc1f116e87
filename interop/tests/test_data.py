"""Arrays as NumPy and safetensors save them, and shards run by GNU parallel."""

import shutil
import subprocess

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from harness import ort
from harness.paths import REPO, Missing

DEMO = REPO / "demo"


def write_forms(folder, images):
    """Save the same values in every way, and return the paths."""
    np.save(folder / "plain.npy", images)
    np.save(folder / "half.npy", images.astype(np.float16))
    np.save(folder / "big_endian.npy", images.astype(">f8"))
    np.save(folder / "fortran.npy", np.asfortranarray(images))
    np.save(folder / "feeds.npy", images[:, None])
    for version in (2, 3):
        with (folder / f"version{version}.npy").open("wb") as file:
            np.lib.format.write_array(file, images, version=(version, 0))
    np.savez(folder / "stored.npz", images)
    np.savez_compressed(folder / "packed.npz", image=np.asfortranarray(images), names=np.array([None], object))
    save_file({"image": images}, folder / "images.safetensors", metadata={"format": "np"})
    (folder / "files").mkdir()
    for i, image in enumerate(images[:, None]):
        np.save(folder / "files" / f"{i}.npy", image)
        (folder / "layout" / f"test_data_set_{i}").mkdir(parents=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(image), folder / "layout" / f"test_data_set_{i}" / "input_0.pb")
    return sorted(folder.iterdir())


def test_every_form_gives_the_same_model(qtool, tmp_path):
    images = np.load(DEMO / "calib.npz")["image"][:12].astype(np.float16).astype(np.float32)
    models = {}
    for data in write_forms(tmp_path, images):
        qtool("quantize", DEMO / "fashion.onnx", "--data", data, "-o", tmp_path / "out.onnx")
        models[data.name] = (tmp_path / "out.onnx").read_bytes()
    assert [name for name, model in models.items() if model != models["plain.npy"]] == []
    ort.check(tmp_path / "out.onnx")


def test_pickles_are_refused_with_advice(qtool, tmp_path):
    np.save(tmp_path / "dict.npy", {"image": np.zeros((1, 1, 28, 28))})
    done = qtool("run", DEMO / "fashion.onnx", "--data", tmp_path / "dict.npy", "-o", tmp_path / "o.npz", status=1)
    assert "numpy.savez" in done.stderr


@pytest.mark.parametrize("count", [4, 13])
def test_gnu_parallel_gives_the_model_of_one_run(qtool, tmp_path, count):
    if not shutil.which("parallel"):
        raise Missing("GNU parallel not found: install Debian's parallel")
    data = ("--data", DEMO / "calib.npz", "--samples", 12)
    prepared, stats = tmp_path / "prepared.onnx", tmp_path / "model.stats"
    qtool("prepare", DEMO / "fashion.onnx", *data, "-o", prepared)
    calibrate = (qtool.path, "calibrate", prepared, *data, "--jobs", 1, "--shard", f"{{}}/{count}")
    command = ("parallel", "-q", *calibrate, "-o", tmp_path / "shard-{}.stats", ":::", *range(1, count + 1))
    subprocess.run([str(word) for word in command], check=True)
    assert qtool("merge", *sorted(tmp_path.glob("shard-*.stats"), reverse=True), "-o", stats).stderr == ""
    qtool("convert", prepared, "--stats", stats, "-o", tmp_path / "sharded.onnx")
    qtool("quantize", DEMO / "fashion.onnx", *data, "-o", tmp_path / "whole.onnx")
    assert (tmp_path / "sharded.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
