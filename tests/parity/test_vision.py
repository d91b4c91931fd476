"""Pixels and random draws against torchvision with Pillow."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl
from rushlight import vision
from rushlight.vision.transforms import _native
from vision_files import NATIVE, every_kind, folder_of, picture, write_files

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

# Both come from the oracle.
pytestmark = pytest.mark.filterwarnings("ignore:Palette images", "ignore:The image decoding")

LIBRARIES = (rl, vision), (torch, torchvision)
SAMPLE = Path(__file__).parents[2] / "examples" / "data" / "mnist-sample"
OTHERS = [
    "RandomAffine(30, (0.1, 0.2), (0.7, 1.2), (-9, 9, -5, 5), fill=3)",
    "RandomAffine(0, shear=10, interpolation=InterpolationMode.BILINEAR, center=(3, 9))",
    "RandomRotation(70, center=(5, 8), expand=True)",
    "RandomGrayscale(0.5)",
    "RandomApply([Pad(2), RandomHorizontalFlip()])",
    "RandomChoice([Pad(2), Pad(3)], [1, 2])",
    "RandomOrder([Pad(2), Resize(9), RandomVerticalFlip()])",
    "Pad((-2, 3, 1, -4))",
    "Compose([TenCrop(9), Lambda(lambda crops: crops[6])])",
    "Lambda(lambda img: functional.crop(img, -3, 20, 12, 40))",
    "Lambda(lambda img: functional.invert(functional.adjust_gamma(img, 0.6, 0.9)))",
    "GaussianBlur((3, 5))",
]


def each_library(run, seed=0):
    """What `run(library, its vision package)` gives, once both are seen to have drawn equally many numbers."""
    results, draws = [], []
    for library, package in LIBRARIES:
        library.manual_seed(seed)
        random.seed(seed)
        results.append(run(library, package))
        draws.append(library.rand(1).item())
    assert draws[0] == draws[1]
    return results


def made(package, source):
    return eval(source, dict(vars(package.transforms)))


def assert_same_bits(ours, theirs, note=""):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    np.testing.assert_array_equal(ours, theirs, err_msg=note, strict=True)


def compare_folders(root, source, seed=0):
    def run(library, package):
        transform = made(package, source)
        assert library is torch or not _native.plan(transform, 3).rest
        dataset = package.datasets.ImageFolder(str(root), transform)
        return [(path, *dataset[index]) for index, (path, _) in enumerate(dataset.samples)]

    for (path, image, label), theirs in zip(*each_library(run, seed), strict=True):
        assert (path, label) == (theirs[0], theirs[2])
        assert_same_bits(image, theirs[1], path)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 17), (8, 8), (16, 16), (33, 15), (47, 64), (131, 97)], ids=str)
def test_decoding_over_sizes_modes_and_subsamplings(tmp_path, size):
    folder_of(tmp_path, every_kind(*size))
    compare_folders(tmp_path, "ToTensor()")
    compare_folders(tmp_path, "Compose([RandomResizedCrop(12), PILToTensor()])")


def test_the_imagenet_recipes(tmp_path):
    folder_of(tmp_path, {name: data for name, data in every_kind(500, 375).items() if "42" in name})
    tail = "ToTensor(), Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])"
    compare_folders(tmp_path, f"Compose([RandomResizedCrop(224), RandomHorizontalFlip(), {tail}])")
    compare_folders(tmp_path, f"Compose([Resize(256), CenterCrop(224), {tail}])")


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    for size in (37, 23), (20, 45), (32, 32), (64, 3), (2, 301):
        for seed in range(2):
            picture(*size, seed).save(write_files(root, {f"{seed}/.keep": b""}) / f"{seed}/{size}.png")
    return root


@pytest.mark.parametrize("source", [source for source in NATIVE if "max_size" not in source])
def test_native_transforms(shapes, source):
    if "symmetric" in source and np.lib.NumpyVersion(np.__version__) < "2.0.0":
        pytest.skip("with this NumPy, torchvision mirrors wrongly where the border is wider than the image")
    compare_folders(shapes, f"Compose([{source}, ToTensor(), Normalize((0.3,), (0.7,))])")


@pytest.mark.parametrize("source", NATIVE + OTHERS)
def test_transforms_of_pillow_images(source):
    modes = (
        ["RGB"] if "200" in source else ["RGB", "L"] + ["RGBA", "P"] * source.startswith(("Resize", "Center", "Pad"))
    )
    for seed, mode in enumerate(modes * 2):
        image = picture(37 - seed, 23 + 3 * seed, seed, mode)
        ours, theirs = each_library(lambda _, package: made(package, source)(image), seed)  # noqa: B023
        assert ours.mode == theirs.mode
        if "Blur" in source:
            np.testing.assert_allclose(np.asarray(ours, int), np.asarray(theirs, int), atol=1)
        else:
            assert_same_bits(ours, theirs, mode)


ERASING = [
    "RandomErasing(0.9, value=(1, 0, 1))",
    "Compose([ConvertImageDtype(FLOAT), RandomErasing(1, value='random')])",
]
UNFIT = ("BOX", "HAMMING", "LANCZOS", "200", "40, InterpolationMode.BICUBIC", "50, 24")


@pytest.mark.parametrize("source", [s for s in NATIVE + OTHERS + ERASING if not any(word in s for word in UNFIT)])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_transforms_of_tensors(source, dtype):
    pixels = np.stack([np.asarray(picture(37, 23, seed)) for seed in range(2)]).transpose(0, 3, 1, 2).copy()
    pixels = pixels if dtype == "uint8" else (pixels / 255).astype(dtype)

    def run(library, package):
        transform = eval(source, {**vars(package.transforms), "FLOAT": library.float32})
        return [transform(library.tensor(batch)).numpy() for batch in (pixels, pixels[0], pixels[1])]

    for ours, theirs in zip(*each_library(run), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        # Bytes are truncated floats, so a last bit can move one, and each later step can widen that.
        tolerance = (3 if "Jitter" in source else 1) if ours.dtype == np.uint8 else 2e-5 * max(1, np.abs(theirs).max())
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=tolerance)


@pytest.mark.parametrize("source", ["Resize((50, 9))", "RandomResizedCrop(24)", "GaussianBlur(3)"])
def test_transforms_of_bool_masks(source):
    mask = np.random.default_rng(0).random((1, 19, 23)) < 0.1
    assert_same_bits(*each_library(lambda library, package: made(package, source)(library.tensor(mask))))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I", "F"])
def test_conversions(mode):
    image = picture(19, 16, mode=mode)
    ours, theirs = each_library(lambda _, package: package.transforms.ToTensor()(image))
    assert_same_bits(ours, theirs)
    keep = "F" if mode == "F" else None
    assert vision.transforms.ToPILImage(keep)(ours) == torchvision.transforms.ToPILImage(keep)(theirs)


def test_every_byte_through_to_tensor_normalize_and_other_dtypes():
    pixels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, 2)
    source = "Compose([ToTensor(), Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])"
    assert_same_bits(*each_library(lambda _, package: made(package, source)(pixels)))

    def convert(library, package):
        image, results = library.tensor(pixels), []
        for name in "float32", "int16", "int32", "uint8", "float64", "int32", "int16", "float32", "uint8":
            image = package.transforms.functional.convert_image_dtype(image, getattr(library, name))
            results.append(image)
        return results

    for ours, theirs in zip(*each_library(convert), strict=True):
        assert_same_bits(ours, theirs)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_gives_pytorchs_batches(shapes, workers):
    def run(library, package):
        source = "Compose([RandomResizedCrop(16), RandomHorizontalFlip(), ColorJitter(0.3), ToTensor()])"
        dataset = package.datasets.ImageFolder(shapes, made(package, source))
        context = "fork" if workers else None  # or each worker would import PyTorch anew
        loader = library.utils.data.DataLoader(dataset, 3, True, num_workers=workers, multiprocessing_context=context)
        return [part for _ in range(2) for batch in loader for part in batch]

    for ours, theirs in zip(*each_library(run), strict=True):
        assert_same_bits(ours, theirs)


def test_mnist(tmp_path):
    raw = shutil.copytree(SAMPLE, tmp_path / "MNIST" / "raw")
    for path in raw.glob("*.gz"):
        torchvision.datasets.utils.extract_archive(path)
    source = "Compose([RandomCrop(28, 2), ToTensor(), Normalize((0.1307,), (0.3081,))])"
    ours, theirs = (package.datasets.MNIST(tmp_path, False, made(package, source)) for _, package in LIBRARIES)
    assert_same_bits(ours.data, theirs.data)
    assert_same_bits(ours.targets, theirs.targets)
    first, second = each_library(lambda library, _: (ours if library is rl else theirs)[7])
    assert_same_bits(first[0], second[0])
    assert first[1] == second[1] and type(first[1]) is int


def test_fake_data():
    ours, theirs = each_library(lambda _, package: package.datasets.FakeData(9, (3, 8, 6), random_offset=4)[5])
    assert ours[1] == theirs[1]
    assert_same_bits(ours[0], theirs[0])


def test_the_published_checksums_and_classes_agree():
    for name in "MNIST", "FashionMNIST", "CIFAR10", "CIFAR100":
        ours, theirs = (getattr(package.datasets, name) for _, package in LIBRARIES)
        facts = "resources classes" if "MNIST" in name else "base_folder url filename tgz_md5 train_list test_list meta"
        for fact in facts.split():
            assert getattr(ours, fact) == getattr(theirs, fact)
