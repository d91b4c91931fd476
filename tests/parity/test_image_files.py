"""`vision.io` and the conversions of Pillow images, against torchvision's."""

import struct

import numpy as np
import pytest
from PIL import Image

import rushlight as rl
from rushlight import vision
from vision_files import encoded, every_kind, folder_of, picture, png_of

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding", "ignore:Palette images", "ignore:a grey image")

MODES = "UNCHANGED GRAY GRAY_ALPHA RGB RGB_ALPHA".split()
CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}


def assert_same(ours, theirs, note="", tolerance=0):
    assert str(ours.dtype) == str(theirs.dtype), note
    assert ours.shape == tuple(theirs.shape), note
    np.testing.assert_allclose(ours.double(), theirs.double(), rtol=0, atol=tolerance, err_msg=note)


def compare(data, modes, note="", tolerance=0, **options):
    stored = np.frombuffer(data, np.uint8).copy()
    for mode in modes:
        theirs = torchvision.io.decode_image(torch.tensor(stored), mode, **options)
        assert_same(vision.io.decode_image(rl.tensor(stored), mode, **options), theirs, f"{note} as {mode}", tolerance)


def random_png(colour_type, bits, **chunks):
    random = np.random.default_rng(bits)
    samples = random.integers(1 << bits, size=(9, 13, CHANNELS[colour_type]))
    samples[0] = samples[0, :, :1]
    samples[1, :3] = 1
    if colour_type == 3:
        opacities = {"tRNS": chunks.pop("tRNS")} if "tRNS" in chunks else {}
        chunks |= {"PLTE": random.bytes(3 << bits), **opacities}
    return png_of(samples, colour_type, bits=bits, **chunks)


def test_jpeg_files():
    for name, data in every_kind(33, 21).items():
        if data.startswith(b"\xff"):
            compare(data, ["UNCHANGED", "GRAY", "RGB"], name)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("colour_type", [0, 2, 4, 6])
def test_png_files(colour_type, bits):
    compare(data := random_png(colour_type, bits), MODES)
    compare(data[:-12], ["UNCHANGED"])
    if colour_type < 4:
        compare(random_png(colour_type, bits, tRNS=b"\0\1" * CHANNELS[colour_type]), MODES)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_png_files_with_a_palette_or_few_greys(bits):
    # Left out is what torchvision fills with stray values: packed indices, and alpha that the file does not have.
    compare(random_png(3, bits), ["GRAY", "RGB"] + ["UNCHANGED"] * (bits == 8))
    compare(random_png(3, bits, tRNS=b"\x07\x80"), MODES[bits < 8 :])
    compare(random_png(0, bits), ["UNCHANGED", "GRAY", "RGB"])


@pytest.mark.parametrize(
    "chunks", [{"gAMA": struct.pack(">I", gamma)} for gamma in (45455, 100000)] + [{"sRGB": b"\0"}]
)
def test_grey_follows_a_png_files_gamma(chunks):
    for colour_type in 2, 3, 6:
        compare(random_png(colour_type, 8, **chunks), ["UNCHANGED", "GRAY", "RGB"])
    # libpng's tables for 16 bits are coarser.
    compare(random_png(2, 16, **chunks), ["GRAY"], tolerance=256)


def test_gif_and_webp_files():
    first, *rest = (picture(9, 7, seed) for seed in range(3))
    compare(encoded(first, "GIF"), ["UNCHANGED", "RGB"])
    compare(encoded(first.convert("L"), "GIF"), ["UNCHANGED"])
    compare(encoded(first, "GIF", save_all=True, append_images=rest), ["UNCHANGED"])
    for mode in "RGB", "RGBA":
        compare(encoded(picture(9, 7, mode=mode), "WEBP", lossless=True), ["UNCHANGED", "RGB", "RGB_ALPHA"], mode)


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_exif_orientation(form):
    for orientation in range(10):
        (exif := Image.Exif())[274] = orientation
        for applied in False, True:
            data = encoded(picture(9, 6), form, exif=exif)
            compare(data, ["UNCHANGED"], str(orientation), apply_exif_orientation=applied)


@pytest.mark.parametrize("mode", "1 L LA La P PA RGB RGBA RGBa RGBX CMYK YCbCr HSV LAB I F I;16".split())
def test_pillow_images_of_every_mode(mode):
    source = np.linspace(0, 100, 5 * 4 * 4, dtype=np.float32) if mode == "F" else np.arange(80, dtype=np.uint8)
    image = Image.frombytes(mode, (5, 4), source.tobytes())
    ours, theirs = vision.transforms.functional, torchvision.transforms.functional
    assert_same(ours.pil_to_tensor(image), theirs.pil_to_tensor(image))
    # There torchvision gives int16, which wraps.
    expected = theirs.pil_to_tensor(image) if mode == "I;16" else theirs.to_tensor(image)
    assert_same(ours.to_tensor(image), expected)


@pytest.mark.parametrize("native", [False, True])
def test_image_folder_with_wide_and_unusual_files(tmp_path, native):
    files = {f"{kind} {bits}.png": random_png(kind, bits) for kind in (0, 2, 4, 6) for bits in (8, 16)}
    files |= {f"{kind} {bits}.png": random_png(kind, bits) for kind in (0, 3) for bits in (1, 2, 4)}
    depths = np.array([[0, 3, 255, 256, 60000]])
    files |= {f"{kind}.tif": encoded(Image.fromarray(depths.astype(kind)), "TIFF") for kind in ("u2", "i4", "f4")}
    files |= {"wide.pgm": b"P5 5 1 65535 " + depths.astype(">u2").tobytes(), ".hidden.png": files["2 8.png"][:-12]}
    transform = vision.transforms.PILToTensor()
    ours = folder_of(tmp_path, files, transform if native else lambda image: transform(image))
    theirs = torchvision.datasets.ImageFolder(str(tmp_path), torchvision.transforms.PILToTensor())
    assert ours.samples == theirs.samples
    for index, (path, _) in enumerate(ours.samples):
        assert_same(ours[index][0], theirs[index][0], path)
