"""Tangents for operations that have only a backward formula.

That formula is linear in the cotangent, so its own backward pass, with the inputs' tangents as cotangents, gives the
Jacobian's product from the other side. Where one backward pass gives the whole Jacobian, one is enough.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._nested import map_tensors, tensors_in
from rushlight._transforms.forward.calls import DualCall, can_have_tangent, require_dense, results_of, total
from rushlight._transforms.reverse import graph_position, needs_graph, pull_back, track, untrack
from rushlight.autograd.grad_mode import inference_mode, set_grad_enabled


def keeps_graph(*values: Any) -> bool:
    """Whether someone may differentiate what is computed from these tensors."""
    return _C.is_grad_enabled() and needs_graph(list(tensors_in(values)), graph_position())


def recording() -> inference_mode:
    """Unlike `enable_grad`, this also works in inference mode."""
    return inference_mode(False)


def _push_forward(
    outputs: Sequence[Any], inputs: Sequence[Tensor], tangents: Sequence[Tensor], create_graph: bool
) -> list[Tensor | None]:
    """The tangents of `outputs`, which were recorded from the tracked `inputs`."""
    ends = [output for output in outputs if can_have_tangent(output) and output.requires_grad]
    require_dense(ends)
    if not ends:
        return [None] * len(outputs)
    if len(ends) == 1 and not ends[0].ndim and not ends[0].is_complex():
        slopes = pull_back(ends, list(inputs), [_C.ones_like(ends[0])], create_graph)
        with set_grad_enabled(create_graph):
            found = [total((slope.conj() * own).real.sum() for slope, own in zip(slopes, tangents, strict=True))]
    else:
        cotangents = [track(_C.zeros_like(end)) for end in ends]
        gradients = pull_back(ends, list(inputs), cotangents, True)
        found = list(pull_back(gradients, cotangents, list(tangents), create_graph))
    by_output = {id(end): tangent for end, tangent in zip(ends, found, strict=True)}
    return [by_output.get(id(output)) for output in outputs]


def run_tracked(function: Callable[..., Any], values: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, list[Any]]:
    """`function(*values)` with a history of its own, and the tangent of each result. A list has a list of tangents."""
    create_graph, inputs = keeps_graph(values, tangents), []

    def tracked(value: Any, tangent: Any) -> Any:
        if isinstance(tangent, (list, tuple)):
            return [tracked(*pair) for pair in zip(value, tangent, strict=True)]
        if tangent is None:
            return value
        inputs.append(track(value))
        return inputs[-1]

    with recording():
        result = function(*tracked(values, tangents))
        return result, _push_forward(results_of(result), inputs, list(tensors_in(tangents)), create_graph)


def through_backward(call: DualCall) -> list[Tensor | None]:
    """The rule of any operation."""
    start, values = graph_position(), list(call.arguments.values())
    result, tangents = run_tracked(
        lambda *values: call.again(**dict(zip(call.arguments, values, strict=True))),
        values,
        [call.tangents.get(name) for name in call.arguments],
    )
    # Complex factors refuse a gradient that depends on their phases. Those from a result and from its tangent may each
    # do so while their sum does not, so they must meet in one node.
    has_phases = isinstance(result, tuple) and any(own.is_complex() for own in result) and keeps_graph(values)
    if call.draws or has_phases:
        call.result = map_tensors(lambda output: untrack(output, start), result)
    return tangents


@contextlib.contextmanager
def _once_for_all_samples(operands: Sequence[Tensor]) -> Iterator[None]:
    """The `vmap`s right below leave `track` unbatched, unless they batch an operand."""
    levels: list[Any] = []
    for mode in reversed(_C.transforms()):
        if not hasattr(mode, "level") or mode.level.has_any(operands):
            break
        levels += [mode.level] * mode.level.batches_tracked
    try:
        for level in levels:
            level.batches_tracked = False
        yield
    finally:
        for level in levels:
            level.batches_tracked = True


def from_partials(combine: Callable[[DualCall, Tensor], Tensor] | None = None) -> Callable[[DualCall], Any]:
    """The rule of a real operation in which an element of an input affects one element of the result.

    It is element-wise, or else `combine` adds up the inputs' shares. The backward pass does not involve the tangents,
    so it runs once for all the columns of a Jacobian.
    """

    def rule(call: DualCall) -> Any:
        result, operands = call.result, list(tensors_in(call.arguments.values()))
        # Expanding a tensor without dimensions would change its part in type promotion.
        if result.is_complex() or any(own.dtype != result.dtype or own.device != result.device for own in operands):
            return through_backward(call)
        create_graph = keeps_graph(operands)
        with recording(), _once_for_all_samples(operands):
            inputs = {name: track(call[name] if combine else call[name].expand_as(result)) for name in call.tangents}
            output = call.again(**inputs)
            slopes = pull_back([output], list(inputs.values()), [_C.ones_like(output)], create_graph)
        shares = total(tangent * slope for tangent, slope in zip(call.tangents.values(), slopes, strict=True))
        assert shares is not None
        return combine(call, shares) if combine else shares

    return rule
