"""The labels of a WebDataset shard, where the class of `a.jpg` is written in `a.cls`."""

import posixpath
import re
from collections.abc import Collection, Sequence

from rushlight._C import TarFile

_MOST_BYTES = 4096


def is_label_file(name: str) -> bool:
    return name.lower().endswith(".cls")


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _key(name: str) -> str:
    """WebDataset's name for the sample, which ends at the first dot of the file's own name."""
    folder, file = posixpath.split(name)
    return posixpath.join(folder, file.partition(".")[0])


def all_have_companions(images: Collection[str], others: Collection[str]) -> bool:
    """Whether each image shares its sample with a file of another kind."""
    return set(map(_key, images)) <= set(map(_key, others))


def pair(path: str, images: Collection[str], label_files: Collection[str]) -> dict[str, str]:
    """The label file of each image, or nothing if no image has one."""
    # Names such as `frame.001.jpg` are told apart only by their whole stems.
    for key in _stem, _key:
        by_key = {key(name): name for name in label_files}
        pairs = {name: by_key[key(name)] for name in images if key(name) in by_key}
        if len(pairs) == len(images) == len(set(pairs.values())) == len(label_files):
            return pairs
    if not pairs:
        return {}
    owners: dict[str, str] = {}
    for name in images:
        if name not in pairs:
            raise OSError(f"{path}: {name} has no .cls file, though other images have their labels in one")
        if (other := owners.setdefault(pairs[name], name)) != name:
            raise OSError(f"{path}: {other} and {name} are one sample, and only samples of one image can be read")
    raise OSError(f"{path}: {min(set(label_files) - set(owners))} has no image of its own")


def _parse(name: str, data: bytes, numbers: dict[str, int] | None) -> int:
    text = data.decode("utf-8-sig", errors="replace").strip()
    if re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        if numbers is not None and not 0 <= int(text) < len(numbers):
            raise OSError(f"{name}: it holds the label {text}, but there are {len(numbers)} classes")
        return int(text)
    if numbers is None or text not in numbers:
        raise OSError(f"{name}: it holds {text[:40]!r}, which is neither an integer nor one of `classes`")
    return numbers[text]


def read_labels(
    path: str, archive: TarFile, places: dict[str, tuple[int, int]], classes: Sequence[str] | None
) -> dict[str, int]:
    """The label in each file, given its offset and size."""
    names = sorted(places, key=places.__getitem__)
    if large := [name for name in names if places[name][1] > _MOST_BYTES]:
        raise OSError(f"{path}: {large[0]} is too long for a label: the limit is {_MOST_BYTES} bytes")
    numbers = None if classes is None else {name: label for label, name in enumerate(classes)}
    records = archive.records([(name.encode(errors="replace").decode(), *places[name], 0) for name in names])
    return {name: _parse(shown, data, numbers) for name, (shown, data, _) in zip(names, records, strict=True)}
