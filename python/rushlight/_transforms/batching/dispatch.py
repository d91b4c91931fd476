"""What becomes of a call under `vmap`: a rule, the parts of a composed operation, or a loop over the samples."""

from collections.abc import Iterable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._nested import map_tensors, tensor_leaves

from . import loop as looping
from .functions import by_own_rule
from .level import BatchingError, Level, NeedsValues, UnbatchedWrite
from .randomness import random_rule
from .rules import COMPOSED, Call, Logical, Signature, signature_of

_ORDINARY = (RuntimeError, IndexError, ValueError, TypeError, AssertionError)
_FINAL = (BatchingError, _C.OutOfMemoryError)


def handle(level: Level, call: _C.Call) -> Any:
    record = call.operation
    if record.body is not None:
        return _composed(level, call, record)
    arguments = call.arguments
    signature = signature_of(record, arguments)
    draws = signature.may_draw and _draws(level, record, arguments)
    out = call.kwargs.get("out")
    if not (level.has_any(arguments.values()) or (draws and level.randomness == "different")):
        if out is None:
            return _batched_if_new(level, signature, call.run()) if level.batches_factories else call.run()
        if not level.has_any([out]):
            return call.run()
    result = _native(Call(level, signature, arguments), draws)
    if out is not None:
        with level.active():
            _C.write_out(tensor_leaves(result), tensor_leaves(out))
        return out
    return result.requires_grad_() if call.kwargs.get("requires_grad") else result


def _batched_if_new(level: Level, signature: Signature, result: Any) -> Any:
    """A tensor for each sample, in place of a new one that is likely to be written to. Indices stay shared."""
    if not isinstance(result, Tensor) or signature.record.aliases or result.layout != _C.strided:
        return result
    is_blank = signature.name == "clone" or ("FACTORY" in signature.flags and signature.name != "arange")
    return level.stand_in(level.separate(result)) if is_blank or result.is_floating_point() else result


def _draws(level: Level, record: _C.Operation, arguments: dict[str, Any]) -> bool:
    draws = record.draws(arguments)
    if draws and level.randomness == "error":
        raise BatchingError(
            f"{record.name}: this operation draws random numbers, so vmap needs randomness='different' or "
            "randomness='same'"
        )
    return draws


def _require_batched(level: Level, name: str, written: Iterable[Any]) -> None:
    if not all(map(level.has, tensor_leaves(list(written)))):
        raise UnbatchedWrite.of(name)


def _native(call: Call, draws: bool) -> Any:
    level, signature, arguments = call.level, call.signature, call.arguments
    if "QUERY" in signature.flags:
        return signature.call(map_tensors(level.sample, arguments))
    written = [arguments[name] for name in signature.record.writes(arguments)] if signature.may_write else ()
    if written and signature.name != "batch_norm":
        _require_batched(level, signature.name, written)
    if (rule := random_rule(call) if draws else signature.rule) is not None:
        try:
            result = rule(call, **arguments)
        except _FINAL:
            raise
        except _ORDINARY:
            pass
        else:
            if signature.is_in_place:
                return call.first
            if type(result) is Logical:
                return result.value
            if "PASSES_THROUGH" in signature.flags and result is level.unwrap(call.first):
                return call.first
            return level.wrap(result)
    _require_batched(level, signature.name, written)
    return looping.loop(level, signature.name, signature.call, arguments, bool(written), draws)


def _composed(level: Level, call: _C.Call, record: _C.Operation) -> Any:
    function, args, kwargs = record.function, call.args, call.kwargs
    rule = COMPOSED.get(function)
    if rule is not None and (result := rule(level, *args, **kwargs)) is not NotImplemented:
        return result
    draws = record.draws() and _draws(level, record, call.arguments)
    differs = draws and level.randomness == "different"
    if not (level.has_any(args) or level.has_any(kwargs.values()) or differs or level.batches_factories):
        # A function among the arguments may hold stand-ins, and so may a mode that has opened the call.
        is_open = function not in COMPOSED and any(map(callable, (*args, *kwargs.values())))
        return call.open() if is_open or call.is_opened else call.run()
    if (operator := getattr(function, "operator", None)) is not None and not call.is_opened:
        return _defined_operator(level, call, operator, draws)
    return _in_parts(level, call, draws)


def _written(call: _C.Call) -> list[Tensor]:
    record = call.operation
    names = record.writes(call.arguments) if record.writes() else ()
    return tensor_leaves([*(call.arguments[name] for name in names), call.kwargs.get("out")])


def _in_parts(level: Level, call: _C.Call, draws: bool) -> Any:
    """Opens the call. If a part writes to something unbatched, it starts again and batches what the parts make."""
    targets = tensor_leaves((call.args, call.kwargs)) if call.operation.writes() or "out" in call.kwargs else []
    versions = [tensor._version for tensor in targets]
    for is_second in (False, True):
        try:
            result = _with_batched_factories(level, call) if is_second else call.expand()
        except _ORDINARY as error:
            is_final = isinstance(error, _FINAL) and not isinstance(error, NeedsValues | UnbatchedWrite)
            if is_final or versions != [tensor._version for tensor in targets]:
                raise
            if isinstance(error, UnbatchedWrite) and not level.batches_factories:
                continue
            if call.is_opened:  # the mode that opened it would not see the parts of a loop
                raise
        else:
            # Native code outside the table of operations takes a stand-in for a meta tensor.
            if type(result) is not Tensor or not result.is_meta or _is_meta_expected(call):
                return result
        break
    return _loop(level, call, draws)


def _is_meta_expected(call: _C.Call) -> bool:
    values = (*call.args, *call.kwargs.values())
    return any(own.is_meta for own in tensor_leaves(values)) or any(
        isinstance(own, str | _C.device) and str(own) == "meta" for own in values
    )


def _with_batched_factories(level: Level, call: _C.Call) -> Any:
    level.batches_factories = True
    try:
        return call.expand()
    finally:
        level.batches_factories = False


def _loop(level: Level, call: _C.Call, draws: bool) -> Any:
    record, written = call.operation, _written(call)
    _require_batched(level, record.name, written)
    arguments = call.args, call.kwargs
    return looping.loop(
        level, record.name, lambda own: record.function(*own[0], **own[1]), arguments, bool(written), draws
    )


def _defined_operator(level: Level, call: _C.Call, operator: Any, draws: bool) -> Any:
    """An operator from `library` has the rule that was registered for it, or none."""
    if (rule := operator.kernels.get("FuncTorchBatched")) is None:
        return (_in_parts if operator.is_composite() else _loop)(level, call, draws)
    args, kwargs = operator._schema.split(list(call.args))
    return by_own_rule(level, call.operation.name, rule, args, kwargs)
