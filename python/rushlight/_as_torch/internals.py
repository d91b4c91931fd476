"""Small functions of PyTorch's that libraries call. `table.py` says in which module each is found."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from types import ModuleType, SimpleNamespace, UnionType
from typing import Any, Dict, List, NamedTuple, Optional, Tuple, TypeVar, Union, get_args, get_origin  # noqa: F401, UP035

from rushlight import _C
from rushlight._as_torch import settings
from rushlight._C import Tensor

_T = TypeVar("_T")
_Message = Callable[[], str] | None

_TensorMeta = type(Tensor)
_bool, _float, _int = bool, float, int
_size = _C.Size | list[int] | tuple[int, ...]
truth = bool
off = False
torch = import_module("rushlight")  # libraries write `torch.torch.Tensor`
compiler_settings = SimpleNamespace(triton=SimpleNamespace(), cpp=SimpleNamespace())


def nothing(*args: Any, **kwargs: Any) -> None:
    return None


def never(*args: Any, **kwargs: Any) -> bool:
    return False


def _are_functorch_transforms_active() -> bool:
    return bool(_C.transforms())


def is_batchedtensor(tensor: Tensor) -> bool:
    return hasattr(tensor, "_whole_batch")


class TransformGetItemToIndex(nullcontext[None]):
    """It changes nothing, since `vmap` takes a batched 0-dim tensor as an index anyway."""


def zero() -> int:
    return 0


def always() -> bool:
    return True


def unchanged(value: _T) -> _T:
    return value


def decorator_with_arguments(*args: Any, **kwargs: Any) -> Callable[[_T], _T]:
    return unchanged


def Attribute(value: _T, type: object) -> _T:
    """The value, as a scripted module would hold it."""
    return value


class BroadcastingList:
    """An annotation for one number or a list of them."""

    def __class_getitem__(cls, item: Any) -> Any:
        return item | list[item]


def is_of_type(obj: Any, target_type: Any) -> bool:
    """`isinstance` that also takes annotations such as `list[Tensor]`."""
    origin, parts = get_origin(target_type), get_args(target_type)
    if isinstance(target_type, tuple) or origin in (Union, UnionType):
        return any(is_of_type(obj, part) for part in parts or target_type)
    if target_type is Any or not isinstance(obj, origin or target_type):
        return target_type is Any
    if origin is dict and parts:
        return all(is_of_type(key, parts[0]) and is_of_type(value, parts[1]) for key, value in obj.items())
    if origin is tuple and parts and parts[-1] is not ...:
        return len(obj) == len(parts) and all(map(is_of_type, obj, parts))
    return not parts or all(is_of_type(item, parts[0]) for item in obj)


def _assert(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _assert_async(input: Tensor, assert_msg: str = "assertion failed: the tensor is zero") -> None:
    if not input.is_meta and not input:
        raise RuntimeError(assert_msg)


def _check_with(error_type: type[Exception], cond: object, message: _Message = None) -> None:
    if not cond:
        raise error_type("check failed: the condition is false" if message is None else str(message()))


def _check(cond: object, message: _Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_value(cond: object, message: _Message = None) -> None:
    _check_with(ValueError, cond, message)


def _check_is_size(i: int, message: _Message = None, *, max: int | None = None) -> None:
    _check(i >= 0 and (max is None or i <= max), message)


def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: _Message = None) -> None:
    _check_with(error_type, cond.is_meta or cond.all(), message)


def _check_tensor_all(cond: Tensor, message: _Message = None) -> None:
    _check_tensor_all_with(RuntimeError, cond, message)


def _shape_as_tensor(input: Tensor) -> Tensor:
    return _C.tensor(list(input.shape), dtype=_C.int64, device="cpu")


def _convert_indices_from_coo_to_csr(input: Tensor, size: int, *, out_int32: bool = False) -> Tensor:
    """Where each of `size` rows starts among the sorted rows in `input`, and where the last ends."""
    starts = _C.searchsorted(input, _C.arange(size + 1, device=input.device))
    return starts.to(_C.int32 if out_int32 else _C.int64)


def _convert_indices_from_csr_to_coo(
    crow_indices: Tensor, col_indices: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Tensor:
    rows = _C.arange(crow_indices.shape[0] - 1, device=crow_indices.device).repeat_interleave(crow_indices.diff())
    indices = _C.stack([col_indices, rows] if transpose else [rows, col_indices])
    return indices.to(_C.int32 if out_int32 else _C.int64)


def _sample_dirichlet(input: Tensor) -> Tensor:
    sample: Tensor = import_module("rushlight.distributions").Dirichlet(input).sample()
    return sample


def alert_not_deterministic(caller: str) -> None:
    """Raises or warns, if only deterministic algorithms are asked for."""
    message = f"{caller} has no deterministic implementation"
    if settings.are_deterministic_algorithms_enabled():
        _check(settings.is_deterministic_algorithms_warn_only_enabled(), lambda: message)
        warnings.warn(message, stacklevel=2)


def _element_size(dtype: _C.dtype) -> int:
    return dtype.itemsize


def is_contiguous(a: Tensor) -> bool:
    return a.is_contiguous()


def _get_activation_fn(activation: str) -> Any:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"activation must be 'relu' or 'gelu', not {activation!r}")
    return getattr(import_module("rushlight.nn.functional"), activation)


def _default_to_fused_or_foreach(
    params: list[Tensor], differentiable: bool, use_fused: bool = False
) -> tuple[bool, bool]:
    """Neither: a library's own loop over the parameters is as fast here."""
    return False, False


