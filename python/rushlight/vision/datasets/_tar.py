"""Labelled images in a tar archive."""

import os
import posixpath
from bisect import bisect_right
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from rushlight import _C
from rushlight._C import RecordStream, TarFile, scan_tar
from rushlight.vision.datasets import _webdataset
from rushlight.vision.datasets._base import Function, Location
from rushlight.vision.datasets._strays import is_stray
from rushlight.vision.datasets._stream import ImageStream, in_random_order
from rushlight.vision.datasets.folder import is_image_file

_FILE, _HARD_LINK, _SYMBOLIC_LINK, _FOLDER = "0\x007", "1", "2", "5"
_MOST_LINKS = 16


def _tidy(name: str) -> str:
    return posixpath.normpath(f"/{name}").lstrip("/")


def _scan(path: str) -> tuple[dict[str, Any], TarFile]:
    """The members by name, and the means to read them."""
    # A file's offset and size, the name that a symbolic link leads to, or None for anything else.
    members: dict[str, Any] = {}

    def visit(stored_name: bytes, kind: str, target: bytes, offset: int, size: int) -> None:
        name = _tidy(os.fsdecode(stored_name))
        if kind == _HARD_LINK:
            members[name] = members.get(_tidy(os.fsdecode(target)))
        elif kind == _SYMBOLIC_LINK:
            members[name] = posixpath.normpath(posixpath.join(posixpath.dirname(name), os.fsdecode(target)))
        elif kind != _FOLDER:
            members[name] = (offset, size) if kind in _FILE else None

    return members, scan_tar(path, visit)


def _place(path: str, members: dict[str, Any], name: str) -> tuple[int, int]:
    """A file's offset and size."""
    place = members[name]
    for _ in range(_MOST_LINKS):
        if not isinstance(place, str):
            break
        place = members.get(place)
    if not isinstance(place, tuple):
        raise OSError(f"{path}: {name} is neither a plain file nor a link to one in the archive")
    return place


def _class_names(names: Sequence[str]) -> dict[str, str]:
    """The class of each image that has one: its first folder, below any folders that wrap all the classes."""
    folders = {name: name.split("/")[:-1] for name in names if "/" in name}
    while len({path[0] for path in folders.values()}) == 1:
        inner = {name: path[1:] for name, path in folders.items() if len(path) > 1}
        if len(inner) * 2 <= len(folders):
            break
        folders = inner
    return {name: path[0] for name, path in folders.items()}


def _forwards_between(bookmarks: list[int], members: list[Any]) -> list[Any]:
    """The same turns among the stretches that the bookmarks start, with each stretch's members in the file's order."""
    stretches: list[list[Any]] = [[] for _ in bookmarks]
    for member in sorted(members, key=itemgetter(1), reverse=True):
        stretches[bisect_right(bookmarks, member[1]) - 1].append(member)
    return [stretches[bisect_right(bookmarks, offset) - 1].pop() for _, offset, *_ in members]


class TarImages(ImageStream):
    """The `(image, label)` pairs in a `.tar` or `.tar.gz` of class folders or WebDataset samples. It is never unpacked.

    A folder's label is its index in `classes`, by default the sorted folder names. A WebDataset sample's label is in
    its `.cls` file. With `shuffle`, a plain archive is read in a fully random order. A gzipped one is read from
    hundreds of positions in random order, and then shuffled in a buffer of `buffer_size` files.

    Each rank and worker reads its own images. `rank` and `world_size` are by default the process group's. `drop_last`
    gives all ranks equally many samples, by leaving out fewer than `world_size`.
    """

    _archive: TarFile | None = None

    def __init__(
        self,
        path: Location,
        transform: Function = None,
        target_transform: Function = None,
        *,
        classes: Sequence[str] | None = None,
        shuffle: bool = True,
        buffer_size: int = 1000,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
    ) -> None:
        super().__init__(path, transform, target_transform, shuffle, buffer_size, rank, world_size, drop_last)
        self._path = os.path.abspath(self.root)
        members, self._archive = _scan(self._path)
        self._is_compressed = bool(self._archive.bookmarks())
        names = [name for name in members if not any(map(is_stray, name.split("/")))]
        images = {name: _place(self._path, members, name) for name in names if is_image_file(name)}
        if classes is not None:
            self._name_classes(classes)
        if pairs := _webdataset.pair(self._path, images, list(filter(_webdataset.is_label_file, names))):
            places = {name: _place(self._path, members, name) for name in pairs.values()}
            stored = _webdataset.read_labels(self._path, self._archive, places, classes)
            labels = {image: stored[file] for image, file in pairs.items()}
        else:
            labels = self._labels_by_folder(list(images), [name for name in names if name not in images], classes)
        self._members = [
            (os.fsencode(name).decode(errors="replace"), *images[name], labels[name])
            for name in sorted(labels, key=images.__getitem__)
        ]
        self._total = len(self._members)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_archive": None}

    def _name_classes(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

    def _labels_by_folder(self, images: list[str], others: list[str], classes: Sequence[str] | None) -> dict[str, int]:
        if not (class_of := _class_names(images)):
            raise FileNotFoundError(f"{self.root} has no images in class folders, and none with a .cls file")
        folders = sorted(set(class_of.values()))
        if classes is None:
            if len(folders) == 1 and _webdataset.all_have_companions(images, others):
                raise OSError(
                    f"{self.root} looks like a WebDataset shard without .cls files, so its labels are unknown."
                    f" To give every image the label 0, pass classes={folders}"
                )
            self._name_classes(folders)
        if unknown := [folder for folder in folders if folder not in self.class_to_idx]:
            raise ValueError(f"{self.root} has folders that are not in classes: {', '.join(unknown)}")
        return {name: self.class_to_idx[folder] for name, folder in class_of.items()}

    def _records(self, worker: int, workers: int, generator: _C.Generator | None) -> RecordStream:
        # Dealt like cards, since an archive is usually sorted by class.
        rank, ranks = self._rank_and_size()
        members = self._members[rank::ranks][worker : len(self) : workers]
        if generator is None or not self._is_compressed:
            return TarFile(self._path).records(members if generator is None else in_random_order(members, generator))
        if self._archive is None:  # Bookmarks are not pickled.
            self._archive = scan_tar(self._path, lambda *_: None)
        members = _forwards_between(self._archive.bookmarks(), in_random_order(members, generator))
        return self._archive.records(members).shuffled(self.buffer_size, generator)
