"""New tensors. `options` are those of `empty`: `dtype`, `device`, `requires_grad`, `layout` and `pin_memory`."""

from collections.abc import Sequence
from math import floor, inf, trunc
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.frames import warn
from rushlight._support.tuples import as_integer
from rushlight._tensor.storage import TypedStorage, UntypedStorage

from ._common import Device, Dims, Number, Operand, arange_like, is_inexact
from ._define import operation, reading_data
from ._sizes import is_symbol, one_if_positive, sym_max, sym_min

__all__ = [
    "as_tensor",
    "asarray",
    "empty_permuted",
    "eye",
    "frombuffer",
    "linspace",
    "logspace",
    "range",
    "scalar_tensor",
    "tensor",
    "tril_indices",
    "triu_indices",
]

tensor = reading_data(_C.tensor)
as_tensor = reading_data(_C.as_tensor, aliases="data")


@operation(out="dtype")
def eye(n: int, m: int | None = None, *, requires_grad: bool = False, **options: Any) -> Tensor:
    """A matrix of `n` rows and `m` columns, by default as many, with ones on its diagonal."""
    result = _C.zeros((n, n if m is None else m), **options)
    result.diagonal().fill_(1)
    return result.requires_grad_(requires_grad)


@operation()
def scalar_tensor(s: Number, *, dtype: _C.dtype | None = None, **options: Any) -> Tensor:
    """A 0-dim tensor, of the default dtype unless another is given."""
    return _C.full((), s, dtype=dtype or _C.get_default_dtype(), **options)


def _is_complex(bound: Operand) -> bool:
    return bound.dtype.is_complex if isinstance(bound, Tensor) else isinstance(bound, complex)


def _bound(bound: Operand, whole: bool) -> Any:
    if _is_complex(bound):
        return complex(bound)
    # Unlike `float` and `int`, these leave a number free in a trace.
    number = bound.item() if isinstance(bound, Tensor) else bound if is_symbol(bound) else float(bound)
    return (trunc(number) if whole else number) * 1.0


