"""safetensors files, with the functions of `safetensors.torch`. It needs the `safetensors` package."""

from __future__ import annotations

import math
import os
import re
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from rushlight import _C, nn
from rushlight._C import Tensor
from rushlight._support import missing as _missing
from rushlight._support.atomic import replacing
from rushlight.serialization._errors import damaged, truncated
from rushlight.serialization._memory import bytes_of, fill, span

try:
    import safetensors as _library
    from safetensors import TensorSpec as _TensorSpec
except ImportError as error:
    raise ImportError(
        "safetensors files need version 0.8 or later of the safetensors package: pip install -U safetensors"
    ) from error

__all__ = ["load", "load_file", "load_model", "safe_open", "save", "save_file", "save_model"]

_Path = str | os.PathLike[str]
_Device = _C.device | str | int
_DTYPES = {
    "BOOL": _C.bool,
    "U8": _C.uint8,
    "U16": _C.uint16,
    "U32": _C.uint32,
    "U64": _C.uint64,
    "I8": _C.int8,
    "I16": _C.int16,
    "I32": _C.int32,
    "I64": _C.int64,
    "F8_E4M3": _C.float8_e4m3fn,
    "F8_E4M3FNUZ": _C.float8_e4m3fnuz,
    "F8_E5M2": _C.float8_e5m2,
    "F8_E5M2FNUZ": _C.float8_e5m2fnuz,
    "F8_E8M0": _C.float8_e8m0fnu,
    "F16": _C.float16,
    "BF16": _C.bfloat16,
    "F32": _C.float32,
    "C64": _C.complex64,
    "F64": _C.float64,
}


