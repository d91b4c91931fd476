"""PyTorch's format before 1.6: five pickles in a row, and then each storage after its count of elements."""

from __future__ import annotations

import pickle
import sys
from typing import IO, Any

from rushlight import _C
from rushlight._C import Tensor

from ._errors import damaged, newer, truncated
from ._interpreter import Survey
from ._memory import Sink, Window, fill, length_of, read_vector
from ._names import StorageType, known_global
from ._pickler import Record

MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_VERSION = 1001


def write(file: Any, pickled: bytes, records: list[Record]) -> None:
    if sys.byteorder != "little":
        raise NotImplementedError("the format before zip is written on little-endian machines only")
    system = {"protocol_version": _VERSION, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
    sink = Sink(file)
    for value in (int.from_bytes(MAGIC, "little"), _VERSION, system):
        sink.write(pickle.dumps(value, 2))
    sink.write(pickled)
    sink.write(pickle.dumps([record.key for record in records], 2))
    for record in records:
        sink.write(record.count.to_bytes(8, "little"))
        for piece in record.pieces():
            sink.write(piece)
    sink.flush()


class Reader:
    """Finds the storages first, so that a tensor has its values by the time that it is made."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, source = file, Window(file)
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
        self.pickled = Window(file).read(size)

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
        return read_vector(self._file, start, dtype, count)
