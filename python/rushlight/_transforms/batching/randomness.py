"""Native operations that draw random numbers: different ones for each sample, or the same for all."""

from typing import Any

from rushlight import _C
from rushlight._C import Tensor

from .pointwise import pointwise
from .rules import Call, Logical, Rule, decomposition, require, rule


def random_rule(call: Call) -> Rule | None:
    """Without one, the operation loops, and for the same numbers the generators are put back each time."""
    signature, is_same = call.signature, call.level.randomness == "same"
    if signature.name.removesuffix("_").endswith("dropout"):
        return _masked if is_same else signature.rule
    if signature.rule is not None:
        return None if is_same else signature.rule
    if not isinstance(call.first, Tensor):
        return _factory if signature.first == "size" else None
    if not is_same:
        return _elements
    return _one_for_all if signature.is_in_place or "FACTORY" in signature.flags else None


def _factory(call: Call, size: Any, **_: Any) -> Any:
    return call((call.level.batch_size, *(size if isinstance(size, (tuple, list)) else [size])))


def _elements(call: Call, **_: Any) -> Any:
    call.arguments = {**call.arguments, call.signature.first: _batched(call)}
    return pointwise(call, **call.arguments)


def _batched(call: Call) -> Tensor:
    return call.first if call.level.has(call.first) else call.level.stand_in(call.level.physical(call.first))


def _one_for_all(call: Call, input: Tensor, **_: Any) -> Any:
    drawn = call(_C.empty_like(call.level.sample(input)))
    return call.level.physical(input).copy_(drawn) if call.signature.is_in_place else Logical(drawn)


@decomposition
def _scaled(call: Call, input: Tensor, mask: Tensor) -> Tensor:
    return input.mul_(mask) if call.signature.is_in_place else input * mask


def _masked(call: Call, input: Tensor, **_: Any) -> Any:
    return _scaled(call, input, call(_C.ones_like(call.level.sample(input))))


@rule("dropout")
def _dropout(call: Call, **_: Any) -> Any:
    return call.on_batch()


@rule("feature_dropout")
def _feature_dropout(call: Call, input: Tensor, p: float, train: bool) -> Any:
    require(input.ndim >= 2)
    physical = call.level.physical(input)
    ones = physical.new_ones((*physical.shape[:3], *[1] * (input.ndim - 2)))
    mask = _C.dropout(ones, p, train)
    return physical.mul_(mask) if call.signature.is_in_place else physical * mask
