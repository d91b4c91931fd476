"""LSUN's scenes, which come as LMDB databases."""

import bisect
import itertools
import os
import weakref
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from rushlight.vision import _reading
from rushlight.vision.datasets._base import Function, IndexedImages, Location

_SCENES = """bedroom bridge church_outdoor classroom conference_room dining_room kitchen living_room restaurant
tower""".split()
# LMDB lets a process open a database only once.
_OPEN: weakref.WeakValueDictionary[str, "_Database"] = weakref.WeakValueDictionary()


class _Database:
    def __init__(self, path: str) -> None:
        try:
            lmdb = import_module("lmdb")
        except ImportError as error:
            raise ImportError("LSUN needs the package lmdb: run pip install lmdb") from error
        # Without locks, a forked worker can go on reading through the same mapping.
        self.path, self._environment = path, lmdb.open(path, readonly=True, lock=False, readahead=False)
        with self._environment.begin() as reading:
            self.keys = list(reading.cursor().iternext(values=False))

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened, (self.path,)

    def file(self, index: int) -> tuple[str, bytes]:
        with self._environment.begin() as reading:
            return f"{self.path}, image {index}", reading.get(self.keys[index])


def _opened(location: Location) -> _Database:
    if not os.path.isdir(path := os.path.realpath(location)):
        raise FileNotFoundError(f"there is no database {location}")
    return _OPEN.get(path) or _OPEN.setdefault(path, _Database(path))


class _Databases(IndexedImages):
    def _open(self, paths: Sequence[Location]) -> None:
        self._databases = [_opened(path) for path in paths]
        self._starts = [0, *itertools.accumulate(len(database.keys) for database in self._databases)]

    def __len__(self) -> int:
        return self._starts[-1]

    def _place(self, index: int) -> tuple[int, int]:
        position = range(len(self))[index]
        which = bisect.bisect_right(self._starts, position) - 1
        return which, position - self._starts[which]

    def _native_channels(self) -> int | None:
        return 3

    def _sources_at(self, indices: Sequence[int]) -> list[Any]:
        return [self._databases[which].file(position) for which, position in map(self._place, indices)]

    def _labels_at(self, indices: Sequence[int]) -> list[Any]:
        return [self._place(index)[0] for index in indices]

    def _image_at(self, index: int) -> Any:
        return _reading.read(*self._sources_at([index])[0])


class LSUNClass(_Databases):
    """The images of the one LSUN database `root`, each with the label None. It needs the package `lmdb`."""

    def __init__(self, root: Location, transform: Function = None, target_transform: Function = None) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self._open([self.root])

    def _labels_at(self, indices: Sequence[int]) -> list[Any]:
        return [None] * len(indices)


class LSUN(_Databases):
    """Scenes from the databases `root/bedroom_train_lmdb` and so on. It needs the package `lmdb`.

    `classes` is `"train"`, `"val"`, `"test"`, or a list such as `["bedroom_train"]`. A label is an index into that
    list.
    """

    def __init__(
        self,
        root: Location,
        classes: str | Sequence[str] = "train",
        transform: Function = None,
        target_transform: Function = None,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        if isinstance(classes, str):
            classes = [f"{scene}_{classes}" for scene in _SCENES] if classes in ("train", "val") else [classes]
        self.classes = list(classes)
        self._open([os.path.join(self.root, f"{name}_lmdb") for name in self.classes])
