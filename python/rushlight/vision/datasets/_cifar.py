"""CIFAR-10 and CIFAR-100."""

import pickle
import shutil
import tarfile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from rushlight.vision.datasets._base import Function, ImagesInMemory, Location
from rushlight.vision.datasets._download import download_file, has_checksum, md5_of, open_atomically


class CIFAR10(ImagesInMemory):
    """Colour photographs of 32 by 32 pixels in ten classes, by Krizhevsky, Nair and Hinton.

    The files are in `root/cifar-10-batches-py`. `download=True` fetches the archive unless `root` has it.
    """

    base_folder = "cifar-10-batches-py"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    train_list: ClassVar[list[list[str]]] = [
        ["data_batch_1", "c99cafc152244af753f735de768cd75f"],
        ["data_batch_2", "d4bba439e000b95fd0a9bffe97cbabec"],
        ["data_batch_3", "54ebc095f3ab1f0389bbae665268c751"],
        ["data_batch_4", "634d18415352ddfa80567beed471001a"],
        ["data_batch_5", "482c414d41f54cd18b22e5b47cb7c3cb"],
    ]
    test_list: ClassVar[list[list[str]]] = [["test_batch", "40351d587109b95175f43aff81a1287e"]]
    meta: ClassVar[dict[str, str]] = {
        "filename": "batches.meta",
        "key": "label_names",
        "md5": "5ff9c542aee3614f3951f8cda6e48888",
    }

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
        batches = [self._load(name, md5) for name, md5 in (self.train_list if train else self.test_list)]
        planes = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
        self.data = np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
        self.targets = [label for batch in batches for label in batch.get("labels") or batch["fine_labels"]]
        self.classes = self._load(self.meta["filename"], self.meta["md5"])[self.meta["key"]]

    def _load(self, name: str, md5: str) -> Any:
        path = Path(self.root, self.base_folder, name)
        if not path.is_file():
            raise RuntimeError(f"dataset not found: there is no {path}, which download=True fetches")
        # A pickle can run code, so only the very bytes that were published are opened.
        if md5_of(data := path.read_bytes()) != md5:
            raise RuntimeError(f"{path} is damaged: its MD5 checksum is not {md5}. download=True replaces it")
        return pickle.loads(data, encoding="latin1")

    def download(self) -> None:
        """Fetches and unpacks the files that are missing or damaged."""
        files = [*self.train_list, *self.test_list, [self.meta["filename"], self.meta["md5"]]]
        wanted = {f"{self.base_folder}/{name}": md5 for name, md5 in files}
        lacking = [name for name, md5 in wanted.items() if not has_checksum(Path(self.root, name), md5)]
        if not lacking:
            return
        if not has_checksum(packed := Path(self.root, self.filename), self.tgz_md5):
            download_file([self.url], packed, self.tgz_md5)
        with tarfile.open(packed, "r|gz") as archive:
            for member in archive:
                if member.name in lacking and (content := archive.extractfile(member)):
                    with open_atomically(Path(self.root, member.name)) as file:
                        shutil.copyfileobj(content, file)


class CIFAR100(CIFAR10):
    """The 100-class version of CIFAR-10, in `root/cifar-100-python`."""

    base_folder = "cifar-100-python"
    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    train_list: ClassVar[list[list[str]]] = [["train", "16019d7e3df5f24257cddd939b257f8d"]]
    test_list: ClassVar[list[list[str]]] = [["test", "f0ef6b0ae62326f3e7ffdfab6717acfc"]]
    meta: ClassVar[dict[str, str]] = {
        "filename": "meta",
        "key": "fine_label_names",
        "md5": "7973b15100ade9c7d40fb424638fde48",
    }
