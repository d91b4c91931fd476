"""Reading a model file."""

from __future__ import annotations

import base64
import os
from collections.abc import MutableMapping
from itertools import repeat
from typing import IO, Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.jit import _trees
from rushlight.jit._module import File, ScriptModule, _Trace
from rushlight.jit._values import paused


class ModelFileError(RuntimeError, ValueError):
    """A model file is truncated, damaged, written by a newer version, or not a model file."""

    __module__ = "rushlight.jit"


def _read(file: IO[bytes]) -> bytes:
    # What does not start as a model is refused unread, however long it is.
    start = file.read(8)
    return start + file.read() if start == b"RUSHLMDL" else start


def _open(f: File) -> tuple[_C.Model, list[Tensor], list[Tensor] | None]:
    if not isinstance(f, str | os.PathLike):
        return _C.Model.from_bytes(_read(f))
    with open(f, "rb") as file:
        # A pipe has no length to check the header against.
        return _C.Model.from_file(os.fspath(f)) if os.path.isfile(f) else _C.Model.from_bytes(_read(file))


class _Placeholder:
    def item(self) -> None: ...


def _check_notes(trace: _Trace) -> None:
    """Raises at load time any error that bad notes would cause in a call."""
    notes = trace.notes
    for trees, names in zip((list(notes["inputs"].values()), [notes["outputs"]]), trace.port_names, strict=True):
        leaves = repeat(_Placeholder(), len(names))
        _trees.build({"items": trees}, leaves, registered=False)
        if next(leaves, None) is not None:
            raise ValueError("the metadata leaves out a tensor")
    if not {"name", "random", "custom_backward"} <= notes.keys():
        raise ValueError("the metadata lacks a field")


def load(f: File, map_location: Any = None, _extra_files: MutableMapping[str, Any] | None = None) -> ScriptModule:
    """Reads a saved model, onto the CPU or the device `map_location`. It runs no code from the file."""
    try:
        with paused():
            native, weights, examples = _open(f)
    except (ValueError, NotImplementedError) as error:
        raise ModelFileError(str(error)) from None
    try:
        with paused():
            model = ScriptModule._of(native, weights, examples and [*map(_C.own_handle, examples)])
        _check_notes(model._trace)
        files = {name: base64.b64decode(data) for name, data in model._trace.notes.get("files", {}).items()}
    except (LookupError, TypeError, ValueError, AttributeError, StopIteration, RuntimeError) as error:
        raise ModelFileError(f"the model file is damaged: its Python metadata is invalid ({error!r})") from None
    for name in _extra_files or ():
        if _extra_files is not None and name in files:
            _extra_files[name] = files[name]
    if map_location is None or _C.device(map_location).type == "cpu":
        return model
    return (model._unpacked() if native.is_optimized else model).to(map_location)
