"""Image files for the vision tests."""

import io
import struct
import tarfile
import zlib

import numpy as np
from PIL import Image, ImageFile

from rushlight.vision.datasets import ImageFolder

# Pillow encodes an optimised JPEG file in one block, and guesses too little for noise.
ImageFile.MAXBLOCK = 1 << 20


class InPython:
    """Hides a transform from the loader's native path. Unlike a lambda, it can be sent to a spawned worker."""

    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return self.transform(image)


def picture(width, height, seed=0, mode="RGB"):
    """Waves and noise, with both ends of the range reached."""
    random = np.random.default_rng(seed)
    y, x, channel = np.ogrid[:height, :width, :4]
    waves = np.sin(x / (3 + channel) + seed) * np.cos(y / (7 - channel)) * 110 + 128
    pixels = (waves + random.normal(0, 30, waves.shape)).clip(0, 255).astype(np.uint8)
    if mode in ("RGBA", "CMYK"):
        return Image.frombytes(mode, (width, height), pixels.tobytes())
    return Image.fromarray(pixels if mode == "LA" else pixels[..., :3]).convert(mode)


def encoded(image, form="JPEG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def png_of(samples, colour_type, size=None, bits=16, **chunks):
    """A PNG file of any depth, with further chunks by name. Pillow writes only some."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    def packed(row):
        return np.packbits((row.astype(int).reshape(-1, 1) >> np.arange(bits)[::-1]) & 1).tobytes()

    header = struct.pack(">IIBBBBB", *(size or samples.shape[1::-1]), bits, colour_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + packed(row) for row in samples))
    parts = {"IHDR": header, **chunks, "IDAT": rows, "IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(kind.encode(), body) for kind, body in parts.items())


def tar_of(files, form=tarfile.PAX_FORMAT, links=()):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=form) as archive:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for name, kind, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return file.getvalue()


def every_kind(width, height):
    """Files by name: JPEG in each subsampling and PNG in each mode."""
    image, files = picture(width, height, width + height), {}
    for subsampling in "4:4:4", "4:2:2", "4:2:0":
        for name, options in (
            ("plain", {}),
            ("progressive", {"progressive": True}),
            ("restart", {"restart_marker_blocks": 3}),
        ):
            files[f"{name} {subsampling.replace(':', '')}.jpg"] = encoded(
                image, subsampling=subsampling, quality=88, **options
            )
    # Pillow writes no other samplings. These have as many blocks in a unit, so the relabelled file is valid noise.
    for name, source, factors in ("440", "4:2:2", 0x12), ("411", "4:2:0", 0x41):
        data = bytearray(encoded(picture(width * 2 + 16, height * 2 + 16), subsampling=source))
        struct.pack_into(">HHBBB", data, data.index(b"\xff\xc0") + 5, height, width, 3, 1, factors)
        files[f"plain {name}.jpg"] = bytes(data)
    files["rgb.jpg"] = encoded(image, keep_rgb=True)
    files["coarse.jpg"], files["fine.jpg"] = encoded(image, quality=3), encoded(image, quality=100, optimize=True)
    files["trailer.jpg"] = files["plain 420.jpg"] + b"more"
    for mode in "L", "CMYK":
        files[f"{mode}.jpg"] = encoded(picture(width, height, 1, mode))
    for mode in "1", "L", "LA", "P", "RGB", "RGBA":
        files[f"{mode}.png"] = encoded(picture(width, height, 2, mode), "PNG")
    files["clear palette.png"] = encoded(image.quantize(13), "PNG", transparency=2)
    files["16-bit.png"] = png_of(np.random.default_rng(0).integers(65536, size=(height, width, 3)), 2)
    files["really png.jpg"] = files["RGB.png"]
    return files


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def folder_of(root, files, transform=None):
    return ImageFolder(write_files(root, {f"class/{name}": data for name, data in files.items()}), transform)


def numbered(count, classes=3):
    """Small images in class folders, each filled with its own number."""
    return {f"c{n % classes}/{n:03}.png": encoded(Image.new("L", (6, 5), n), "PNG") for n in range(count)}


def numbers(dataset):
    """The number and the label of each of those images."""
    return [(image.getpixel((0, 0))[0], label) for image, label in dataset]


# With a native version, each written for either library's `transforms`.
NATIVE = [
    "Resize(20)",
    "Resize((50, 9))",
    "Resize([30], max_size=35)",
    *(
        f"Resize({size}, InterpolationMode.{mode})"
        for size in (13, (70, 90))
        for mode in "NEAREST BICUBIC BOX HAMMING LANCZOS".split()
    ),
    "CenterCrop(16)",
    "CenterCrop((60, 21))",
    "RandomCrop(12, padding=6)",
    "RandomCrop((40, 9), pad_if_needed=True, fill=7)",
    *(f"RandomCrop(20, (3, 50, 24, 0), padding_mode='{mode}')" for mode in ("edge", "reflect", "symmetric")),
    "RandomResizedCrop(24)",
    "RandomResizedCrop((9, 31), (0.01, 0.2), (0.2, 5), InterpolationMode.BICUBIC)",
    "RandomResizedCrop(8, (0.9, 1), (3, 4))",
    "RandomHorizontalFlip()",
    "RandomVerticalFlip(0.7)",
    "Pad((1, 2), (9, 80, 200))",
    "Grayscale()",
    "Grayscale(3)",
    "RandomRotation(180)",
    "RandomRotation((90, 90), expand=True)",
    "RandomRotation(40, InterpolationMode.BILINEAR, expand=True, fill=99)",
    "RandomRotation(40, InterpolationMode.BICUBIC)",
    "ColorJitter(0.5, 0.5, 0.9, 0.5)",
    "ColorJitter(contrast=(2, 3), hue=0.1)",
    "Compose([Grayscale(), ColorJitter(0.4, 0.4, 0.4, 0.1), RandomRotation(30), Pad(2, 5), RandomResizedCrop(40)])",
    "Compose([CenterCrop(19), RandomVerticalFlip(), RandomHorizontalFlip(), RandomCrop(11), Resize(17)])",
]
