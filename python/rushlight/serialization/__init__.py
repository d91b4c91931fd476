"""Checkpoints in PyTorch's file format."""

from __future__ import annotations

import io
import os
import pickle
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any

from rushlight import _C, _missing
from rushlight._atomic import replacing

from . import _legacy, _unpickler, _zip
from ._errors import CheckpointError, truncated
from ._interpreter import Survey
from ._pickler import pickle_apart
from ._storages import MapLocation, Storages, place
from ._unpickler import Allowed

__all__ = [
    "DEFAULT_PROTOCOL",
    "CheckpointError",
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "get_unsafe_globals_in_checkpoint",
    "load",
    "safe_globals",
    "save",
]

DEFAULT_PROTOCOL = 2

_File = str | os.PathLike[str] | IO[bytes]
_allowed: list[Allowed] = []
_allowed_lock = threading.Lock()


def save(
    obj: object,
    f: _File,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write `obj` to a path or a binary file, in PyTorch's zip format. Tensors that share memory still will.

    A path is replaced only once the new file is whole and on the disk.
    """
    is_path = isinstance(f, str | os.PathLike)
    if not is_path and (not hasattr(f, "write") or isinstance(f, io.TextIOBase)):
        raise TypeError(f"save(obj, f): f must be a path or a file open for writing bytes, not a {type(f).__name__}")
    pickled, records = pickle_apart(obj, pickle_module, pickle_protocol)
    if isinstance(f, str | os.PathLike):
        with replacing(f) as draft, open(draft, "wb") as file:
            _zip.write(file, pickled, records)
    else:
        _zip.write(f, pickled, records)


def load(
    f: _File,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what `save` or `torch.save` wrote, or the tensors of a safetensors file.

    Tensors return to the device that they were saved from, unless `map_location` is a device, a dictionary from old
    devices to new, or a function of a storage and its old device. No code from the file runs unless `weights_only`
    is `False`. With `mmap`, the elements are read from the disk as they are used, and writes never reach the file.
    """
    if pickle_module is not None and weights_only:
        raise RuntimeError("a pickle_module runs code from the file, so it cannot be used with weights_only=True")
    if pickle_module not in (None, pickle) and weights_only is None:
        raise RuntimeError("a pickle_module runs code from the file: pass weights_only=False if you trust the file")
    if mmap and not isinstance(f, str | os.PathLike):
        raise ValueError("mmap=True needs a path, not a file object")
    if not (map_location is None or callable(map_location) or isinstance(map_location, Mapping)):
        map_location = _C.device(map_location)
    options = {"encoding": "utf-8", **pickle_load_args}
    with _opened(f) as file:
        if _is_safetensors(file):
            from rushlight import safetensors

            tensors = safetensors.load_file(f) if isinstance(f, str | os.PathLike) else safetensors.load(file.read())
            return {name: place(tensor, "cpu", map_location) for name, tensor in tensors.items()}
        reader = _reader(file, bool(mmap))
        storages = Storages(reader.elements, map_location)
        if weights_only is None or weights_only:
            options.pop("fix_imports", None)
            allowed = _unpickler.by_name(get_safe_globals())
            restricted = _unpickler.Restricted(storages, allowed, len(reader.pickled), **options)
            value = restricted.run(io.BytesIO(reader.pickled))
        else:
            value = _unpickler.load_trusting(reader.pickled, storages, pickle_module, options)
        if isinstance(reader, _legacy.Reader):  # several of these may follow each other in one file
            file.seek(reader.end)
        return value


@contextmanager
def _opened(f: _File) -> Iterator[IO[bytes]]:
    if isinstance(f, str | os.PathLike):
        try:
            with open(f, "rb") as file, _opened(file) as seekable:
                yield seekable
        except CheckpointError as error:
            error.args = (f"{os.fspath(f)}: {error}",)
            raise
    elif not hasattr(f, "read") or isinstance(f, io.TextIOBase):
        raise TypeError(f"expected a path or a file open for reading bytes, such as BytesIO, not a {type(f).__name__}")
    else:
        yield f if hasattr(f, "seekable") and f.seekable() else io.BytesIO(f.read())


def _peek(file: IO[bytes], size: int) -> bytes:
    position, head = file.tell(), b""
    while len(head) < size and (more := file.read(size - len(head))):
        head += more
    file.seek(position)
    return head


def _is_safetensors(file: IO[bytes]) -> bool:
    head = _peek(file, 9)
    return head[4:] == b"\0\0\0\0{" and not head.startswith(_zip.MAGIC)


def _reader(file: IO[bytes], mapped: bool) -> _zip.Reader | _legacy.Reader:
    head = _peek(file, 512)
    if head.startswith(_zip.MAGIC):
        return _zip.Reader(file, mapped)
    if head.startswith(pickle.PROTO) and _legacy.MAGIC in head[:32]:
        if mapped:
            raise RuntimeError("mmap=True needs the zip format, and this file has the older one: load it, and save it")
        return _legacy.Reader(file)
    if not head:
        raise truncated("there is nothing to read" + ": seek to the file's start first" * (file.tell() > 0))
    if _zip.MAGIC.startswith(head) or (b"\x80\x02\x8a\n" + _legacy.MAGIC).startswith(head):
        raise truncated(f"it has only {len(head)} bytes")
    if head[257:262] == b"ustar":
        what = "a tar archive. If it is from PyTorch 0.1, load it in PyTorch and save it again"
    elif head.startswith(b"RUSHLMDL"):
        what = "a traced model, for jit.load"
    elif head.startswith(pickle.PROTO):
        what = "a plain pickle, for pickle.load, or is damaged"
    elif head.startswith(b"version https://git-lfs"):
        what = "a Git LFS pointer to one: run `git lfs pull`"
    else:
        what = f"damaged or of another kind: it starts with {head[:24]!r}"
    raise CheckpointError(f"this is not a checkpoint. It is {what}")


def add_safe_globals(safe_globals: Iterable[Allowed]) -> None:
    """Let `load` use these classes and functions. An entry may also be a pair of one and its full name in the file."""
    entries = list(safe_globals)
    _unpickler.by_name(entries)
    with _allowed_lock:
        _allowed.extend(entries)


def get_safe_globals() -> list[Allowed]:
    """What has been allowed."""
    with _allowed_lock:
        return list(dict.fromkeys(_allowed))


def clear_safe_globals() -> None:
    """Withdraw all that has been allowed."""
    with _allowed_lock:
        _allowed.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Allowed]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a `with` block."""
    entries = list(safe_globals)
    add_safe_globals(entries)
    try:
        yield
    finally:
        with _allowed_lock:
            for entry in entries:
                with suppress(ValueError):  # cleared in the meantime
                    _allowed.remove(entry)


def get_unsafe_globals_in_checkpoint(f: _File) -> list[str]:
    """The full names of the classes and functions that a file needs and `load` would refuse. Nothing is run."""
    survey, allowed = Survey(), _unpickler.by_name(get_safe_globals())
    with _opened(f) as file:
        survey.run(io.BytesIO(_reader(file, mapped=False).pickled))
    return sorted({".".join(name) for name in survey.names if _unpickler.look_up(*name, allowed) is None})


_missing.explain_missing_names(__name__)
