"""Images keep their values, and class folders their labels."""

import sys

import numpy as np
import pytest
from PIL import Image

import rushlight as rl
from rushlight.vision import io as image_io
from rushlight.vision import transforms as T
from rushlight.vision.datasets import ImageFolder, TarImages
from vision_files import encoded, folder_of, picture, png_of, tar_of, write_files

BOTH_WAYS = pytest.mark.parametrize("way", [T.PILToTensor(), T.Lambda(T.PILToTensor())], ids=["native", "pillow"])
PNG = encoded(Image.new("RGB", (4, 4), (9, 0, 0)), "PNG")
DEPTHS = np.array([[0, 200, 1500, 65535]], np.uint16)


def decoded(data, *arguments, **options):
    return image_io.decode_image(rl.tensor(list(data), dtype=rl.uint8), *arguments, **options)


@pytest.mark.parametrize("colours", [2, 3, 16, 256])
@pytest.mark.parametrize("form", ["PNG", "BMP", "TIFF"])
def test_a_palette_mask_decodes_to_its_class_numbers(form, colours):
    mask = Image.fromarray(np.array([[0, 1, colours - 1], [1, 0, 1]], np.uint8))
    mask.putpalette([part for number in range(colours) for part in (number, 128, 7)])
    data = encoded(mask, form)
    assert decoded(data).tolist() == [[[0, 1, colours - 1], [1, 0, 1]]]
    assert decoded(data, "RGB_ALPHA")[:, 0, 2].tolist() == [colours - 1, 128, 7, 255]


@pytest.mark.parametrize("form", ["PNG", "TIFF", "PPM"])
def test_a_16_bit_depth_map_keeps_its_values(form):
    data = encoded(Image.fromarray(DEPTHS), form)
    assert decoded(data).tolist() == decoded(data, "GRAY").tolist() == [DEPTHS.tolist()]
    assert decoded(data, "RGBA").tolist() == [DEPTHS.tolist()] * 3 + [[[65535] * 4]]


def test_a_float_depth_map_keeps_its_values():
    assert decoded(encoded(Image.fromarray(np.float32([[-1.5, 1e6]])), "TIFF")).tolist() == [[[-1.5, 1e6]]]


@pytest.mark.parametrize("mode, order", [("I;16", "<"), ("I;16L", "<"), ("I;16B", ">"), ("I;16N", "=")])
def test_a_16_bit_pillow_image_keeps_its_values(mode, order):
    image = Image.frombytes(mode, (4, 1), DEPTHS.astype(f"{order}u2").tobytes())
    tensors = T.ToTensor()(image), T.PILToTensor()(image), T.ToTensor()(DEPTHS)
    assert [tensor.tolist() for tensor in tensors] == [[DEPTHS.tolist()]] * 3
    assert {tensor.dtype for tensor in tensors} == {decoded(png_of(DEPTHS, 0)).dtype} == {rl.uint16}


def test_a_16_bit_image_is_scaled_and_resized():
    image, convert = decoded(png_of(DEPTHS, 0)), T.functional.convert_image_dtype
    for dtype in (rl.float32, rl.float16):
        np.testing.assert_allclose(convert(image, dtype)[0], DEPTHS / 65535, rtol=1e-3)
    assert convert(image, rl.uint8).tolist() == (DEPTHS // 256)[None].tolist()
    assert convert(convert(image, rl.float32), rl.uint16).equal(image)
    assert convert(convert(image, rl.uint64), rl.uint16).equal(image)
    assert np.array_equal(T.ToPILImage()(image), DEPTHS)
    edge = rl.tensor([[[0, 0, 65535, 65535]]], dtype=rl.uint16)
    row = T.Resize((1, 16), T.InterpolationMode.BICUBIC)(edge).flatten().tolist()
    assert row == sorted(row), "an overshoot wrapped around"


@BOTH_WAYS
def test_image_folder_keeps_dim_16_bit_images_and_warns_of_bright_ones(tmp_path, way):
    dataset = folder_of(tmp_path, {"a.png": png_of(np.array([[0, 3, 200, 255]]), 0), "b.png": png_of(DEPTHS, 0)}, way)
    assert dataset[0][0].tolist() == [[[0, 3, 200, 255]]] * 3
    with pytest.warns(UserWarning, match="above 255"):
        assert dataset[1][0].tolist() == [[[0, 200, 255, 255]]] * 3
    assert ImageFolder(tmp_path, loader=image_io.read_image)[1][0].tolist() == [DEPTHS.tolist()]


@BOTH_WAYS
@pytest.mark.parametrize("lost", [1, 5, 12])
def test_a_png_with_all_its_pixels_but_no_last_chunk_is_read(tmp_path, way, lost):
    assert folder_of(tmp_path, {"a.png": PNG[:-lost]}, way)[0][0][:, 3, 3].tolist() == [9, 0, 0]


def test_png_and_jpeg_files_need_no_pillow(monkeypatch):
    jpeg = encoded(picture(9, 7, mode="CMYK"))
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert decoded(PNG[:-12])[:, 3, 3].tolist() == [9, 0, 0]
    assert [len(decoded(jpeg, mode)) for mode in image_io.ImageReadMode] == [4, 1, 2, 3, 4]


def test_no_frame_or_page_is_dropped():
    first, *rest = (Image.new("RGB", (2, 1), (red, 0, 0)) for red in (10, 20, 30))
    assert decoded(encoded(first, "GIF", save_all=True, append_images=rest))[:, 0, 0, 0].tolist() == [10, 20, 30]
    with pytest.raises(OSError, match="holds 3 images"):
        decoded(encoded(first, "TIFF", save_all=True, append_images=rest))


@BOTH_WAYS
def test_postscript_is_never_run(tmp_path, way):
    files = {"cats/cat.jpg": encoded(Image.new("RGB", (4, 4)), "EPS")}
    with pytest.raises(OSError, match=r"cat\.jpg.*PostScript"):
        ImageFolder(write_files(tmp_path, files), way)[0]


def test_a_tiff_image_is_turned_upright_once():
    (exif := Image.Exif())[274] = 3
    data = encoded(Image.fromarray(np.uint8([[1, 2]])), "TIFF", exif=exif)
    assert decoded(data, apply_exif_orientation=True).tolist() == [[[2, 1]]]


def test_only_what_tools_leave_is_skipped(tmp_path):
    kept = dict.fromkeys([".NET/logo.png", "Java/.old/logo.png", "Java/.png"], PNG)
    left = [".git/a.png", ".Trash-1000/a.png", "__pycache__/a.pyc", "Java/.ipynb_checkpoints/a.png", "Java/._a.png"]
    files = kept | dict.fromkeys(left, b"junk")
    (tmp_path / "a.tar").write_bytes(tar_of(files))
    for dataset in ImageFolder(write_files(tmp_path / "in", files)), TarImages(tmp_path / "a.tar", shuffle=False):
        assert dataset.classes == [".NET", "Java"] and [label for _, label in dataset] == [0, 1, 1]
