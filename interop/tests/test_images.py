"""Tensors made from image files, against Pillow and transformers."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from harness import graphs, ort
from harness.samples import image_files

RAW = ("--pixel-scale", 1)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    return tmp_path / "images"


@pytest.fixture
def tensors(qtool, tmp_path):
    """tensors(folder, input type, *flags) returns what a model with such an input is fed."""

    def run(folder, kind, *flags):
        model = graphs.save(graphs.parse(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"), tmp_path / "m.onnx")
        return [feed["y"][0] for feed in qtool.outputs(model, folder, *flags)]

    return run


def scene(rng, width=67, height=45):
    """Smooth colours with fine noise, so that both misplaced and unfiltered pixels show."""
    coarse = Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8)).resize((width, height))
    return Image.fromarray((np.asarray(coarse) + rng.normal(0, 25, (height, width, 3))).clip(0, 255).astype(np.uint8))


def distance(got, image):
    want = np.asarray(image, np.float64)
    assert got.shape == want.shape
    return np.abs(got - want)


def test_lossless_forms_equal_pillow(tensors, folder, rng):
    image = scene(rng)
    alpha = image.copy()
    alpha.putalpha(scene(rng).convert("L"))
    alpha.putpixel((0, 0), (200, 100, 50, 0))
    forms = [(mode, "png", image.convert(mode), {}) for mode in ("RGB", "L", "1", "P")]
    forms += [(mode, "PNG", alpha.convert(mode), {}) for mode in ("RGBA", "LA")]
    forms += [("clear", "png", image.convert("P"), {"transparency": bytes(range(256))})]
    forms += [(mode, "bmp", image.convert(mode), {}) for mode in ("RGB", "L", "P")]
    forms += [(mode, "TIFF", alpha.convert(mode), {"compression": "tiff_lzw"}) for mode in ("RGB", "RGBA", "L")]
    for coding, zero in [("group3", 0), ("group3", 1), ("group4", 0), ("group4", 1)]:
        forms += [("fax", "tif", image.convert("1"), {"compression": coding, "tiffinfo": {262: zero}})]
    forms += [("CMYK", "tif", image.convert("CMYK"), {})]
    forms += [("RGBA", "webp", alpha, {"lossless": True, "exact": True})]
    paths = []
    for i, (name, extension, form, options) in enumerate(forms):
        paths.append(folder / f"part{i}" / f"{name}.{extension}")
        paths[-1].parent.mkdir()
        form.save(paths[-1], **options)
    for path, got in zip(paths, tensors(folder, "uint8[1,h,w,3]"), strict=True):
        assert distance(got, Image.open(path).convert("RGBA").convert("RGB")).max() == 0, path


@pytest.mark.parametrize("extension", ["png", "tif"])
def test_sixteen_bits_are_scaled_not_clipped(tensors, folder, rng, extension):
    deep = rng.integers(0, 65536, (9, 11), np.uint16)
    Image.fromarray(deep).save(folder / f"deep.{extension}")
    assert np.array_equal(tensors(folder, "uint8[1,1,h,w]")[0][0], deep >> 8)


@pytest.mark.parametrize(
    ("mode", "options", "cause"),
    [("RGB", {"big_tiff": True}, "BigTIFF"), ("RGB", {"compression": "jpeg"}, "compression"), ("F", {}, "format")],
)
def test_other_varieties_of_tiff_are_named(tensors, folder, rng, mode, options, cause):
    scene(rng).convert(mode).save(folder / "a.tif", **options)
    with pytest.raises(AssertionError, match=f"qtool: .*a.tif: .*{cause}"):
        tensors(folder, "uint8[1,h,w,3]")


def test_lossy_forms_are_close_to_pillow(tensors, folder, rng):
    image = scene(rng)
    forms = [("jpg", image, {"subsampling": s}) for s in (0, 1, 2)]
    forms += [("JPEG", image, {"progressive": True}), ("webp", image, {})]
    forms += [("jpeg", image.convert(mode), {}) for mode in ("L", "CMYK")]
    for i, (extension, form, options) in enumerate(forms):
        form.save(folder / f"{i}.{extension}", **options)
    for path, got in zip(sorted(folder.iterdir()), tensors(folder, "uint8[1,h,w,3]"), strict=True):
        difference = distance(got, Image.open(path).convert("RGB"))
        assert difference.max() <= 4, path
        assert difference.mean() < 0.5, path


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "lanczos"])
def test_resizing_is_within_one_level(tensors, folder, rng, name):
    sizes = [(67, 45), (400, 31), (13, 290), (1, 1), (48, 40), (96, 80), (33, 20), (64, 60), (100, 100), (56, 50)]
    images = [scene(rng, *size) for size in sizes]
    for i, image in enumerate(images):
        image.save(folder / f"{i}.png")
    for image, got in zip(images, tensors(folder, "float[1,40,48,3]", *RAW, "--resize-filter", name), strict=True):
        assert distance(got, image.resize((48, 40), Image.Resampling[name.upper()])).max() <= 1, image.size


@pytest.mark.parametrize("extension", ["png", "jpg", "webp", "tiff"])
def test_exif_orientation(tensors, folder, rng, extension):
    image = scene(rng, 24, 16).convert("L")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        image.convert("RGB").save(folder / f"{orientation}.{extension}", exif=exif, lossless=True)
    for path, got in zip(sorted(folder.iterdir()), tensors(folder, "uint8[1,h,w,3]"), strict=True):
        assert distance(got, ImageOps.exif_transpose(Image.open(path))).max() <= 1, path
    assert {got.shape for got in tensors(folder, "uint8[1,h,w,3]", "--ignore-exif")} == {(16, 24, 3)}


def test_imagenet_preset(tensors, folder, rng):
    image = scene(rng, 500, 375)
    image.save(folder / "a.png")
    (got,) = tensors(folder, "float[n,224,224,3]", "--preprocess", "imagenet")
    want = image.resize((341, 256), Image.Resampling.BILINEAR).crop((58, 16, 282, 240))
    assert distance(255 * (got * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406]), want).max() <= 1


@pytest.mark.full
def test_imagenet_preset_equals_torchvision(tensors, folder, rng):
    from torchvision import transforms

    mean, deviation = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    reference = transforms.Compose([*steps, transforms.Normalize(mean, deviation)])
    images = [scene(rng, *size) for size in [(500, 375), (333, 500), (259, 256), (256, 261), (90, 70)]]
    for i, image in enumerate(images):
        image.save(folder / f"{i}.png")
    for image, got in zip(images, tensors(folder, "float[n,3,h,w]", "--preprocess", "imagenet"), strict=True):
        assert distance(got, reference(image).numpy()).max() < 1.01 / 255 / max(deviation), image.size


def test_photographs_are_close_to_pillow(tensors):
    paths = image_files("photos", "calib")
    results = tensors(paths[0].parent, "uint8[1,h,w,3]", "--ignore-exif", "--samples", 25)
    for path, got in zip(paths[::5], results, strict=True):
        assert distance(got, Image.open(path).convert("RGB")).mean() < 0.5, path


def test_yolo_preset_letterboxes(tensors, folder, rng):
    image = scene(rng, 200, 90)
    image.save(folder / "wide.png")
    want = Image.new("RGB", (64, 64), (114, 114, 114))
    # OpenCV's INTER_LINEAR, which Ultralytics uses, is ONNX's linear Resize: neither antialiases.
    text = 'g (float[90,200,3] x) => (float[29,64,3] y) { y = Resize<mode="linear">(x, , , sizes) }'
    (small,) = ort.run(graphs.parse(text, sizes=[29, 64, 3]), [{"x": np.asarray(image, np.float32)}])
    want.paste(Image.fromarray(small["y"].round().astype(np.uint8)), (0, 17))
    (got,) = tensors(folder, "float[1,3,64,64]", "--preprocess", "yolo", "--channels", "bgr")
    assert distance(255 * got[::-1].transpose(1, 2, 0), want).max() <= 1


def test_grey_with_padding_on_the_right(tensors, folder, rng):
    image = scene(rng, 60, 32)
    image.save(folder / "line.png")
    flags = ("--image-size", "16x50", "--resize", "pad", "--pad-value", 127.5, "--mean", 127.5, "--std", 127.5)
    ((got,),) = tensors(folder, "float[n,1,16,w]", *flags)
    want = image.convert("L").resize((30, 16), Image.Resampling.BILINEAR)
    assert distance(127.5 * (got[:, :30] + 1), want).max() <= 1
    assert np.array_equal(got[:, 30:], np.zeros((16, 20)))


PROCESSORS = {
    "ViTImageProcessor": {"size": {"height": 40, "width": 48}},
    "CLIPImageProcessor": {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}},
    "BitImageProcessor": {"size": {"shortest_edge": 58}, "crop_size": {"height": 56, "width": 56}},
    "ConvNextImageProcessor": {"size": {"shortest_edge": 56}, "crop_pct": 0.875},
    "DeiTImageProcessor": {"size": {"height": 37, "width": 37}, "crop_size": {"height": 32, "width": 32}},
    "LevitImageProcessor": {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}},
    "MobileViTImageProcessor": {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}},
}


@pytest.mark.full
@pytest.mark.parametrize("name", PROCESSORS)
def test_preprocessor_config_equals_transformers(tensors, folder, tmp_path, rng, name):
    import transformers

    processor = getattr(transformers, name)(**PROCESSORS[name])
    processor.save_pretrained(tmp_path)
    config = tmp_path / "preprocessor_config.json"
    level = 1.01 / 255 / min(json.loads(config.read_text()).get("image_std") or [1])
    images = [scene(rng, *size) for size in [(150, 101), (77, 130), (20, 20)]]
    for i, image in enumerate(images):
        image.save(folder / f"{i}.png")
    for image, got in zip(images, tensors(folder, "float[n,c,h,w]", "--preprocess", config), strict=True):
        assert distance(got, processor(image)["pixel_values"][0]).max() < level, image.size


@pytest.mark.full
@pytest.mark.parametrize("family", ["Owlv2", "Donut", "Nougat", "Swin2SR"])
def test_a_step_that_is_not_followed_is_named(tensors, folder, tmp_path, rng, family):
    import transformers

    getattr(transformers, family + "ImageProcessor")().save_pretrained(tmp_path)
    scene(rng).save(folder / "0.png")
    with pytest.raises(AssertionError, match=r"do_pad.* is not supported"):
        tensors(folder, "float[n,3,h,w]", "--preprocess", tmp_path / "preprocessor_config.json")


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("size", [(67, 45), (200, 131), (8, 8)])
def test_restart_markers_change_no_pixel_of_a_progressive_jpeg(tensors, folder, rng, subsampling, size):
    image = scene(rng, *size)
    image.paste((9, 9, 9), (0, 0, size[0], size[1] // 3))
    for i, restarts in enumerate([{}, {"restart_marker_rows": 1}, *({"restart_marker_blocks": n} for n in (1, 7))]):
        image.save(folder / f"{i}.jpg", progressive=True, subsampling=subsampling, quality=92, **restarts)
    plain, *others = tensors(folder, "float[n,h,w,3]", *RAW)
    assert all(np.array_equal(plain, other) for other in others)
