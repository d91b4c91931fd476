"""The classes and functions that PyTorch's files name, and what stands for each here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from rushlight import _C, _tuples
from rushlight._C import Tensor
from rushlight.nn.parameter import Buffer, Parameter

from ._errors import damaged
from ._memory import span


@dataclass(frozen=True, eq=False)
class StorageType:
    dtype: _C.dtype


STORAGE_TYPES = {
    dtype: (f"{name}Storage", StorageType(dtype))
    for name, dtype in {
        "Bool": _C.bool,
        "Byte": _C.uint8,
        "Char": _C.int8,
        "Short": _C.int16,
        "Int": _C.int32,
        "Long": _C.int64,
        "Half": _C.float16,
        "BFloat16": _C.bfloat16,
        "Float": _C.float32,
        "Double": _C.float64,
    }.items()
}


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


def _are_counts(values: object) -> bool:
    return isinstance(values, tuple | list) and all(map(is_count, values))


def rebuild_tensor(
    storage: Tensor,
    offset: int,
    size: tuple[int, ...],
    stride: tuple[int, ...],
    requires_grad: bool = False,
    hooks: object = None,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    """`storage` is a vector of the stored elements."""
    if not (isinstance(storage, Tensor) and is_count(offset) and _are_counts(size) and _are_counts(stride)):
        raise damaged("a tensor's sizes are no sizes")
    if metadata:
        _lacking("lazily negated or conjugated tensors")
    try:
        view = storage.as_strided(size, stride, storage.storage_offset() + offset)
        return view.detach().requires_grad_(bool(requires_grad))
    except (RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise damaged(str(error)) from None


def rebuild_untyped_tensor(
    storage: Tensor, offset: int, size: Any, stride: Any, requires_grad: bool, hooks: object, dtype: Any, *rest: Any
) -> Tensor:
    return rebuild_tensor(storage.view(dtype), offset, size, stride, requires_grad, hooks, *rest)


def rebuild_sparse_tensor(layout: object, parts: tuple[Any, ...]) -> Tensor:
    indices, values, size, *coalesced = parts
    # Each index is checked, so there may be no more of them than the file holds.
    if not isinstance(indices, Tensor) or not _are_counts(size) or indices.numel() > span(indices) << 6:
        raise damaged("a sparse tensor's indices or sizes are wrong")
    return _C.sparse_from_parts(indices, values, size, any(flag is True for flag in coalesced))


def get_layout(name: str) -> _C.layout:
    for layout in (_C.strided, _C.sparse_coo):
        if name == repr(layout):
            return layout
    if not isinstance(name, str):
        raise damaged("a layout has no name")
    _lacking(f"tensors of layout {name}")


def rebuild_parameter(data: Tensor, requires_grad: bool, hooks: object) -> Tensor:
    return Parameter(data, requires_grad)


def rebuild_parameter_with_state(data: Tensor, requires_grad: bool, hooks: object, state: Any) -> Tensor:
    return _with_state(Parameter(data, requires_grad), state)


def rebuild_from_type(rebuild: Callable[..., Tensor], cls: type[Tensor], arguments: Any, state: Any) -> Tensor:
    if rebuild not in (rebuild_tensor, rebuild_untyped_tensor, rebuild_sparse_tensor) or type(arguments) is not tuple:
        raise damaged("a tensor is made by something that makes no tensors")
    if cls is Tensor and isinstance(state, dict) and state.get("_is_buffer") is True:
        cls, state = Buffer, {name: value for name, value in state.items() if name != "_is_buffer"}
    data = rebuild(*arguments)
    return _with_state(Tensor._make_subclass(cls, data, data.requires_grad), state)


def _with_state(tensor: Tensor, state: Any) -> Tensor:
    if state is not None:
        set_state(tensor, state)
    return tensor


def set_state(target: Any, state: Any) -> None:
    """What `pickle` does with an object's state."""
    if hasattr(type(target), "__setstate__"):
        type(target).__setstate__(target, state)
        return
    attributes, slots = state if type(state) is tuple and len(state) == 2 else (state, None)
    if not isinstance(attributes, dict | None) or not isinstance(slots, dict | None):
        raise damaged("an object's attributes are no dictionary")
    if attributes:
        vars(target).update(attributes)
    for name, value in dict.items(slots or {}):
        if not hasattr(type(target), "__slots__") or name.startswith("__"):
            raise damaged(f"a {type(target).__name__} has no slot {name!r}")
        setattr(target, name, value)


# Written under these names.
TORCH_NAMES: dict[tuple[str, str], Any] = {
    ("torch", "Tensor"): Tensor,
    ("torch", "Size"): _C.Size,
    ("torch", "device"): _C.device,
    ("torch.nn.parameter", "Parameter"): Parameter,
    ("torch._utils", "_rebuild_tensor_v2"): rebuild_tensor,
    ("torch._utils", "_rebuild_sparse_tensor"): rebuild_sparse_tensor,
    ("torch._utils", "_rebuild_parameter"): rebuild_parameter,
    ("torch._utils", "_rebuild_parameter_with_state"): rebuild_parameter_with_state,
    ("torch._tensor", "_rebuild_from_type_v2"): rebuild_from_type,
    ("torch.serialization", "_get_layout"): get_layout,
    **{("torch", name): storage for name, storage in STORAGE_TYPES.values()},
    **{("torch", repr(dtype).removeprefix("torch.")): dtype for dtype in STORAGE_TYPES},
}

# Only read.
_OTHER_NAMES: dict[tuple[str, str], Any] = {
    ("torch._utils", "_rebuild_tensor"): rebuild_tensor,
    ("torch._utils", "_rebuild_tensor_v3"): rebuild_untyped_tensor,
    ("torch.storage", "UntypedStorage"): STORAGE_TYPES[_C.uint8][1],
    ("torch.torch_version", "TorchVersion"): str,
    ("rushlight._tuples", "named_result"): _tuples.named_result,
    **{("torch.cuda", name): storage for name, storage in STORAGE_TYPES.values()},
    **{
        (module, name): getattr(_C, name)
        for module in ("torch", "rushlight")
        for name in ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
    },
}


def _lacking(what: str) -> NoReturn:
    raise NotImplementedError(f"the checkpoint holds {what}, which rushlight does not have")


def known_global(module: str, name: str) -> Any:
    """What stands for one of PyTorch's names for tensors, or `None`."""
    if module == "torch" and name.startswith(("Complex", "QInt", "QUInt")) and name.endswith("Storage"):
        _lacking("complex tensors" if name.startswith("Complex") else "quantised tensors")
    if module == "torch" and name.startswith(("uint16", "uint32", "uint64", "float8_", "float4_", "complex", "qint")):
        _lacking(f"the dtype {name}")
    if module == "torch._utils" and name in ("_rebuild_qtensor", "_rebuild_meta_tensor_no_storage"):
        _lacking("quantised tensors" if name == "_rebuild_qtensor" else "tensors on the meta device")
    return TORCH_NAMES.get((module, name), _OTHER_NAMES.get((module, name)))
