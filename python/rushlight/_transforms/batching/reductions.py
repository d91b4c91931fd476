"""Rules for operations along dimensions: reductions, scans, softmax and sorting."""

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._nested import map_tensors

from .pointwise import pointwise
from .rules import Call, physical_dim, require, rows, rule


@rule("sort argsort topk flip", family="along_dim")
def _along(call: Call, **arguments: Any) -> Any:
    input, name = call.first, "dims" if "dims" in arguments else "dim"
    physical, place = call.level.physical(input), {name: physical_dim(arguments[name], input.ndim)}
    if input.ndim:
        return call(physical, **place)
    return map_tensors(lambda own: own.view(physical.shape), call(physical.unsqueeze(1), **place))


@rule(family="fourier")
def _fourier(call: Call, input: Tensor, dim: int, **_: Any) -> Any:
    require(input.ndim)
    return call.on_batch(dim=physical_dim(dim, input.ndim))


@rule("sum mean amax amin all any std var nansum sum_of_squares")
def _reduction(call: Call, input: Tensor, **arguments: Any) -> Any:
    dim = arguments.get("dim")
    if isinstance(dim, (tuple, list)) and not dim:
        require(call.signature.name not in ("all", "any"))  # these then reduce nothing
        dim = None
    physical = call.level.physical(input)
    dims = list(range(1, max(input.ndim, 1) + 1)) if dim is None else physical_dim(dim, input.ndim)
    if "dim" not in arguments:
        return call.signature.function(rows(physical), 1, **arguments)
    return call(physical, dim=dims) if input.ndim else call(physical.unsqueeze(1), dim=dims, keepdim=False)


@rule("argmax argmin prod")
def _one_or_all(call: Call, input: Tensor, dim: int | None, keepdim: bool, **_: Any) -> Any:
    if dim is not None:
        return _reduction(call, **call.arguments)
    result = call(rows(call.level.physical(input)), dim=1, keepdim=False)
    return result.view(-1, *[1] * input.ndim) if keepdim else result


@rule("max min")
def _extreme(call: Call, input: Tensor, **arguments: Any) -> Any:
    if "other" in arguments:
        return pointwise(call, input=input, **arguments)
    if "dim" in arguments:
        return _reduction(call, input, **arguments)
    return (_C.amax if call.signature.name == "max" else _C.amin)(rows(call.level.physical(input)), 1)


@rule("sum_to_size")
def _sum_to_size(call: Call, input: Tensor, size: Any) -> Any:
    size, batch = size if isinstance(size, (tuple, list)) else [size], call.level.batch_size
    require(len(size) <= input.ndim)
    if not size:
        return rows(call.level.physical(input)).sum(1)
    return call.on_batch(size=(batch, *[1] * (input.ndim - len(size)), *size)).reshape(batch, *size)


@rule("searchsorted")
def _searchsorted(call: Call, rows: Tensor, values: Tensor, **_: Any) -> Any:
    level = call.level
    if rows.ndim == 1 and not level.has(rows):
        return call(rows, values=level.physical(values))
    wanted = level.physical(values)
    if rows.ndim > 1:
        return call.on_batch(values=wanted)
    require(rows.ndim == 1)
    return call.on_batch(values=wanted.reshape(level.batch_size, values.numel())).view(wanted.shape)