def _on_the_host(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    if not isinstance(tensors, Mapping):
        raise ValueError(f"expected a dictionary of tensors by name, not a {type(tensors).__name__}")
    for name, tensor in tensors.items():
        if not isinstance(name, str) or name == "__metadata__":
            raise ValueError(f"{name!r} cannot be the name of a tensor in a safetensors file")
        if not isinstance(tensor, Tensor) or tensor.layout != _C.strided:
            found = "sparse tensor" if isinstance(tensor, Tensor) else type(tensor).__name__
            raise ValueError(f"safetensors holds only dense tensors, and {name!r} is a {found}")
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def _specs(host: dict[str, Tensor]) -> dict[str, Any]:
    """These hold addresses, so `host` must outlive them."""
    return {
        name: _TensorSpec(
            dtype=repr(tensor.dtype).removeprefix("torch."),
            shape=tuple(tensor.shape),
            data_ptr=tensor.data_ptr(),
            data_len=tensor.numel() * tensor.element_size(),
        )
        for name, tensor in host.items()
    }


def save(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """The bytes of a safetensors file. Tensors that share memory are each written in full."""
    host = _on_the_host(tensors)
    return bytes(_library.serialize(_specs(host), metadata=metadata or None))


def save_file(tensors: Mapping[str, Tensor], filename: _Path, metadata: dict[str, str] | None = None) -> None:
    """`save` to a path, which is replaced atomically once the new file is on the disk."""
    host = _on_the_host(tensors)
    with replacing(filename) as draft:
        if os.path.isfile(draft):
            _library.serialize_file(_specs(host), draft, metadata=metadata or None)
        else:  # the library would put a file in the place of a pipe or device
            with open(draft, "wb") as stream:
                stream.write(save(host, metadata))


@contextmanager
def _explaining(head: bytes, length: int) -> Iterator[None]:
    try:
        yield
    except _library.SafetensorError as error:
        header_end = 8 + int.from_bytes(head[:8], "little")
        if length < 9 or (head[8:9] == b"{" and header_end > length):
            raise truncated(f"its {length} bytes do not hold a safetensors header") from None
        if "not fully covered" in str(error):
            raise truncated("its length does not match its tensors") from None
        if "unknown variant" in str(error):
            raise damaged(f"it has an unknown dtype, unless it is newer than the library ({error})") from None
        raise damaged(f"it is not a safetensors file ({error})") from None


def _empty(name: str, code: str, shape: list[int], device: str = "cpu") -> Tensor:
    if code not in _DTYPES:
        raise NotImplementedError(f"the tensor {name!r} has the dtype {code}, which rushlight does not have")
    if len(shape) > 64 or math.prod(size or 1 for size in shape) >= 1 << 60:
        raise damaged(f"the tensor {name!r} has an impossible shape")
    return _C.empty(shape, dtype=_DTYPES[code], device=device)


def load(data: bytes) -> dict[str, Tensor]:
    """The tensors in the bytes of a safetensors file."""
    with _explaining(data[:9], len(data)):
        entries = _library.deserialize(bytes(data))
    tensors = {}
    while entries:  # each copy of the library's goes as soon as it is used
        name, entry = entries.pop()
        tensors[name] = _empty(name, entry["dtype"], entry["shape"])
        bytes_of(tensors[name])[:] = entry["data"]
    return dict(sorted(tensors.items()))


class safe_open:
    """A safetensors file, whose tensors are read one at a time. Use it in a `with` block."""

    def __init__(self, filename: _Path, framework: str = "pt", device: _Device = "cpu") -> None:
        self._device, self._lock = _C.device(device), threading.Lock()
        self._file = open(filename, "rb", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)  # it is often used without `with`
        try:
            self._read_header(filename)
        except BaseException:
            self._file.close()
            raise

    def _read_header(self, filename: _Path) -> None:
        # The library hands out no bfloat16 without PyTorch. It does check that the tensors follow each other with no
        # gap up to the file's end, so each can be read straight into its memory.
        head, status = self._file.read(9), os.fstat(self._file.fileno())
        position = 8 + int.from_bytes(head[:8], "little")
        self._entries: dict[str, tuple[str, list[int], int]] = {}
        with _explaining(head, status.st_size), _library.safe_open(filename, "numpy") as header:
            self._metadata = header.metadata()
            for name in header.offset_keys():
                entry = header.get_slice(name)
                code, shape = entry.get_dtype(), entry.get_shape()
                self._entries[name] = code, shape, position
                bits = re.search(r"\d+", code)
                position += math.prod(shape) * (int(bits[0]) if bits else 8) // 8
        if position != status.st_size or not os.path.samestat(status, os.stat(filename)):
            raise damaged("it changed while it was being opened")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def keys(self) -> list[str]:
        """The tensors' names, sorted."""
        return sorted(self._entries)

    def metadata(self) -> dict[str, str] | None:
        """The metadata that was saved with the tensors."""
        return self._metadata

    def offset_keys(self) -> list[str]:
        """The tensors' names, in the file's order."""
        return list(self._entries)

    def _read(self, name: str, code: str, shape: list[int], position: int) -> Tensor:
        if self._device.type == "meta":
            return _empty(name, code, shape, "meta")
        tensor = _empty(name, code, shape)
        with self._lock:
            self._file.seek(position)
            fill(bytes_of(tensor), self._file)
        return tensor

    def get_tensor(self, name: str) -> Tensor:
        """Read one tensor."""
        return self._read(name, *self._entries[name]).to(self._device)

    def get_tensors(self) -> dict[str, Tensor]:
        """Read all the tensors."""
        return {name: self.get_tensor(name) for name in self.keys()}

    def get_slice(self, name: str) -> _Slice:
        """A lazy tensor: it has `get_shape()` and `get_dtype()`, and indexing reads only that part."""
        return _Slice(self, name, *self._entries[name])


class _Slice:
    def __init__(self, file: safe_open, name: str, code: str, shape: list[int], position: int) -> None:
        self._file, self._name, self._code, self._shape, self._position = file, name, code, shape, position

    def get_shape(self) -> list[int]:
        return list(self._shape)

    def get_dtype(self) -> str:
        """The safetensors name of the dtype, such as "F32"."""
        return self._code

    def _rows(self, start: int, stop: int) -> Tensor:
        row = _empty(self._name, self._code, [0, *self._shape[1:]])
        position = self._position + start * math.prod(self._shape[1:]) * row.element_size()
        return self._file._read(self._name, self._code, [stop - start, *self._shape[1:]], position)

    def __getitem__(self, key: Any) -> Tensor:
        """Only the rows that the first index spans are read."""
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if self._shape and type(first) is int and -self._shape[0] <= first < self._shape[0]:
            row = first % self._shape[0]
            read, key = self._rows(row, row + 1), (0, *rest)
        elif self._shape and isinstance(first, slice) and (rows := range(self._shape[0])[first]).step > 0:
            read, key = self._rows(rows.start, max(rows.start, rows.stop)), (slice(None, None, rows.step), *rest)
        else:
            read = self._file._read(self._name, self._code, self._shape, self._position)
        part = read[key]
        # A view would keep all that was read.
        return part.to(self._file._device, copy=part.numel() < read.numel())


def load_file(filename: _Path, device: _Device = "cpu") -> dict[str, Tensor]:
    """The tensors in a safetensors file, on `device`."""
    with safe_open(filename, device=device) as file:
        return file.get_tensors()


def _holds(whole: object, part: object) -> bool:
    """Whether writing every element of `whole` writes every element of `part`."""
    if (
        not (isinstance(whole, Tensor) and isinstance(part, Tensor))
        or whole.layout != _C.strided
        or part.layout != _C.strided
    ):
        return False
    if whole.is_meta and whole.untyped_storage() is not part.untyped_storage():  # there all storages start at 0
        return False
    start = part.data_ptr() - whole.data_ptr()
    if start < 0 or whole.device != part.device or whole.dtype != part.dtype or not part.numel():
        return False
    if start == 0 and whole.shape == part.shape and whole.stride() == part.stride():
        return True
    return whole.is_contiguous() and start // whole.element_size() + span(part) <= whole.numel()


def save_model(
    model: nn.Module, filename: _Path, metadata: dict[str, str] | None = None, force_contiguous: bool = True
) -> None:
    """Save a model's `state_dict`, with tied weights once. The metadata maps each name left out to the one kept."""
    state = model.state_dict()
    kept: dict[object, str] = {}
    left_out = {}
    for name, tensor in sorted(state.items()):
        if isinstance(tensor, Tensor) and tensor.layout == _C.strided and tensor.numel():
            first = kept.setdefault(
                (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()), name
            )
            if first != name:
                left_out[name] = first
    tensors = {name: tensor for name, tensor in state.items() if name not in left_out}
    save_file(tensors, filename, {**left_out, **(metadata or {})})


def load_model(
    model: nn.Module, filename: _Path, strict: bool = True, device: _Device = "cpu"
) -> tuple[list[str], list[str]]:
    """Load a file into a model, and return the missing and the unexpected names. A tied weight needs only one name."""
    stored, state = load_file(filename, device), model.state_dict()
    present = [state[name] for name in stored if name in state]
    tied = [name for name in state if name not in stored and any(_holds(whole, state[name]) for whole in present)]
    missing = [name for name in state if name not in stored and name not in tied]
    unexpected = [name for name in stored if name not in state]
    if strict and (missing or unexpected):
        raise RuntimeError(
            f"{os.fspath(filename)} does not fit this {type(model).__name__}. "
            f"Missing key(s): {missing}. Unexpected key(s): {unexpected}"
        )
    model.load_state_dict(stored, strict=False)
    return missing, unexpected


_missing.explain_missing_names(__name__)
