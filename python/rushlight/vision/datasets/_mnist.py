"""MNIST and Fashion-MNIST."""

import os
from operator import attrgetter
from pathlib import Path
from typing import ClassVar

from rushlight import _C
from rushlight.vision.datasets import _idx
from rushlight.vision.datasets._base import Function, ImagesInMemory, Location
from rushlight.vision.datasets._download import download_file

_FILES = [f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
_DIGITS = "zero one two three four five six seven eight nine".split()


def _resources(*checksums: str) -> list[tuple[str, str]]:
    return list(zip(_FILES, checksums, strict=True))


class MNIST(ImagesInMemory):
    """Handwritten digits of 28 by 28 grey pixels, by LeCun, Cortes and Burges.

    The IDX files, gzipped or not, are in `root/MNIST/raw`, where `download=True` puts them, or else in `root` itself.
    """

    mirrors: ClassVar[list[str]] = ["https://ossci-datasets.s3.amazonaws.com/mnist/"]
    resources = _resources(
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    )
    classes = [f"{digit} - {word}" for digit, word in enumerate(_DIGITS)]  # noqa: RUF012

    def __init__(
        self,
        root: Location,
        train: bool = True,
        transform: Function = None,
        target_transform: Function = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        if download:
            self.download()
        image_path, label_path = map(self._find, _FILES[:2] if train else _FILES[2:])
        images, labels = _idx.read_idx(image_path, 3), _idx.read_idx(label_path, 1)
        if images.shape[1:] != (28, 28):
            raise OSError(f"{image_path} holds images of {images.shape[1]} by {images.shape[2]} pixels, not 28 by 28")
        if len(images) != len(labels):
            raise OSError(f"{image_path} holds {len(images)} images, but {label_path} holds {len(labels)} labels")
        if labels.max() >= len(self.classes):
            raise OSError(f"{label_path} holds the label {labels.max()}, but the last is {len(self.classes) - 1}")
        self.data, self.targets = _C.tensor(images, device="cpu"), _C.tensor(labels, device="cpu").long()

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    def _find(self, file: str) -> Path:
        name = file.removesuffix(".gz")
        if path := _idx.find(Path(self.raw_folder), name) or _idx.find(Path(self.root), name):
            return path
        raise RuntimeError(
            f"dataset not found: {name} is not in {self.raw_folder} or {self.root}. download=True fetches it"
        )

    def download(self) -> None:
        """Fetches the files that `raw_folder` lacks, and verifies them."""
        for file, md5 in self.resources:
            if not _idx.find(Path(self.raw_folder), file.removesuffix(".gz")):
                urls = [f"{mirror.rstrip('/')}/{file}" for mirror in self.mirrors]
                download_file(urls, Path(self.raw_folder, file), md5)

    # Older names.
    train_data = test_data = property(attrgetter("data"))
    train_labels = test_labels = property(attrgetter("targets"))


class FashionMNIST(MNIST):
    """Zalando's images of clothes, in the same format as MNIST."""

    mirrors: ClassVar[list[str]] = ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"]
    resources = _resources(
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    )
    classes = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(",")
