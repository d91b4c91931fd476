"""Rules for element-wise operations, copies, and tensors made after the pattern of another."""

from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops import as_tensor, tensor
from rushlight._ops._common import common_type

from . import loop as looping
from .level import Level, UnbatchedWrite
from .rules import Call, composed_rule, decomposition, require, rule

# These choose among the operands, and take no part in type promotion.
_SELECTORS = ("condition", "mask")


@rule(
    "conj_physical clone contiguous detach alias zero empty_like zeros_like ones_like full_like", family="elementwise"
)
def pointwise(call: Call, **arguments: Any) -> Any:
    level, signature = call.level, call.signature
    require(not signature.record.shape_from)
    operands = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    if len(operands) == 1:
        ((name, operand),) = operands.items()
        arguments[name] = level.physical(operand)
    else:
        rank = max([operand.ndim for operand in operands.values()])
        require(not signature.is_in_place or call.first.ndim == rank)
        for name, operand in operands.items():
            arguments[name] = level.aligned(operand, rank)
        if any(operand.ndim == 0 and level.has(operand) for operand in operands.values()):
            _keep_scalars_weak(call, operands, arguments)
    if arguments.get("memory_format") in (_C.channels_last, _C.channels_last_3d):
        return _channels_last(call, arguments)
    if signature.name == "clone" and arguments["memory_format"] in (None, _C.preserve_format):
        # A sample with the batch among its elements is not dense, and so its copy is contiguous.
        steps = arguments["input"].stride()
        arguments["memory_format"] = _C.contiguous_format if 0 < steps[0] < max(steps) else None
    return signature.call(arguments)


def _keep_scalars_weak(call: Call, operands: dict[str, Tensor], arguments: dict[str, Any]) -> None:
    """A batch of 0-dim tensors must have no more say in the result's dtype and device than one of them has."""
    if (device := next((own.device for own in operands.values() if not own.is_cpu), None)) is not None:
        arguments.update({name: arguments[name].to(device) for name, own in operands.items() if own.ndim == 0})
    promoted = {name: own for name, own in operands.items() if name not in _SELECTORS}
    if len({own.dtype for own in promoted.values()}) > 1:
        dtype = common_type(*(_C.empty([1] * own.ndim, dtype=own.dtype, device="meta") for own in promoted.values()))
        for name in promoted.keys() - ({call.signature.first} if call.signature.is_in_place else set()):
            arguments[name] = arguments[name].to(dtype)


def _channels_last(call: Call, arguments: dict[str, Any]) -> Any:
    require(call.first.ndim == (4 if arguments["memory_format"] == _C.channels_last else 5))
    moved = {
        call.signature.first: arguments[call.signature.first].movedim(2, -1),
        "memory_format": _C.contiguous_format,
    }
    return call.signature.call(arguments | moved).movedim(-1, 2)


@rule("to")
def _to(call: Call, input: Tensor, **arguments: Any) -> Any:
    if "other" in arguments:
        return _like_other(call, input, **arguments)
    return pointwise(call, input=input, **arguments)


@decomposition
def _like_other(call: Call, input: Tensor, other: Tensor, **options: Any) -> Tensor:
    return input.to(other.device, other.dtype, **options)


@rule("masked_fill")
def _masked_fill(call: Call, input: Tensor, mask: Tensor, value: Any) -> Any:
    level, rank = call.level, max(input.ndim, mask.ndim)
    require(not call.signature.is_in_place or input.ndim == rank)
    source, chosen = level.aligned(input, rank), level.aligned(mask, rank)
    if not level.has(value):
        return call(source, mask=chosen)
    require(value.ndim == 0 and mask.dtype == _C.bool)
    filled = _C.where(chosen, level.aligned(value, rank).to(input.device, input.dtype), source)
    return source.copy_(filled) if call.signature.is_in_place else filled


@rule("fill")
def _fill(call: Call, input: Tensor, value: Any) -> Any:
    if not call.level.has(value):
        return call.on_batch()
    require(value.ndim == 0)
    return call.level.physical(input).copy_(call.level.aligned(value, input.ndim))


@rule("copy")
def _copy(call: Call, input: Tensor, other: Any, **_: Any) -> Any:
    require(not isinstance(other, Tensor) or other.ndim <= input.ndim)
    return call.on_batch(other=call.level.aligned(other, input.ndim))


@rule("write_back")
def _write_back(call: Call, result: Tensor, **_: Any) -> Any:
    return call.on_batch(result=call.level.physical(result))


@rule("write_out")
def _write_out(call: Call, results: list[Tensor], outs: list[Any]) -> None:
    level = call.level
    if not all(map(level.has, outs)):
        raise UnbatchedWrite.of("out")
    for result, out in zip(results, outs, strict=True):
        if out.shape != result.shape:
            out.become(level.physical(out).new_empty((level.batch_size, *result.shape)))
    call([*map(level.physical, results)], outs=[*map(level.physical, outs)])


def _new(method: Any) -> None:
    @composed_rule(method)
    def with_batch(level: Level, input: Tensor, *args: Any, **options: Any) -> Any:
        if not level.has(input) or level.has_any((args, [*options.values()])):
            return NotImplemented
        wants_grad = options.pop("requires_grad", False)
        made = level.separate(method(level.physical(input), *args, **options))
        return level.stand_in(made.requires_grad_() if wants_grad else made)


for _method in (Tensor.new_empty, Tensor.new_empty_strided, Tensor.new_zeros, Tensor.new_ones, Tensor.new_full):
    _new(_method)


def _reading(function: Any) -> None:
    @composed_rule(function)
    def of_samples(level: Level, data: Any = None, *args: Any, **options: Any) -> Any:
        if level.has(data):
            result = function(level.unwrap(data), *args, **options)
            return data if result is level.unwrap(data) else level.stand_in(result)
        if level.has_any([data]):
            return looping.loop(level, function.__name__, lambda own: function(own, *args, **options), data)
        return NotImplemented


_reading(tensor)
_reading(as_tensor)
