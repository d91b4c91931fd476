"""The classes and functions that PyTorch's files name, and what stands for each here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from rushlight import _C, cuda
from rushlight._as_torch._version import _Version
from rushlight._C import Tensor
from rushlight._ops import tensor_types
from rushlight._ops._common import FLOAT8_TYPES, WIDE_UNSIGNED_TYPES
from rushlight._support import tuples as _tuples
from rushlight._tensor.storage import TypedStorage, view_of
from rushlight.nn.parameter import Buffer, Parameter

from ._errors import damaged
from ._memory import span
from ._placement import current_map_location, place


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
        "ComplexFloat": _C.complex64,
        "ComplexDouble": _C.complex128,
    }.items()
}
# Tensors of the other dtypes are stored as bytes, with their dtype beside them.
UNTYPED = StorageType(_C.uint8)
# Resolving a flag copies the elements, which must not let a small file ask for any amount of memory.
_LARGEST_EXPANSION = 64


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


def _are_counts(values: object) -> bool:
    return isinstance(values, tuple | list) and all(map(is_count, values))


def rebuild_tensor(
    storage: TypedStorage,
    offset: int,
    size: tuple[int, ...],
    stride: tuple[int, ...],
    requires_grad: bool = False,
    hooks: object = None,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    if not (isinstance(storage, TypedStorage) and is_count(offset) and _are_counts(size) and _are_counts(stride)):
        raise damaged("a tensor's sizes are no sizes")
    pending = metadata or {}
    if not isinstance(pending, dict) or not pending.keys() <= {"conj", "neg"}:
        _lacking("a tensor with a flag other than conj and neg")
    try:
        tensor = view_of(_C.storage_bytes(storage.untyped()._anchor), storage.dtype, offset, size, stride)
        # PyTorch stores a lazy conjugate or negation as the original elements and a flag.
        if pending:
            if tensor.numel() * tensor.itemsize > _LARGEST_EXPANSION * max(storage.untyped().nbytes(), 1 << 16):
                _lacking("a lazily conjugated or negated tensor that repeats its elements very often")
            tensor = tensor.conj() if pending.get("conj") else tensor
            tensor = -tensor if pending.get("neg") else tensor
        return tensor.requires_grad_(bool(requires_grad))
    except NotImplementedError:
        raise
    except (RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise damaged(str(error)) from None


def rebuild_untyped_tensor(
    storage: TypedStorage,
    offset: int,
    size: Any,
    stride: Any,
    requires_grad: bool,
    hooks: object,
    dtype: Any,
    *rest: Any,
) -> Tensor:
    if not isinstance(storage, TypedStorage) or not isinstance(dtype, _C.dtype):
        raise damaged("a tensor has no storage, or no dtype")
    return rebuild_tensor(
        TypedStorage(wrap_storage=storage.untyped(), dtype=dtype), offset, size, stride, requires_grad, hooks, *rest
    )


def rebuild_sparse_tensor(layout: object, parts: tuple[Any, ...]) -> Tensor:
    count = 2 if layout in (_C.sparse_csr, _C.sparse_csc) else 1
    indices, (values, size, *coalesced) = parts[:count], parts[count:]
    # Each index is checked, so there may be no more of them than the file holds.
    if not _are_counts(size) or not all(isinstance(own, Tensor) and own.numel() <= span(own) << 6 for own in indices):
        raise damaged("a sparse tensor's indices or sizes are wrong")
    if count == 1:
        return _C.sparse_from_parts(indices[0], values, size, any(flag is True for flag in coalesced))
    if not isinstance(values, Tensor):
        raise damaged("a sparse tensor has no values")
    matrix = _C.sparse_from_compressed(indices[0], indices[1], values.detach(), size, layout == _C.sparse_csc)
    return matrix.requires_grad_(values.requires_grad)


def rebuild_meta_tensor(dtype: _C.dtype, size: tuple[int, ...], stride: tuple[int, ...], requires_grad: bool) -> Tensor:
    if not (isinstance(dtype, _C.dtype) and _are_counts(size) and _are_counts(stride)):
        raise damaged("a tensor's dtype or sizes are wrong")
    try:
        return _C.empty_strided(size, stride, dtype=dtype, device="meta").requires_grad_(bool(requires_grad))
    except (RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise damaged(str(error)) from None


def rebuild_device_tensor(data: Any, dtype: _C.dtype, location: str, requires_grad: bool) -> Tensor:
    """A tensor of a device without storages, such as a TPU, is saved as a copy on the CPU, or as an array."""
    if type(data).__module__ == "numpy":
        data = _C.tensor(data, device="cpu")
    if (
        not isinstance(data, Tensor)
        or data.layout != _C.strided
        or data.numel() > span(data)
        or type(location) is not str
    ):
        raise damaged("a tensor of another device has no elements of its own")
    return place(data.detach().to(dtype), location, current_map_location.get()).requires_grad_(bool(requires_grad))


def blank_variable() -> Tensor:
    """Before PyTorch 0.4, variables and parameters were made empty, and then given a state."""
    return _C.empty(0, device="cpu")


def _set_old_tensor_state(target: Tensor, state: tuple[Any, ...]) -> None:
    data, requires_grad = (rebuild_tensor(*state), False) if len(state) == 4 else (state[0], state[3])
    target.requires_grad_(False).data = data
    target.requires_grad_(bool(requires_grad) and (data.is_floating_point() or data.is_complex()))


def has_foreign_state(target: Any, state: Any) -> bool:
    """Whether `pickle` would fail to give `target` this state of PyTorch's."""
    lengths = (4, 5) if type(target) in (Tensor, Parameter) else (3,) if type(target) is _C.Generator else ()
    return type(state) is tuple and len(state) in lengths


