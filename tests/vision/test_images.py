"""Image files as people have them, and the native transforms against their Python versions."""

import io
import pickle
import random

import numpy as np
import pytest
from PIL import Image, ImageFile

import rushlight as rl
from rushlight import _C
from rushlight.vision import _reading
from rushlight.vision import io as image_io
from rushlight.vision import transforms as T
from rushlight.vision.datasets import ImageFolder
from rushlight.vision.transforms import _native
from vision_files import NATIVE, encoded, every_kind, folder_of, picture, png_of, write_files


def in_python(transform):
    return lambda image: transform(image)


BOTH_WAYS = pytest.mark.parametrize("way", [T.PILToTensor(), in_python(T.PILToTensor())], ids=["native", "pillow"])


def by_pillow(data, mode="RGB"):
    return np.atleast_3d(Image.open(io.BytesIO(data)).convert(mode)).transpose(2, 0, 1)


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (17, 40), (70, 33)], ids=str)
def test_the_native_decoders_give_pillows_bits_by_themselves(size, monkeypatch):
    monkeypatch.delattr(_reading, "opened")
    pipeline = _native.plan(T.PILToTensor(), 3).pipeline
    for name, data in every_kind(*size).items():
        expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGBA"))[..., :3].transpose(2, 0, 1)
        np.testing.assert_array_equal(pipeline.single((name, data)), expected, name)


def assert_twins_agree(dataset, transform, seed=0):
    assert not _native.plan(transform, 3).rest
    results = []
    for dataset.transform in transform, in_python(transform):
        rl.manual_seed(seed)
        results.append([image for image, _ in dataset] + [rl.rand(1)])
    for native, python, name in zip(*results, [*dataset.samples, "the next draw"], strict=True):
        np.testing.assert_array_equal(native, python, str(name), strict=True)


def test_decoding_only_a_crop_changes_no_bit(tmp_path):
    dataset = folder_of(tmp_path, {name: data for name, data in every_kind(101, 83).items() if name.endswith("jpg")})
    for seed in range(25):
        size = random.Random(seed).randint(1, 83), random.Random(-seed - 99).choice([1, 2, 7, 16, 30, 60, 101])
        assert_twins_agree(dataset, T.Compose([T.RandomCrop(size), T.PILToTensor()]), seed)


@pytest.mark.parametrize("source", NATIVE)
def test_native_transforms_equal_the_python_ones(tmp_path, source):
    sizes = (41, 30), (19, 52), (32, 32), (5, 7), (1, 1), (3, 104) if "max_size" in source else (2, 201)
    dataset = folder_of(tmp_path, {f"{size}.png": encoded(picture(*size), "PNG") for size in sizes})
    assert_twins_agree(dataset, T.Compose([eval(source, dict(vars(T))), T.ToTensor(), T.Normalize(0.4, 0.3)]))


def test_what_has_no_twin_runs_in_python(tmp_path):
    class Tall(T.Resize):
        def forward(self, img):
            return img.resize((2, 9))

    dataset = folder_of(tmp_path, {"a.png": encoded(picture(8, 8), "PNG")})
    assert isinstance(dataset[0][0], Image.Image)
    for first, shape in (Tall(4), (3, 9, 2)), (T.Pad(-1), (3, 6, 6)), (T.Resize(4), (3, 4, 4)):
        dataset.transform = T.Compose([first, T.ToTensor(), lambda x: x - 5])
        assert dataset[0][0].shape == shape and dataset[0][0].max() < 0
    first.size = 5
    assert pickle.loads(pickle.dumps(first)).size == dataset[0][0].shape[1] == 5


@BOTH_WAYS
def test_names_and_strays(tmp_path, way):
    image = encoded(picture(9, 7))
    names = ["café crème/A 1.JPG", "café crème/deeper/é.Jpeg", "zebra/\udce9.jpg"]
    strays = [
        ".DS_Store",
        "zebra/.DS_Store",
        "zebra/Thumbs.db",
        "zebra/._1.jpg",
        ".ipynb_checkpoints/1.jpg",
        "__MACOSX/1.jpg",
    ]
    write_files(tmp_path, {**dict.fromkeys(names, image), **dict.fromkeys([*strays, "zebra/notes.txt"], b"junk")})
    (tmp_path / "zebra" / "circle").symlink_to(tmp_path)
    dataset = ImageFolder(tmp_path, way)
    assert dataset.classes == ["café crème", "zebra"]
    assert dataset.samples == [(str(tmp_path / name), label) for name, label in zip(names, [0, 0, 1], strict=True)]
    for found, _ in dataset:
        np.testing.assert_array_equal(found, by_pillow(image))


@BOTH_WAYS
@pytest.mark.parametrize("colour_type, channels", [(4, [0, 0, 0]), (2, [0, 1, 2]), (6, [0, 1, 2])])
def test_sixteen_bit_images_of_several_channels_keep_their_high_byte(tmp_path, way, colour_type, channels):
    samples = np.random.default_rng(0).integers(65536, size=(5, 6, {4: 2, 2: 3, 6: 4}[colour_type]))
    [(found, _)] = folder_of(tmp_path, {"a.png": png_of(samples, colour_type)}, way)
    np.testing.assert_array_equal(found.permute(1, 2, 0), samples[..., channels] >> 8)


