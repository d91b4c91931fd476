"""Checks and conversions that the operation families share."""

from collections.abc import Sequence
from math import trunc
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.tuples import as_integer
from rushlight.autograd._passes import forward_level

Number = bool | int | float
Operand = Tensor | Number
Dims = int | Sequence[int]
Device = _C.device | str | int

HALF_TYPES = (_C.float16, _C.bfloat16)
# The dtypes that have no kernels: most arithmetic refuses them.
FLOAT8_TYPES = (_C.float8_e4m3fn, _C.float8_e5m2, _C.float8_e4m3fnuz, _C.float8_e5m2fnuz, _C.float8_e8m0fnu)
WIDE_UNSIGNED_TYPES = (_C.uint16, _C.uint32, _C.uint64)


def accumulation_type(dtype: _C.dtype) -> _C.dtype:
    """The dtype to compute in: float32 for 16-bit floats."""
    return _C.float32 if dtype in HALF_TYPES else dtype


def upcast(input: Tensor) -> Tensor:
    """The tensor in its accumulation type."""
    return input.to(_C.float32) if input.dtype in HALF_TYPES else input


def whole_batch(input: Tensor) -> Tensor:
    """For a check of values: under `vmap` the whole batch, since a sample has no values. Otherwise the tensor."""
    return input if type(input) is Tensor or not hasattr(input, "_whole_batch") else input._whole_batch()


def can_branch_on_values(x: Tensor) -> bool:
    """Whether Python may branch on the values. It costs a wait on a GPU, a guard in a trace and a loop under vmap."""
    return x.is_cpu and _C.recorder() is None and whole_batch(x) is x


def any_invalid(wrong: Tensor) -> bool:
    """Whether any element of the mask is true, for validating values. A meta tensor has none, and passes."""
    return not wrong.is_meta and bool(whole_batch(wrong).any())


def any_invalid_async(wrong: Tensor, later: str) -> bool:
    """As `any_invalid`, but on a GPU it returns False at once, and the next synchronisation raises `later`."""
    if not wrong.is_cuda or _C.recorder() is not None:  # a trace keeps the check, for any device
        return any_invalid(wrong)
    _C.cuda_forbid(whole_batch(wrong).any(), later)
    return False


def is_inexact(dtype: _C.dtype) -> bool:
    """Whether the dtype is a floating-point or a complex one."""
    return dtype.is_floating_point or dtype.is_complex


def floating(dtype: _C.dtype) -> _C.dtype:
    """The dtype if it is a floating-point or a complex one, else the default."""
    return dtype if dtype.is_floating_point or dtype.is_complex else _C.get_default_dtype()


def common_type(first: Operand, *others: Operand) -> _C.dtype:
    """The dtype that the operands promote to."""
    if len(others) <= 1:
        return _C.result_type(first, others[0] if others else first)
    ranked = sorted((first, *others), key=lambda value: 2 if not isinstance(value, Tensor) else not value.ndim)
    dtype = _C.result_type(ranked[0], ranked[1])
    for value in ranked[2:]:
        dtype = _C.promote_types(dtype, _C.result_type(ranked[0], value))
    return dtype


def as_tensors(dtype: _C.dtype, *operands: Operand) -> list[Tensor]:
    """The operands as tensors of `dtype`. Numbers go to the device of the first tensor."""
    model = next((value for value in operands if isinstance(value, Tensor)), None)
    if model is None:
        raise TypeError("at least one argument must be a tensor")
    return [
        value.to(dtype) if isinstance(value, Tensor) else _C.full((), value, dtype=dtype, device=model.device)
        for value in operands
    ]


def require_values(input: Tensor) -> None:
    """Raises an error for a meta tensor, in an operation whose result's shape depends on its values."""
    if input.is_meta:
        raise NotImplementedError(
            "the result's shape depends on values, which a tensor on the meta device does not have"
        )


def require_float(input: Tensor, error: type[Exception] = NotImplementedError) -> None:
    """Raises an error for integers, bool and complex numbers."""
    if not input.is_floating_point():
        raise error(f"expected a {'real ' * input.dtype.is_complex}floating-point tensor, not {input.dtype}")


def require_inexact(input: Tensor, error: type[Exception] = NotImplementedError) -> None:
    """Raises an error for integers and bool."""
    if not (input.is_floating_point() or input.dtype.is_complex):
        raise error(f"expected a floating-point or complex tensor, not {input.dtype}")


def require_real(*inputs: Operand) -> None:
    """Raises an error for complex numbers, in an operation that would otherwise answer something for them."""
    for input in inputs:
        if isinstance(input, complex) or (isinstance(input, Tensor) and input.dtype.is_complex):
            raise NotImplementedError("not implemented for complex numbers: take real, imag or abs() first")


def require_same_dtype(first: Tensor, *others: Tensor) -> None:
    """Raises an error for tensors of different dtypes."""
    for other in others:
        if other.dtype != first.dtype:
            raise RuntimeError(f"the tensors must have the same dtype, not {first.dtype} and {other.dtype}")


def require_rank(name: str, input: Tensor, rank: int) -> None:
    """Raises an error for a tensor with another number of dimensions."""
    if input.ndim != rank:
        raise RuntimeError(f"{name} must be {rank}-d, not of shape {list(input.shape)}")


def wrap_dim(dim: int, rank: int) -> int:
    """The dimension counted from the front. A 0-dim tensor counts as a vector."""
    dim, rank = as_integer(dim), max(rank, 1)
    if not -rank <= dim < rank:
        raise IndexError(f"dimension {dim} is outside the range from {-rank} to {rank - 1}")
    return dim % rank


def int_item(input: Tensor) -> int:
    """The one value of an integer tensor. Unlike `int(input)`, it stays dynamic in a trace."""
    return trunc(input.item())


def returned_bool(flag: Tensor) -> bool:
    """The bool that an operation returns to its caller. Unlike a check, it makes a trace warn that it is fixed."""
    return int(flag) != 0


def as_tuple(values: Dims) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    return tuple(values) if isinstance(values, (tuple, list)) else (as_integer(values),)  # type: ignore[arg-type]


def wrap_dims(dims: Dims, rank: int) -> list[int]:
    """Distinct dimensions, counted from the front."""
    wrapped = [wrap_dim(dim, rank) for dim in as_tuple(dims)]
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"a dimension is repeated in {list(as_tuple(dims))}")
    return wrapped


def unpack_varargs(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The items of `f(a, b)` or of `f([a, b])`."""
    return tuple(arguments[0]) if len(arguments) == 1 and isinstance(arguments[0], (tuple, list)) else arguments


def arange_like(end: int, like: Tensor) -> Tensor:
    """0, 1, ..., `end - 1` on the device of `like`."""
    return _C.arange(end, device=like.device)


def vector_if_scalar(input: Tensor) -> Tensor:
    """A 0-dim tensor as a vector of one element, and any other as it is."""
    return input if input.ndim else input.unsqueeze(0)


def value_range(dtype: _C.dtype) -> tuple[Number, Number]:
    """The least and the greatest value of a dtype, infinities included."""
    if dtype.is_floating_point:
        return -float("inf"), float("inf")
    return dtype._integer_range() or (False, True)


def is_recorded(input: Tensor) -> bool:
    """Whether operations on the tensor enter the graph, or forward mode may differentiate them."""
    if input.requires_grad and _C.is_grad_enabled():
        return True
    return bool(_C.transforms()) and forward_level() is not None and (input.is_floating_point() or input.is_complex())
