"""PyTorch's zip format: a pickle, and one uncompressed, aligned record for each storage."""

from __future__ import annotations

import mmap
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterable
from typing import IO, Any

from rushlight import _C, _ops
from rushlight._C import Tensor

from ._errors import CheckpointError, damaged, newer, truncated
from ._memory import CHUNK, Sink, Window, bytes_of, fill, length_of, swap_bytes
from ._pickler import Record

MAGIC = b"PK\x03\x04"
MAX_EXPANSION = 100
_WRITTEN_VERSION, _LATEST_VERSION = 3, 10
_ALIGNMENT = 64
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP64_EXTRA_BYTES = 20
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, struct.error, ValueError, EOFError, OverflowError, RuntimeError)


class _Archive(zipfile.ZipFile):
    """It runs no Python as it is freed, since an exception that is raised there, such as Ctrl-C's, is dropped."""

    __del__: Any = staticmethod(tuple)


def write(file: Any, pickled: bytes, records: list[Record]) -> None:
    """Nothing is closed after a failure: that would make a part look whole, or raise an error in place of the first."""
    sink: Any = Sink(file)
    archive = _Archive(sink, "w")

    def add(name: str, size: int, pieces: Iterable[bytes | memoryview]) -> None:
        entry, large = zipfile.ZipInfo(f"archive/{name}"), size >= 1 << 30
        entry.create_system = 0  # the same bytes on every system
        header = _LOCAL_HEADER.size + len(entry.filename) + 4 + large * _ZIP64_EXTRA_BYTES
        padding = -(sink.tell() + header) % _ALIGNMENT
        entry.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
        target = archive.open(entry, "w", force_zip64=large)
        for piece in pieces:
            for start in range(0, len(piece), CHUNK):
                target.write(piece[start : start + CHUNK])
        target.close()
        entry.extra = b""  # the directory needs no padding

    try:
        add("data.pkl", len(pickled), [pickled])
        add("byteorder", 0, [sys.byteorder.encode()])
        for record in records:
            add(f"data/{record.key}", record.nbytes, record.pieces())
        add("version", 0, [b"%d\n" % _WRITTEN_VERSION])
        archive.close()
    finally:
        sink.disconnect()


class Reader:
    """Checks every size against the file's length, and every record that it copies against its checksum."""

    def __init__(self, file: IO[bytes], mapped: bool) -> None:
        self._file, self._length, start = file, length_of(file), file.tell()
        self._archive = self._open()
        # An archive is found from its end, so those that were saved after this one into the same file come first.
        while start < (later := _start_of(self._archive)) < self._length:
            self._length = later
            self._archive = self._open()
        self.end = self._length
        entries = [entry for entry in self._archive.infolist() if not entry.filename.startswith("__MACOSX/")]
        self._entries = {entry.filename.partition("/")[2]: entry for entry in entries}
        if "constants.pkl" in self._entries:
            raise CheckpointError("this is a TorchScript archive: save the model's state_dict in PyTorch instead")
        if "data.pkl" not in self._entries:
            raise CheckpointError("this zip archive is not a checkpoint, or is damaged: it has no data.pkl")
        # Records may overlap, so it is their sum that must fit.
        if sum(entry.compress_size for entry in entries) > self._length:
            raise damaged(f"its records claim more than the file's {self._length} bytes")
        if sum(entry.file_size for entry in entries) > max(MAX_EXPANSION * self._length, CHUNK):
            raise CheckpointError(f"the checkpoint is damaged, or compressed more than {MAX_EXPANSION} times")
        version = self._bytes(".data/version" if ".data/version" in self._entries else "version").strip()
        if not version.isdigit() or len(version) > 18:
            raise damaged("its version is no number")
        if int(version) > _LATEST_VERSION:
            raise newer(int(version), _LATEST_VERSION)
        order = self._bytes("byteorder") if "byteorder" in self._entries else b"little"
        if order not in (b"little", b"big"):
            raise damaged("its byte order is neither little nor big")
        self._swapped = order != sys.byteorder.encode()
        self.pickled = self._bytes("data.pkl")
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if mapped else None

    def _open(self) -> zipfile.ZipFile:
        window: Any = Window(self._file, self._length)
        try:
            return _Archive(window)
        except _ZIP_FAULTS as error:
            self._file.seek(max(0, self._length - (1 << 16) - 22))
            if b"PK\x05\x06" not in window.read(1 << 17)[:-18]:
                raise truncated(f"it ends after {self._length} bytes, before its zip directory does") from None
            raise damaged(f"its zip directory cannot be read ({error})") from None

    def _entry(self, name: str) -> tuple[zipfile.ZipInfo, int]:
        """A record, and where its bytes start."""
        entry = self._entries.get(name)
        if entry is None:
            raise damaged(f"the record {name[:100]!r} is missing")
        if not 0 <= entry.header_offset <= self._length - _LOCAL_HEADER.size:
            raise damaged(f"the record {name!r} lies outside the file")
        self._file.seek(entry.header_offset)
        header = bytearray(_LOCAL_HEADER.size)
        fill(memoryview(header), self._file)
        magic, name_size, extra_size = _LOCAL_HEADER.unpack(header)
        start = entry.header_offset + _LOCAL_HEADER.size + name_size + extra_size
        is_stored = entry.compress_type == zipfile.ZIP_STORED and entry.file_size == entry.compress_size
        if magic != MAGIC or start + entry.compress_size > self._length:
            raise damaged(f"the record {name!r} is not where the directory says")
        if not is_stored and entry.compress_type != zipfile.ZIP_DEFLATED:
            raise damaged(f"the record {name!r} is neither stored nor deflated")
        return entry, start

    def _read(self, entry: zipfile.ZipInfo, start: int, target: memoryview) -> None:
        if entry.compress_type == zipfile.ZIP_STORED:
            self._file.seek(start)
            checksum = _fill_and_sum(target, self._file)
        else:
            try:
                with self._archive.open(entry) as source:
                    checksum = _fill_and_sum(target, source)
            except _ZIP_FAULTS as error:
                raise damaged(f"the record {entry.filename!r} cannot be unpacked ({error})") from None
        # PyTorch can be told to leave checksums out, and then writes zeros.
        if entry.CRC not in (checksum, 0):
            raise damaged(f"the record {entry.filename!r} does not match its checksum")

    def _bytes(self, name: str) -> bytes:
        entry, start = self._entry(name)
        data = bytearray(entry.file_size)
        self._read(entry, start, memoryview(data))
        return bytes(data)

    def elements(self, key: str, dtype: _C.dtype, count: int) -> Tensor:
        entry, start = self._entry(f"data/{key}")
        if count * dtype.itemsize != entry.file_size:
            raise damaged(f"the record 'data/{key}' has {entry.file_size} bytes, not {count} elements of {dtype}")
        if self._map is not None and count and entry.compress_type == zipfile.ZIP_STORED:
            vector = _ops.frombuffer(self._map, dtype=dtype, count=count, offset=start)
        else:
            vector = _C.empty(count, dtype=dtype, device="cpu")
            self._read(entry, start, bytes_of(vector))
        return swap_bytes(vector) if self._swapped else vector


def _start_of(archive: zipfile.ZipFile) -> int:
    return min((entry.header_offset for entry in archive.infolist()), default=0)


def _fill_and_sum(target: memoryview, source: IO[bytes]) -> int:
    checksum = 0
    for start in range(0, len(target), CHUNK):
        piece = target[start : start + CHUNK]
        fill(piece, source)
        checksum = zlib.crc32(piece, checksum)
    return checksum
