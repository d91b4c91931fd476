"""PyTorch's format before 1.6: five pickles in a row, and then each storage after its count of elements."""

from __future__ import annotations

import sys
from typing import IO, Any

from rushlight import _C
from rushlight._C import Tensor

from ._errors import damaged, newer, truncated
from ._interpreter import Survey
from ._memory import bytes_of, fill, length_of, swap_bytes
from ._names import StorageType, known_global

MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_VERSION = 1001


class _Bounded:
    """A file's `read` allocates what is asked for, whatever there is."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.left = file, length_of(file) - file.tell()

    def read(self, size: int) -> bytes:
        data = bytearray(min(size, self.left))
        fill(memoryview(data), self._file)
        self.left -= len(data)
        return bytes(data)

    def readline(self) -> bytes:
        line = self._file.readline(min(self.left, 4096))
        self.left -= len(line)
        return line


class Reader:
    """Finds the storages first, so that a tensor has its values by the time that it is made."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, source = file, _Bounded(file)
        _, version, _ = (Survey().run(source) for _ in range(3))
        if version != _VERSION:
            is_later = type(version) is int and _VERSION < version < 1 << 63
            raise newer(version, _VERSION) if is_later else damaged("its version is unknown")
        start, survey = file.tell(), Survey()
        survey.run(source)
        size = file.tell() - start
        keys = Survey().run(source)
        if type(keys) is not list or not all(type(key) is str for key in keys):
            raise damaged("its list of storages is no list of names")
        self._places = self._find_storages(keys, survey.identities)
        self.end = file.tell()
        file.seek(start)
        self.pickled = _Bounded(file).read(size)

    def _find_storages(self, keys: list[str], identities: list[Any]) -> dict[str, tuple[int, int]]:
        sizes: dict[str, int] = {}
        for identity in identities:
            match identity:
                case ("storage", (str(module), str(name)), str(key), *_):
                    if isinstance(kind := known_global(module, name), StorageType):
                        sizes.setdefault(key, kind.dtype.itemsize)
        places, length = {}, length_of(self._file)
        for key in keys:
            if key not in sizes:
                raise damaged(f"no tensor says what the storage {key[:100]!r} holds")
            count = bytearray(8)
            fill(memoryview(count), self._file)
            start, size = self._file.tell(), int.from_bytes(count, "little") * sizes[key]
            if start + size > length:
                raise truncated(f"a storage of {size} bytes starts {length - start} bytes before its end")
            places[key] = start, size
            self._file.seek(start + size)
        return places

    def elements(self, key: str, dtype: _C.dtype, count: int) -> Tensor:
        start, size = self._places.get(key, (0, None))
        if size != count * dtype.itemsize:
            raise damaged(f"the storage {key[:100]!r} does not hold {count} elements of {dtype}")
        vector = _C.empty(count, dtype=dtype, device="cpu")
        self._file.seek(start)
        fill(bytes_of(vector), self._file)
        return vector if sys.byteorder == "little" else swap_bytes(vector)