@BOTH_WAYS
def test_other_formats_go_through_pillow(tmp_path, way):
    files = {
        f"{form}.{end}": encoded(picture(9, 7), form) for form, end in [("BMP", "bmp"), ("GIF", "png"), ("WEBP", "jpg")]
    }
    for (found, _), (name, data) in zip(folder_of(tmp_path, files, way), files.items(), strict=True):
        np.testing.assert_array_equal(found, by_pillow(data))
        np.testing.assert_array_equal(image_io.read_image(tmp_path / "class" / name), by_pillow(data))


JPEG, PNG = encoded(picture(64, 200)), encoded(picture(64, 64), "PNG")
SIZE_AT = JPEG.index(b"\xff\xc0") + 5
BAD = {
    "cut.jpg": (JPEG[:-300], "truncated"),
    "cut progressive.jpg": (encoded(picture(64, 64), progressive=True)[:-300], "truncated"),
    "cut.png": (PNG[:-300], "(?i)truncated"),
    "checksum.png": (PNG[:-13] + bytes([PNG[-13] ^ 1]) + PNG[-12:], "CRC|checksum"),
    "vast.jpg": (JPEG[:SIZE_AT] + b"\xf0\0\xf0\0" + JPEG[SIZE_AT + 4 :], "limit.* 178956970"),
    "vast.png": (png_of(np.zeros((1, 1, 1)), 0, (99999, 99999)), "limit.* 178956970"),
    "empty.jpg": (b"", "empty"),
    "page.jpg": (b"<html>Not Found</html>", "not an image"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_image_is_named(tmp_path, name):
    data, cause = BAD[name]
    dataset = folder_of(tmp_path, {name: data})
    # The crop lies above the damage.
    for dataset.transform in None, T.ToTensor(), T.Compose([T.CenterCrop(2), T.ToTensor()]):
        for read in lambda: dataset[0], lambda: image_io.read_image(dataset.samples[0][0]):
            with pytest.raises(OSError, match=cause) as caught:
                read()
            assert name in str(caught.value)


@BOTH_WAYS
def test_pillows_switch_for_truncated_images_is_honoured(tmp_path, way, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    [(found, _)] = folder_of(tmp_path, {"a.jpg": JPEG[:-300]}, way)
    np.testing.assert_array_equal(found, by_pillow(JPEG[:-300]))


def test_mutated_images_give_pixels_or_an_error():
    chance, refused = random.Random(0), 0
    pipeline = _C.ImagePipeline([("random_resized_crop", ((4, 4), (0.1, 1), (1, 1), "bilinear"))], None, (13, 0))
    for name, data in every_kind(40, 40).items():
        for _ in range(30):
            mutant = bytearray(data)
            mutant[chance.randrange(4, len(data))] ^= 1 << chance.randrange(7)
            try:
                assert pipeline.single((name, bytes(mutant))).shape == (3, 4, 4)
            except OSError:
                refused += 1
    assert 100 < refused < 700


def test_io_round_trips_and_turns_upright(tmp_path):
    from PIL import ImageOps

    image = T.PILToTensor()(picture(9, 6))
    image_io.write_png(image, tmp_path / "a.png")
    assert image_io.decode_png(image_io.read_file(tmp_path / "a.png")).equal(image)
    assert image_io.decode_jpeg([image_io.encode_jpeg(image)], "gray")[0].shape == (1, 6, 9)
    for orientation in range(1, 9):
        (exif := Image.Exif())[274] = orientation
        picture(9, 6).save(tmp_path / "b.jpg", exif=exif)
        upright = T.PILToTensor()(ImageOps.exif_transpose(Image.open(tmp_path / "b.jpg")))
        assert image_io.read_image(tmp_path / "b.jpg", apply_exif_orientation=True).equal(upright)


@pytest.mark.parametrize(
    "source, error, message",
    [
        ("Resize(0)", ValueError, "positive"),
        ("Resize((2, 3, 4))", ValueError, "1 or 2 values"),
        ("Resize('big')", TypeError, "integer"),
        ("Resize(8, max_size=8)", ValueError, "greater"),
        ("Resize(8, 'bilinear')", TypeError, "InterpolationMode"),
        ("RandomCrop(9)", ValueError, r"\(9, 9\) is larger than the image, of size \(7, 8\)"),
        ("RandomResizedCrop(4, scale=(1, 0.5))", ValueError, "scale"),
        ("Pad(1, padding_mode='wrap')", ValueError, "padding_mode"),
        ("Pad(1, (1, 2))", ValueError, "2 values, but the image has 3"),
        ("ColorJitter(hue=0.6)", ValueError, "hue"),
        ("ColorJitter(-1)", ValueError, "brightness"),
        ("RandomRotation(-5)", ValueError, "degrees"),
        ("Grayscale(2)", ValueError, "1 or 3"),
        ("Normalize(0, 1)", TypeError, "floating-point tensor"),
        ("Compose([ToTensor(), Normalize(0, (1, 0, 1))])", ValueError, "zero"),
        ("Compose([Grayscale(), ToTensor(), Normalize((0, 0, 0), 1)])", RuntimeError, "3 values, but the image has 1"),
    ],
)
def test_bad_settings_are_refused_both_ways(tmp_path, source, error, message):
    dataset = folder_of(tmp_path, {"a.png": encoded(picture(8, 7), "PNG")})
    for way in (lambda transform: transform), in_python:
        with pytest.raises(error, match=message):
            dataset.transform = way(T.Compose([eval(source, dict(vars(T))), T.ToTensor()]))
            dataset[0]
