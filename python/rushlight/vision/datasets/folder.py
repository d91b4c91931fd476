"""Datasets with a folder for each class."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rushlight.vision import _reading
from rushlight.vision.datasets._base import Function, IndexedImages, Location
from rushlight.vision.datasets._strays import is_stray

__all__ = [
    "IMG_EXTENSIONS",
    "DatasetFolder",
    "ImageFolder",
    "default_loader",
    "find_classes",
    "has_file_allowed_extension",
    "is_image_file",
    "make_dataset",
    "pil_loader",
]

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")

_Extensions = str | Sequence[str]
_Check = Callable[[str], bool]


def has_file_allowed_extension(filename: Location, extensions: _Extensions) -> bool:
    """Whether the name ends in one of the extensions, in any case."""
    endings = [extensions] if isinstance(extensions, str) else extensions
    return os.fspath(filename).lower().endswith(tuple(map(str.lower, endings)))


def is_image_file(filename: Location) -> bool:
    """Whether the name ends in one of `IMG_EXTENSIONS`."""
    return os.fspath(filename).lower().endswith(IMG_EXTENSIONS)


def pil_loader(path: Location) -> Any:
    """A file as a Pillow image in RGB."""
    return _reading.read(os.fspath(path), Path(path).read_bytes())


default_loader = pil_loader


def find_classes(directory: Location) -> tuple[list[str], dict[str, int]]:
    """The sorted names of the folders, and the label of each."""
    with os.scandir(directory) as entries:
        classes = sorted(entry.name for entry in entries if entry.is_dir() and not is_stray(entry.name))
    if not classes:
        raise FileNotFoundError(f"{directory} has no folders, but the images must be in one folder for each class")
    return classes, {name: label for label, name in enumerate(classes)}


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    """Follows links, except in circles. A folder that cannot be read is an error."""
    if (real := os.path.realpath(folder)) not in above:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not is_stray(entry.name)]
        yield folder, sorted(entry.path for entry in entries if not entry.is_dir())
        for entry in filter(os.DirEntry.is_dir, entries):
            yield from _walk(entry.path, (*above, real))


def make_dataset(
    directory: Location,
    class_to_idx: dict[str, int] | None = None,
    extensions: _Extensions | None = None,
    is_valid_file: _Check | None = None,
    allow_empty: bool = False,
) -> list[tuple[str, int]]:
    """The sorted `(path, label)` of the files that have one of the `extensions`, or else pass `is_valid_file`."""
    if (extensions is None) == (is_valid_file is None):
        raise ValueError("pass either extensions or is_valid_file")
    accepts = is_valid_file or (lambda path: has_file_allowed_extension(path, extensions or ()))
    directory = os.path.expanduser(directory)
    samples, empty = [], []
    for name, label in sorted((find_classes(directory)[1] if class_to_idx is None else class_to_idx).items()):
        folder = os.path.join(directory, name)
        folders = sorted(_walk(folder, (os.path.realpath(directory),))) if os.path.isdir(folder) else []
        found = [(path, label) for _, paths in folders for path in paths if accepts(path)]
        samples += found
        empty += [] if found else [name]
    if empty and not allow_empty:
        kind = f"with one of the extensions {extensions}" if extensions else "that passes is_valid_file"
        raise FileNotFoundError(f"{directory} has no file {kind} for the classes {', '.join(empty)}")
    return samples


class DatasetFolder(IndexedImages):
    """The files `root/class/**/name`, each read by `loader`. Tool and system files, such as `.git`, are skipped."""

    def __init__(
        self,
        root: Location,
        loader: Callable[[str], Any],
        extensions: _Extensions | None = None,
        transform: Function = None,
        target_transform: Function = None,
        is_valid_file: _Check | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        # Only when asked for, since overrides from older scripts do not take it.
        options = {"allow_empty": True} if allow_empty else {}
        self.samples = self.make_dataset(self.root, self.class_to_idx, extensions, is_valid_file, **options)
        self.targets = [label for _, label in self.samples]

    make_dataset = staticmethod(make_dataset)

    def find_classes(self, directory: Location) -> tuple[list[str], dict[str, int]]:
        """The classes, and the label of each. A subclass may override this."""
        return find_classes(directory)

    def __len__(self) -> int:
        return len(self.samples)

    def _native_channels(self) -> int | None:
        return 3 if self.loader is default_loader else None

    def _sources_at(self, indices: Sequence[int]) -> list[Any]:
        return [self.samples[index][0] for index in indices]

    def _labels_at(self, indices: Sequence[int]) -> list[Any]:
        return [self.samples[index][1] for index in indices]

    def _image_at(self, index: int) -> Any:
        return self.loader(self.samples[index][0])


class ImageFolder(DatasetFolder):
    """The images `root/class/**/name.jpg`, in RGB. Labels follow the sorted names of the classes."""

    def __init__(
        self,
        root: Location,
        transform: Function = None,
        target_transform: Function = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: _Check | None = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples
