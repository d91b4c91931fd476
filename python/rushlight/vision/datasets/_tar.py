"""Class folders in a tar archive."""

import os
import posixpath
from collections.abc import Sequence
from typing import Any

import rushlight as rl
from rushlight._C import RecordStream, scan_tar
from rushlight.vision.datasets._base import Function, Location
from rushlight.vision.datasets._stream import ImageStream, in_random_order
from rushlight.vision.datasets.folder import _is_stray, is_image_file

_FILE, _HARD_LINK, _SYMBOLIC_LINK, _FOLDER = "0\x007", "1", "2", "5"
_MOST_LINKS = 16


def _tidy(name: str) -> str:
    return posixpath.normpath(f"/{name}").lstrip("/")


def _find_images(path: str) -> tuple[dict[str, tuple[int, int]], bool]:
    """The offset and size of each image by its name, and whether the archive is compressed."""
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

    is_compressed, images = scan_tar(path, visit), {}
    for name, place in members.items():
        if is_image_file(name) and not any(map(_is_stray, name.split("/"))):
            for _ in range(_MOST_LINKS):
                if not isinstance(place, str):
                    break
                place = members.get(place)
            if not isinstance(place, tuple):
                raise OSError(f"{path}: {name} is neither a plain file nor a link to one in the archive")
            images[name] = place
    return images, is_compressed


def _class_names(names: Sequence[str]) -> dict[str, str]:
    """The class of each image that has one: its first folder, below any folders that wrap all the classes."""
    folders = {name: name.split("/")[:-1] for name in names if "/" in name}
    while len({path[0] for path in folders.values()}) == 1:
        inner = {name: path[1:] for name, path in folders.items() if len(path) > 1}
        if len(inner) * 2 <= len(folders):
            break
        folders = inner
    return {name: path[0] for name, path in folders.items()}


class TarImages(ImageStream):
    """The `(image, label)` pairs of the class folders in a `.tar` or `.tar.gz`, which is never unpacked.

    Labels follow `classes`, by default the sorted folder names. With `shuffle`, a gzipped archive is mixed in a buffer
    of `buffer_size` files, and a plain one is read in a wholly random order. Each rank and worker reads images of its
    own. `rank` and `world_size` are by default the process group's. `drop_last` gives all ranks equally many samples,
    by leaving out fewer than `world_size`.
    """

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
        images, self._is_compressed = _find_images(self._path)
        if not (class_of := _class_names(list(images))):
            raise FileNotFoundError(f"{path} has no images in class folders")
        self.classes = sorted(set(class_of.values())) if classes is None else list(classes)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        if unknown := sorted(set(class_of.values()) - set(self.classes)):
            raise ValueError(f"{path} has folders that are not in classes: {', '.join(unknown)}")
        self._members = [
            (os.fsencode(name).decode(errors="replace"), *images[name], self.class_to_idx[class_of[name]])
            for name in sorted(class_of, key=images.__getitem__)
        ]
        self._total = len(self._members)

    def _records(self, worker: int, workers: int, generator: rl.Generator | None) -> RecordStream:
        # Dealt like cards, since an archive is usually sorted by class.
        rank, ranks = self._rank_and_size()
        members = self._members[rank::ranks][worker : len(self) : workers]
        if generator is None:
            return RecordStream.of_tar(self._path, members)
        if self._is_compressed:
            return RecordStream.of_tar(self._path, members).shuffled(self.buffer_size, generator)
        return RecordStream.of_tar(self._path, in_random_order(members, generator))
