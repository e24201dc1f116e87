"""Arrays as NumPy and safetensors save them, and real models from photographs and sentences."""

import numpy as np
import onnx
from safetensors.numpy import save_file

from harness import ort, samples, zoo
from harness.arrays import worst_sqnr
from harness.paths import REPO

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


def assert_close_on_other_samples(name, quantized, least_db):
    ort.check(quantized)
    model = zoo.MODELS[name]
    feeds = model.data.feeds("eval", 8)
    assert worst_sqnr(ort.run(model.path, feeds), ort.run(quantized, feeds, exact=True)) > least_db


def test_resnet18_from_a_folder_of_photographs(qtool, tmp_path):
    flags = ("--data", samples.image_files("photos", "calib")[0].parent, "--preprocess", "imagenet", "--samples", 16)
    qtool("quantize", zoo.MODELS["resnet18"].path, *flags, "-o", tmp_path / "out.onnx")
    assert_close_on_other_samples("resnet18", tmp_path / "out.onnx", 15)


def test_minilm_from_a_file_of_sentences(qtool, tmp_path):
    flags = ("--data", zoo.text_file("sentences", "calib"), "--tokenizer", zoo.tokenizer(zoo.MINILM), "--samples", 16)
    qtool("quantize", zoo.MODELS["minilm"].path, *flags, "-o", tmp_path / "out.onnx")
    assert_close_on_other_samples("minilm", tmp_path / "out.onnx", 10)
