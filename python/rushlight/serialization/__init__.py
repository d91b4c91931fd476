"""Checkpoints in PyTorch's file format."""

from __future__ import annotations

import io
import os
import pickle
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any

from rushlight import _C
from rushlight._support import missing as _missing
from rushlight._support.atomic import replacing

from . import _legacy, _tar, _unpickler, _zip
from ._errors import CheckpointError, truncated
from ._interpreter import Survey
from ._pickler import pickle_apart
from ._placement import MapLocation, current_map_location, place
from ._storages import Storages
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

_FORCE_ON, _FORCE_OFF = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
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

    A path is replaced only once the new file is whole and on the disk. `_use_new_zipfile_serialization=False` writes
    the format of PyTorch before 1.6.
    """
    is_path = isinstance(f, str | os.PathLike)
    if not is_path and (not hasattr(f, "write") or isinstance(f, io.TextIOBase)):
        raise TypeError(f"save(obj, f): f must be a path or a file open for writing bytes, not a {type(f).__name__}")
    pickled, records = pickle_apart(obj, pickle_module, pickle_protocol, _use_new_zipfile_serialization)
    write = _zip.write if _use_new_zipfile_serialization else _legacy.write
    if isinstance(f, str | os.PathLike):
        with replacing(f) as draft, open(draft, "wb") as file:
            write(file, pickled, records)
    else:
        write(f, pickled, records)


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

    The variable `TORCH_FORCE_WEIGHTS_ONLY_LOAD=1` turns `weights_only` on whatever the call says, and
    `TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1` turns it off where the call says nothing.
    """
    weights_only = _as_forced(weights_only)
    if pickle_module is not None and weights_only:
        raise RuntimeError("a pickle_module runs code from the file, so it cannot be used with weights_only=True")
    if pickle_module not in (None, pickle) and weights_only is None:
        raise RuntimeError("a pickle_module runs code from the file: pass weights_only=False if you trust the file")
    if mmap and not isinstance(f, str | os.PathLike):
        raise ValueError("mmap=True needs a path, not a file object")
    if not (map_location is None or callable(map_location) or isinstance(map_location, Mapping)):
        map_location = _C.device(map_location)
    options = {"encoding": "utf-8", **pickle_load_args}
    with _opened(f) as file, ExitStack() as stack:
        stack.callback(current_map_location.reset, current_map_location.set(map_location))
        if _is_safetensors(file):
            from rushlight import safetensors

            tensors = safetensors.load_file(f) if isinstance(f, str | os.PathLike) else safetensors.load(file.read())
            return {name: place(tensor, "cpu", map_location) for name, tensor in tensors.items()}
        reader = _reader(file, bool(mmap))
        storages = Storages(reader.elements, map_location)
        persistent = partial(reader.persistent, storages) if isinstance(reader, _tar.Reader) else storages
        if weights_only is None or weights_only:
            options.pop("fix_imports", None)
            allowed = _unpickler.by_name(get_safe_globals())
            restricted = _unpickler.Restricted(persistent, allowed, len(reader.pickled), **options)
            value = restricted.load(io.BytesIO(reader.pickled))
        else:
            value = _unpickler.load_trusting(reader.pickled, persistent, pickle_module, options)
        file.seek(reader.end)  # another checkpoint may follow
        return value


def _as_forced(weights_only: bool | None) -> bool | None:
    on, off = (os.environ.get(name, "").lower() in ("1", "y", "yes", "true") for name in (_FORCE_ON, _FORCE_OFF))
    if on and off:
        raise RuntimeError(f"{_FORCE_ON} and {_FORCE_OFF} are both set: unset one of them")
    if off and weights_only is None:
        warnings.warn(f"{_FORCE_OFF} is set, so load may run code from the file", stacklevel=3)
        return False
    return on or weights_only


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


def _reader(file: IO[bytes], mapped: bool) -> _zip.Reader | _legacy.Reader | _tar.Reader:
    head = _peek(file, 512)
    if head.startswith(_zip.MAGIC):
        return _zip.Reader(file, mapped)
    is_legacy = head.startswith(pickle.PROTO) and _legacy.MAGIC in head[:32]
    if is_legacy or head[257:262] == b"ustar":
        if mapped:
            raise RuntimeError("mmap=True needs the zip format, and this file has an older one: load it, and save it")
        return _legacy.Reader(file) if is_legacy else _tar.Reader(file)
    if not head:
        raise truncated("there is nothing to read" + ": seek to the file's start first" * (file.tell() > 0))
    if _zip.MAGIC.startswith(head) or (b"\x80\x02\x8a\n" + _legacy.MAGIC).startswith(head):
        raise truncated(f"it has only {len(head)} bytes")
    if head.startswith(b"RUSHLMDL"):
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
