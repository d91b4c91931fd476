"""What the datasets share: running the transform natively where it can be, and the offer of that to a loader."""

import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from rushlight import _C
from rushlight._C import ImageWorkers, Tensor
from rushlight.utils.data import Dataset, default_collate
from rushlight.vision import _pillow
from rushlight.vision.transforms import Compose, _native

Function: TypeAlias = Callable[..., Any] | None
Location: TypeAlias = str | os.PathLike[str]


class VisionDataset(Dataset[Any]):
    """A base for datasets of images, which keeps their folder and their transforms."""

    def __init__(
        self,
        root: Location | None = None,
        transforms: Function = None,
        transform: Function = None,
        target_transform: Function = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError("pass either transforms, or transform and target_transform, but not both")
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        is_split = transform is not None or target_transform is not None
        self.transforms = _Pair(transform, target_transform) if is_split else transforms

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} defines no __len__")

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        facts = {"Number of datapoints": len(self), "Root location": self.root, "Transform": self.transform}
        lines = [f"{name}: {value}" for name, value in facts.items() if value is not None]
        lines.insert(2, self.extra_repr())
        return "\n    ".join([f"Dataset {type(self).__name__}", *filter(None, "\n".join(lines).splitlines())])


class _Pair:
    def __init__(self, *functions: Function) -> None:
        self._functions = functions

    def __call__(self, image: Any, target: Any) -> tuple[Any, ...]:
        return tuple(map(applied, self._functions, (image, target)))


def applied(function: Function, value: Any) -> Any:
    return value if function is None else function(value)


def whole_plan(dataset: VisionDataset, channels: int | None) -> _native.Plan | None:
    """The dataset's plan, if it leaves nothing to Python."""
    plan = _native.plan(dataset.transform, channels) if channels and dataset.target_transform is None else None
    return None if plan is None or plan.rest else plan


def generators(seeds: Sequence[int]) -> list[_C.Generator]:
    return [_C.Generator().manual_seed(seed) for seed in seeds]


class Threads:
    """The part of a loader's `Workers` that is the same for all datasets."""

    def __init__(self, workers: ImageWorkers) -> None:
        self._workers = workers

    def close(self) -> None:
        # At exit, a thread that wants the GIL never gets it, and would be waited for in vain.
        if not sys.is_finalizing():
            self._workers.close()


class _IndexedThreads(Threads):
    def __init__(self, dataset: "IndexedImages", plan: _native.Plan, seeds: Sequence[int]) -> None:
        super().__init__(plan.pipeline.start([(generator, None) for generator in generators(seeds)]))
        self._dataset = dataset
        self._labels: list[deque[list[Any]]] = [deque() for _ in seeds]

    def submit(self, worker: int, indices: list[int]) -> None:
        labels = self._dataset._labels_at(indices)
        self._workers.submit(worker, self._dataset._sources_at(indices))
        self._labels[worker].append(labels)

    def receive(self, worker: int, timeout: float) -> Any:
        try:
            loaded = self._workers.take(worker, timeout)
        except Exception:
            self._labels[worker].popleft()
            raise
        return loaded and [loaded[0], default_collate(self._labels[worker].popleft())]


class IndexedImages(VisionDataset):
    """A dataset that can hand its images to native code, or else to the transform as Pillow images."""

    def _native_channels(self) -> int | None:
        """How many channels the images have, or None if native code cannot take them."""
        raise NotImplementedError

    def _sources_at(self, indices: Sequence[int]) -> list[Any]:
        """The images as `ImagePipeline` takes them."""
        raise NotImplementedError

    def _labels_at(self, indices: Sequence[int]) -> list[Any]:
        raise NotImplementedError

    def _image_at(self, index: int) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        [label], channels = self._labels_at([index]), self._native_channels()
        if plan := channels and _native.plan(self.transform, channels):
            image = Compose(plan.rest)(plan.pipeline.single(self._sources_at([index])[0]))
        else:
            image = applied(self.transform, self._image_at(index))
        return image, applied(self.target_transform, label)

    def _native_batch(self, indices: list[int]) -> Any:
        plan = whole_plan(self, self._native_channels())
        return plan and [plan.pipeline.batch(self._sources_at(indices)), default_collate(self._labels_at(indices))]

    def _native_workers(self, seeds: list[int], drop_last: bool) -> Any:
        plan = whole_plan(self, self._native_channels())
        return plan and _IndexedThreads(self, plan, seeds)


class ImagesInMemory(IndexedImages):
    """`data` holds the images by row, column and perhaps channel. Scripts often replace it, and `targets`."""

    data: Any
    targets: Any
    classes: list[str]
    train: bool

    def __len__(self) -> int:
        return len(self.data)

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes)}

    def extra_repr(self) -> str:
        return f"Split: {'Train' if self.train else 'Test'}"

    def _native_channels(self) -> int | None:
        if getattr(self.data, "dtype", None) is not _C.uint8 and getattr(self.data, "dtype", None) != np.uint8:
            return None
        return 1 if self.data.ndim == 3 else 3 if self.data.shape[3:] == (3,) else None

    def _sources_at(self, indices: Sequence[int]) -> list[Any]:
        pixels = np.asarray(self.data)
        shape = (*pixels.shape[1:], 1)[:3]
        return [(pixels[index].tobytes(), *shape) for index in indices]

    def _labels_at(self, indices: Sequence[int]) -> list[Any]:
        if isinstance(self.targets, Tensor):
            targets = np.asarray(self.targets)
            return [targets[index].tolist() for index in indices]
        return [self.targets[index] for index in indices]

    def _image_at(self, index: int) -> Any:
        return _pillow.require().fromarray(np.asarray(self.data[index]))
