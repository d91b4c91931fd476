"""Offers a loader to do natively what torchvision's own datasets and transforms would do."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight import _C
from rushlight._as_torch._version import TORCHVISION_VERSION
from rushlight._as_torch.importer import answers_for
from rushlight._as_torch.vision import transforms
from rushlight._C import Tensor
from rushlight.utils.data import default_collate
from rushlight.vision.datasets._base import ImagesInMemory, IndexedImages, _IndexedThreads
from rushlight.vision.transforms import Compose, _native


def _finished(plan: _native.Plan, batch: Any) -> Any:
    # Collating makes a plain tensor of `tv_tensors.Image`s.
    return batch and [Compose(plan.rest)(batch[0]).as_subclass(Tensor) if plan.rest else batch[0], batch[1]]


class _Threads(_IndexedThreads):
    def __init__(self, dataset: IndexedImages, plan: _native.Plan, seeds: Sequence[int]) -> None:
        super().__init__(dataset, plan, seeds)
        self._plan = plan

    def receive(self, worker: int, timeout: float) -> Any:
        return _finished(self._plan, super().receive(worker, timeout))


class _View(IndexedImages):
    """One of torchvision's datasets as it is at each moment, since scripts change them."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def _size(self) -> tuple[int, int] | None:
        return None

    def _plan(self) -> _native.Plan | None:
        channels = self._native_channels() if self._dataset.target_transform is None else None
        return transforms.plan(self._dataset.transform, channels, self._size()) if channels else None

    def _native_batch(self, indices: list[int]) -> Any:
        if (plan := self._plan()) is None:
            return None
        images = plan.pipeline.batch(self._sources_at(indices))
        return _finished(plan, [images, default_collate(self._labels_at(indices))])

    def _native_workers(self, seeds: list[int], drop_last: bool) -> Any:
        plan = self._plan()
        return plan and _Threads(self, plan, seeds)


class _Folder(_View):
    def _native_channels(self) -> int | None:
        loader = self._dataset.loader
        home = getattr(loader, "__globals__", {}).get("__name__")
        is_usual = home == "torchvision.datasets.folder" and loader.__name__ in ("default_loader", "pil_loader")
        return 3 if is_usual and sys.modules["torchvision"].get_image_backend() == "PIL" else None

    def _sources_at(self, indices: Sequence[int]) -> list[Any]:
        return [self._dataset.samples[index][0] for index in indices]

    def _labels_at(self, indices: Sequence[int]) -> list[Any]:
        return [self._dataset.samples[index][1] for index in indices]


class _Cifar(_View, ImagesInMemory):
    data = property(lambda self: self._dataset.data)
    targets = property(lambda self: self._dataset.targets)

    def _size(self) -> tuple[int, int] | None:
        return self.data.shape[1], self.data.shape[2]

    def _is_usual(self) -> bool:
        return isinstance(self.data, np.ndarray) and not isinstance(self.targets, Tensor)

    def _native_channels(self) -> int | None:
        return ImagesInMemory._native_channels(self) if self._is_usual() else None


class _Mnist(_Cifar):
    def _is_usual(self) -> bool:
        are_tensors = isinstance(self.data, Tensor) and isinstance(self.targets, Tensor)
        return are_tensors and (self.data.ndim, self.targets.ndim, self.targets.dtype) == (3, 1, _C.int64)


# By the way in which a dataset reads a sample.
_VIEWS = {"DatasetFolder.__getitem__": _Folder, "CIFAR10.__getitem__": _Cifar, "MNIST.__getitem__": _Mnist}


def native_view(dataset: Any) -> IndexedImages | None:
    """An object with the dataset's native methods, if they are known to match this release of torchvision."""
    release = sys.modules["torchvision"].__version__.split(".")[:2]
    if not answers_for("torch") or release != TORCHVISION_VERSION.split(".")[:2]:
        return None
    view = _VIEWS.get(getattr(getattr(type(dataset), "__getitem__", None), "__qualname__", ""))
    return view(dataset) if view and transforms.is_stock(dataset, "torchvision.datasets") else None