def get_layout(name: str) -> _C.layout:
    for layout in (_C.strided, _C.sparse_coo, _C.sparse_csr, _C.sparse_csc):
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
    makers = rebuild_tensor, rebuild_untyped_tensor, rebuild_sparse_tensor, rebuild_device_tensor, rebuild_meta_tensor
    if rebuild not in makers or type(arguments) is not tuple:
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
    if has_foreign_state(target, state):
        if isinstance(target, Tensor):
            _set_old_tensor_state(target, state)
        else:
            target.set_state(state[2].cpu())  # after the seed and the offset
        return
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


TENSOR_TYPES = {
    (module, name): getattr(home, name)
    for module, home in (("torch", tensor_types), ("torch.cuda", cuda))
    for name in (storage.replace("Storage", "Tensor") for storage, _ in STORAGE_TYPES.values())
    if not name.startswith("Complex")
}

# Written under these names.
TORCH_NAMES: dict[tuple[str, str], Any] = {
    ("torch", "Tensor"): Tensor,
    ("torch", "Size"): _C.Size,
    ("torch", "device"): _C.device,
    ("torch.nn.parameter", "Parameter"): Parameter,
    ("torch._utils", "_rebuild_tensor_v2"): rebuild_tensor,
    ("torch._utils", "_rebuild_tensor_v3"): rebuild_untyped_tensor,
    ("torch.storage", "UntypedStorage"): UNTYPED,
    ("torch._utils", "_rebuild_sparse_tensor"): rebuild_sparse_tensor,
    ("torch._utils", "_rebuild_meta_tensor_no_storage"): rebuild_meta_tensor,
    ("torch._utils", "_rebuild_parameter"): rebuild_parameter,
    ("torch._utils", "_rebuild_parameter_with_state"): rebuild_parameter_with_state,
    ("torch._tensor", "_rebuild_from_type_v2"): rebuild_from_type,
    ("torch.serialization", "_get_layout"): get_layout,
    **TENSOR_TYPES,
    **{("torch", name): storage for name, storage in STORAGE_TYPES.values()},
    **{
        ("torch", repr(dtype).removeprefix("torch.")): dtype
        for dtype in (*STORAGE_TYPES, _C.complex32, *FLOAT8_TYPES, *WIDE_UNSIGNED_TYPES)
    },
}

# Only read.
_OTHER_NAMES: dict[tuple[str, str], Any] = {
    ("torch._utils", "_rebuild_tensor"): rebuild_tensor,
    ("torch.torch_version", "TorchVersion"): _Version,
    ("torch._tensor", "_rebuild_from_type"): rebuild_from_type,
    ("torch._utils", "_rebuild_device_tensor_from_cpu_tensor"): rebuild_device_tensor,
    ("torch._utils", "_rebuild_device_tensor_from_numpy"): rebuild_device_tensor,
    ("torch._utils", "_rebuild_xla_tensor"): rebuild_device_tensor,
    ("torch.autograd.variable", "Variable"): blank_variable,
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
    if module == "torch" and name.startswith(("QInt", "QUInt")) and name.endswith("Storage"):
        _lacking("quantised tensors")
    if module == "torch" and name.startswith(("float4_", "qint")):
        _lacking(f"the dtype {name}")
    if module == "torch._utils" and name == "_rebuild_qtensor":
        _lacking("quantised tensors")
    return TORCH_NAMES.get((module, name), _OTHER_NAMES.get((module, name)))