def _spaced(start: Operand, end: Operand, steps: int, base: float | None, options: dict[str, Any]) -> Tensor:
    if any(isinstance(bound, Tensor) and bound.ndim for bound in (start, end)):
        raise RuntimeError("start and end must be numbers or 0-dim tensors")
    if as_integer(steps) < 0:
        raise RuntimeError(f"steps cannot be negative, but is {steps}")
    if _is_complex(start) or _is_complex(end):
        options["dtype"] = options.get("dtype") or _C.get_default_dtype().to_complex()
        if not options["dtype"].is_complex:
            raise RuntimeError(f"a range of complex numbers cannot have dtype {options['dtype']}")
    result = _C.empty(steps, **options)
    if result.dtype == _C.bool and steps > 1:
        raise NotImplementedError("a range cannot have dtype bool")
    whole = not is_inexact(result.dtype) and (base is None or steps > 1)
    if result.is_meta:
        return result
    first, last = (_bound(bound, whole) for bound in (start, end))
    step, half = (last - first) / sym_max(steps - 1, 1), sym_min(sym_max(steps // 2, 1), steps)

    # Counting each half from its own end makes both ends exact.
    for origin, place, lowest, count in ((first, 0, 0, half), (last, half, half + 1 - steps, steps - half)):
        values = _C.arange(lowest * 1.0, lowest + count, dtype=_C.float64, device=result.device)
        values = (values * step if isinstance(step, complex) else values.mul_(step)).add_(origin)
        result.detach().narrow(0, place, count).copy_(values if base is None else _C.pow(base, values))
    return result


@operation(out="range")
def linspace(start: Operand, end: Operand, steps: int, **options: Any) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    return _spaced(start, end, steps, None, options)


@operation(out="range")
def logspace(start: Operand, end: Operand, steps: int, base: float = 10.0, **options: Any) -> Tensor:
    """`base ** linspace(start, end, steps)`."""
    return _spaced(start, end, steps, base, options)


@operation(out="range")
def range(start: Number, end: Number, step: Number = 1, *, requires_grad: bool = False, **options: Any) -> Tensor:
    """A deprecated form of `arange` that includes `end`. It has the default dtype unless another is given."""
    warn("range is deprecated: use arange, which leaves out the end", UserWarning)
    model = _C.empty(0, **options)
    bounds = [bound if is_symbol(bound) else float(bound) for bound in (start, end, step)]
    first, last, stride = bounds if is_inexact(model.dtype) else map(trunc, bounds)
    if stride == 0 or not 0 <= (last - first) / stride < inf:
        raise RuntimeError(f"the step {stride} does not lead from {first} to {last}")
    result = _C.empty(floor((last - first) / stride) + 1, **options)
    return result.copy_(arange_like(result.shape[0], result).to(_C.float64) * stride + first).requires_grad_(
        requires_grad
    )


@operation()
def empty_permuted(size: Sequence[int], physical_layout: Sequence[int], **options: Any) -> Tensor:
    """`empty`, with the dimensions in memory in the order `physical_layout`, the outermost first."""
    if sorted(physical_layout) != [dim for dim, _ in enumerate(size)]:
        raise RuntimeError(f"{list(physical_layout)} is not a permutation of the dimensions of shape {list(size)}")
    strides, step = [0] * len(size), 1
    for dim in reversed(physical_layout):
        strides[dim], step = step, step * sym_max(size[dim], 1)
    return _C.empty_strided(size, strides, **options)


def _staircase(steps: int, widest: int) -> int:
    """1 + 2 + ... + `steps`, with no term above `widest`."""
    rising = sym_max(sym_min(steps, widest), 0)
    return rising * (rising + 1) // 2 + sym_max(steps - rising, 0) * widest


def _triangle(upper: bool, row: int, col: int, offset: int, dtype: _C.dtype | None, options: dict[str, Any]) -> Tensor:
    if as_integer(row) < 0 or as_integer(col) < 0:
        raise RuntimeError(f"a matrix cannot have {row} rows and {col} columns")
    offset = sym_max(sym_min(as_integer(offset), col), -row)
    below = _staircase(row + offset - upper, col) - _staircase(offset - upper, col)
    total = row * col - below if upper else below
    # The indices are the running sums of their steps, which differ from (0, 1) only where a row begins.
    steps = _C.zeros((2, total), dtype=_C.int64, **options)
    steps[1].fill_(1)
    rows = arange_like((sym_min(row, col - offset) if upper else row) * one_if_positive(total), steps)
    edges = (rows + (offset + 1 - upper)).clamp(0, col)
    firsts, ends = (edges, _C.full_like(edges, col)) if upper else (_C.zeros_like(edges), edges)
    starts = (ends - firsts).cumsum(0) - (ends - firsts)
    jumps = _C.stack([rows.clamp(max=1), firsts - _C.constant_pad_nd(ends, (1, 0), 1)[:-1]])
    return steps.scatter_add_(1, starts.expand(2, -1), jumps).cumsum(1).to(dtype or _C.int64)


@operation()
def tril_indices(row: int, col: int, offset: int = 0, *, dtype: _C.dtype | None = None, **options: Any) -> Tensor:
    """The rows and the columns of the elements on and below diagonal `offset` of a `row` by `col` matrix."""
    return _triangle(False, row, col, offset, dtype, options)


@operation()
def triu_indices(row: int, col: int, offset: int = 0, *, dtype: _C.dtype | None = None, **options: Any) -> Tensor:
    """The rows and the columns of the elements on and above diagonal `offset` of a `row` by `col` matrix."""
    return _triangle(True, row, col, offset, dtype, options)


@operation(aliases="obj")
def asarray(
    obj: Any,
    *,
    dtype: _C.dtype | None = None,
    device: Device | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """Like `as_tensor`, but `copy` can force or forbid a copy. A buffer or a storage is read as `dtype`."""
    source, shared = None, True
    if isinstance(obj, Tensor) or hasattr(obj, "__array_interface__"):
        source = _C.as_tensor(obj)
    elif isinstance(obj, UntypedStorage | TypedStorage):
        wanted = dtype or _C.get_default_dtype()
        source = (obj if isinstance(obj, TypedStorage) else TypedStorage(wrap_storage=obj, dtype=wanted))._vector()
    elif _is_buffer(obj):
        source, shared = _over_buffer(obj, dtype or _C.get_default_dtype(), -1, 0, copy is False)
    result = _C.as_tensor(obj if source is None else source, dtype=dtype, device=device)
    shared = shared and source is not None and (source.dtype, source.device) == (result.dtype, result.device)
    if copy is False and not shared:
        raise ValueError("copy is False, but the data cannot be used without a copy")
    result = result.clone() if copy and shared else result
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_() if requires_grad else result.detach()


def _is_buffer(obj: Any) -> bool:
    try:
        memoryview(obj).release()
    except TypeError:
        return False
    return True


def _over_buffer(buffer: Any, dtype: _C.dtype, count: int, offset: int, must_share: bool) -> tuple[Tensor, bool]:
    """A vector of a buffer's elements, and whether it shares the buffer's memory."""
    import numpy

    data = numpy.frombuffer(buffer, f"{'c' if dtype == _C.complex128 else 'i'}{dtype.itemsize}", count, offset)
    if not data.size:
        raise ValueError("the buffer holds no elements")
    # The kernels need aligned elements. `bytes` never change, so a copy only differs in that it can be written to.
    shares = data.ctypes.data % dtype.itemsize == 0 and (must_share or not isinstance(buffer, bytes))
    return _C.from_numpy(data if shares else data.copy()).view(dtype), shares


@operation(aliases="buffer")
def frombuffer(
    buffer: Any, *, dtype: _C.dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A 1-d tensor that shares a buffer's memory: `count` elements, by default all, from byte `offset` on."""
    return _over_buffer(buffer, dtype, count, offset, False)[0].requires_grad_(requires_grad)


def like(model: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with the dtype and device of `model` where they name none."""
    if options.get("dtype") is None:
        options["dtype"] = model.dtype
    if options.get("device") is None:
        options["device"] = model.device
    return options


@operation(method=True)
def new_empty(input: Tensor, *size: Dims, **options: Any) -> Tensor:
    """`empty`, with this tensor's dtype and device by default."""
    return _C.empty(*size, **like(input, options))


@operation(method=True)
def new_empty_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], **options: Any) -> Tensor:
    """`empty_strided`, with this tensor's dtype and device by default."""
    return _C.empty_strided(size, stride, **like(input, options))


@operation(method=True)
def new_zeros(input: Tensor, *size: Dims, **options: Any) -> Tensor:
    """`zeros`, with this tensor's dtype and device by default."""
    return _C.zeros(*size, **like(input, options))


@operation(method=True)
def new_ones(input: Tensor, *size: Dims, **options: Any) -> Tensor:
    """`ones`, with this tensor's dtype and device by default."""
    return _C.ones(*size, **like(input, options))


@operation(method=True)
def new_full(input: Tensor, size: Sequence[int], fill_value: Number, **options: Any) -> Tensor:
    """`full`, with this tensor's dtype and device by default."""
    return _C.full(size, fill_value, **like(input, options))


@operation(method=True)
def new_tensor(input: Tensor, data: Any, **options: Any) -> Tensor:
    """`tensor`, with this tensor's dtype and device by default."""
    return _C.tensor(data, **like(input, options))
