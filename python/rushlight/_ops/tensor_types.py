"""Conversions between dtypes and devices, and the older classes that stand for one dtype."""

from typing import Any

from rushlight import _C
from rushlight._C import Size, Tensor
from rushlight._tensor.storage import is_storage

from ._common import FLOAT8_TYPES, WIDE_UNSIGNED_TYPES, Device
from ._define import operation

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
]


def _construct(arguments: tuple[Any, ...], dtype: _C.dtype, device: Device | None, named: dict[str, Any]) -> Tensor:
    """Sizes give an uninitialised tensor, a sequence its values, and a tensor or a storage a view of itself."""
    if named:
        if arguments or len(named) > 1 or not named.keys() <= {"size", "data", "other"}:
            raise TypeError(f"pass only one of size, data and other, not {', '.join(named)}")
        arguments = (Size(named["size"]),) if "size" in named else tuple(named.values())
    first: Any = arguments[0] if arguments else 0
    if is_storage(first):
        return _C.empty(0, dtype=dtype, device=first.device).set_(*arguments)
    if len(arguments) > 1 or isinstance(first, Size) or not hasattr(first, "__len__"):
        return _C.empty(*(arguments or (0,)), dtype=dtype, device=device)
    if not isinstance(first, Tensor):
        return _C.as_tensor(first, dtype=dtype, device=device)
    if first.dtype != dtype:
        raise TypeError(f"expected a {dtype} tensor, not {first.dtype}: convert it with to()")
    return first.view(first.shape)


class _TensorType(type):
    dtype: _C.dtype
    is_cuda: bool

    def __call__(cls, *args: Any, device: Device | None = None, **named: Any) -> Tensor:
        kind = "cuda" if cls.is_cuda else "cpu"
        if device is not None and _C.device(device).type != kind:
            raise RuntimeError(
                f"{cls.__name__} makes tensors on the {'GPU' if cls.is_cuda else 'CPU'}, not on {device}"
            )
        return _construct(args, cls.dtype, kind if device is None else device, named)

    def __instancecheck__(cls, instance: Any) -> bool:
        dense = isinstance(instance, Tensor) and instance.layout == _C.strided
        return dense and (instance.dtype, instance.device.type) == (cls.dtype, "cuda" if cls.is_cuda else "cpu")


_DTYPES: dict[str, _C.dtype] = {}


def _tensor_type(name: str, dtype: _C.dtype, is_cuda: bool = False) -> _TensorType:
    _DTYPES[name] = dtype
    doc = f"Makes and recognises {dtype} tensors on {'a GPU' if is_cuda else 'the CPU'}."
    return _TensorType(
        name, (), {"__doc__": doc, "dtype": dtype, "layout": _C.strided, "is_cuda": is_cuda, "is_sparse": False}
    )


DoubleTensor = _tensor_type("DoubleTensor", _C.float64)
FloatTensor = _tensor_type("FloatTensor", _C.float32)
HalfTensor = _tensor_type("HalfTensor", _C.float16)
BFloat16Tensor = _tensor_type("BFloat16Tensor", _C.bfloat16)
LongTensor = _tensor_type("LongTensor", _C.int64)
IntTensor = _tensor_type("IntTensor", _C.int32)
ShortTensor = _tensor_type("ShortTensor", _C.int16)
CharTensor = _tensor_type("CharTensor", _C.int8)
ByteTensor = _tensor_type("ByteTensor", _C.uint8)
BoolTensor = _tensor_type("BoolTensor", _C.bool)

_TYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
# These have a name, but no class.
_OTHER_TYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.").capitalize().replace("Uint", "UInt") + "Tensor"
    for dtype in FLOAT8_TYPES + WIDE_UNSIGNED_TYPES
}
_OTHER_TYPE_NAMES |= {
    _C.complex32: "ComplexHalfTensor",
    _C.complex64: "ComplexFloatTensor",
    _C.complex128: "ComplexDoubleTensor",
}
_DTYPES.update({name: dtype for dtype, name in _OTHER_TYPE_NAMES.items()})


def _cuda_types() -> dict[str, _TensorType]:
    return {name: _tensor_type(name, dtype, is_cuda=True) for dtype, name in _TYPE_NAMES.items()}


def _add_conversion(name: str, dtype: _C.dtype) -> None:
    def convert(input: Tensor, memory_format: _C.memory_format | None = None) -> Tensor:
        return input.to(dtype) if memory_format is None else input.to(dtype, memory_format=memory_format)

    convert.__doc__ = f"`to({dtype})`."
    operation(name=name, method=True, aliases="input")(convert)


for _dtype, _type_name in _TYPE_NAMES.items():
    _add_conversion(_type_name.removesuffix("Tensor").lower(), _dtype)
for _name, _dtype in {"chalf": _C.complex32, "cfloat": _C.complex64, "cdouble": _C.complex128}.items():
    _add_conversion(_name, _dtype)


def _on_a_gpu(input: Tensor) -> Tensor:
    return input if input.is_cuda else cuda(input)


@operation(name="type", method=True, aliases="input")
def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The name of the tensor's type, such as `"torch.FloatTensor"`; or the tensor as such a type, name or dtype."""
    if dtype is None:
        place = "" if input.is_cpu else f"{input.device.type}."
        name = _TYPE_NAMES.get(input.dtype) or _OTHER_TYPE_NAMES[input.dtype]
        return f"torch.{place}{'sparse.' * input.is_sparse}{name}"
    if isinstance(dtype, _C.dtype):
        return input.to(dtype)
    if isinstance(dtype, _TensorType):
        return (_on_a_gpu(input) if dtype.is_cuda else cpu(input)).to(dtype.dtype)
    if dtype is Tensor:
        return input.to("cpu", _C.get_default_dtype())
    if not isinstance(dtype, str):
        raise TypeError(f"expected a dtype, a tensor type or its name, not {dtype!r}")
    module, _, name = dtype.rpartition(".")
    if name not in _DTYPES or module.removesuffix(".sparse") not in ("torch", "torch.cuda"):
        raise ValueError(f"{dtype!r} is not the name of a tensor type")
    return (_on_a_gpu(input) if "cuda" in module else cpu(input)).to(_DTYPES[name])


@operation(method=True, aliases="input")
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor with the dtype and device of `other`."""
    return input.to(other.device, other.dtype)


@operation(method=True, aliases="input")
def cpu(input: Tensor, memory_format: _C.memory_format | None = None) -> Tensor:
    """The tensor in the CPU's memory."""
    return input.to("cpu", memory_format=memory_format)


@operation(method=True, aliases="input")
def cuda(
    input: Tensor,
    device: Device | None = None,
    non_blocking: bool = False,
    memory_format: _C.memory_format | None = None,
) -> Tensor:
    """The tensor in a GPU's memory."""
    target = _C.device("cuda", device) if isinstance(device, int) else _C.device(device or "cuda")
    if target.type != "cuda":
        raise RuntimeError(f"expected a CUDA device, not {target}")
    return input.to(target, non_blocking=non_blocking, memory_format=memory_format)


@operation(method=True, aliases="args named")
def new(input: Tensor, *args: Any, device: Device | None = None, **named: Any) -> Tensor:
    """A new tensor with this one's dtype and device: uninitialised if given sizes, or else holding the given values."""
    return _construct(args, input.dtype, input.device if device is None else device, named)