def _get_capturable_supported_devices(supports_xla: bool = True) -> list[str]:
    return ["cuda"]


def _get_device_index(device: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    if isinstance(device, int):
        return device
    device = _C.device("cuda" if device is None else device)
    if device.type == "cpu" and allow_cpu:
        return -1
    if device.type == "cpu" or (device.index is None and not optional):
        raise ValueError(f"expected a GPU with an index, not {device}")
    return int(import_module("rushlight.cuda").current_device() if device.index is None else device.index)


def typename(obj: Any, /) -> str:
    """A tensor's type, such as `torch.FloatTensor`, or the full name of a class, a function or an object's class."""
    if isinstance(obj, Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    module = getattr(named, "__module__", None)
    return str(named.__qualname__) if module in (None, "builtins") else f"{module}.{named.__qualname__}"


def _get_accelerator() -> _C.device:
    return _C.device("cuda" if import_module("rushlight.cuda").is_available() else "cpu")


def _get_default_device() -> str:
    return _C.get_default_device().type


def _get_privateuse1_backend_name() -> str:
    return "privateuseone"


def get_device_module(device: _C.device | str | None = None) -> ModuleType:
    """`torch.cuda` for a GPU, `torch.cpu` for the CPU, and so on. By default, that of the best device here."""
    kind = str(_get_accelerator() if device is None else device).partition(":")[0]
    if kind not in ("cpu", "cuda", "mps", "xpu"):
        raise RuntimeError(f"get_device_module: the device {kind!r} has no module")
    return import_module(f"rushlight.{kind}")


def _parse_to(*args: Any, **kwargs: Any) -> tuple[_C.device | None, _C.dtype | None, bool, _C.memory_format | None]:
    """The device, dtype, `non_blocking` and memory format that the arguments of `to` ask for."""
    device, dtype = kwargs.get("device"), kwargs.get("dtype")
    flags = [value for value in args if isinstance(value, bool)]
    for value in (*args, kwargs.get("tensor")):
        if isinstance(value, Tensor):
            device, dtype = value.device, value.dtype
        elif isinstance(value, _C.dtype):
            dtype = value
        elif value is not None and not isinstance(value, bool):
            device = value
    non_blocking = flags[0] if flags else kwargs.get("non_blocking", False)
    return None if device is None else _C.device(device), dtype, non_blocking, kwargs.get("memory_format")


def get_cpu_capability() -> str:
    """The vector instructions that the kernels use."""
    return str(_C.simd_level()).upper()


def show() -> str:
    """How this library was built."""
    return f"rushlight {_C.__version__}, running as torch:\n  - CPU capability usage: {get_cpu_capability()}\n"


def parallel_info() -> str:
    """How many threads are used."""
    return f"rushlight's thread pool:\n\tget_num_threads() : {_C.get_num_threads()}\n"
