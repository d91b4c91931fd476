"""The tangents of gradients.

Derivative formulas run beneath all modes, so no level sees them. But second derivatives are symmetric: if `g` is the
gradient of `v · y`, then its tangent is the gradient of `v · y' + v' · y`, with the inputs' tangents held fixed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._transforms.forward.calls import conform_tangent, total
from rushlight._transforms.reverse import pull_back

if TYPE_CHECKING:
    from rushlight._transforms.forward.level import Level


def tangents_of_gradients(
    level: Level, outputs: Sequence[Tensor], inputs: Sequence[Tensor], cotangents: Sequence[Any], create_graph: bool
) -> Sequence[Tensor | None]:
    """No input's tangent may depend on an input's own node in the graph, as none does for one from `track`."""
    ends, weights = [], []
    for output, cotangent in zip(outputs, cotangents, strict=True):
        for end, weight in ((level.tangents.get(output), cotangent), (output, level.tangents.get(cotangent))):
            if end is not None and weight is not None and output.requires_grad:
                ends.append(end)
                weights.append(weight)
    return pull_back(ends, list(inputs), weights, create_graph) if ends else [None] * len(inputs)


def with_tangents(level: Level, gradients: Sequence[Any], tangents: Sequence[Tensor | None]) -> list[Any]:
    """A gradient may be the very cotangent, or another input's gradient, so a dual one is an alias."""
    found = list(gradients)
    for place, tangent in enumerate(tangents):
        if tangent is not None and found[place] is not None:
            found[place] = _C.alias(found[place])
            level.tangents.start(found[place], conform_tangent(tangent, found[place], ()))
    return found


def gradients(
    level: Level,
    run: Callable[[], list[Any]],
    outputs: Sequence[Tensor],
    weights: Sequence[Tensor | None],
    inputs: Sequence[Tensor],
    create_graph: bool,
) -> list[Any]:
    """`autograd.grad`, whose pass is `run`. Its inputs are any tensors of the graph."""
    tangents = list(_before_pass(level, outputs, weights, inputs, create_graph))
    found = run()
    for place, (input, gradient, tangent) in enumerate(zip(inputs, found, tangents, strict=True)):
        if input.is_leaf or gradient is None or tangent is None:
            continue
        if (own := level.tangents.get(input)) is not None and own.requires_grad:
            # A tangent that was computed from its own primal, as that of `exp` is, has not been held fixed.
            with _held_fixed(level):
                tangents[place] = tangent - pull_back([own], [input], [gradient], create_graph)[0]
    return with_tangents(level, found, tangents)


def backward(
    level: Level,
    run: Callable[[], None],
    outputs: Sequence[Tensor],
    weights: Sequence[Tensor | None],
    inputs: Sequence[Tensor] | None,
    create_graph: bool,
) -> None:
    """`autograd.backward`, whose pass is `run`. The leaves' `.grad` get tangents."""
    leaves = _leaves(outputs) if inputs is None else list({id(own): own for own in inputs if own.is_leaf}.values())
    tangents = _before_pass(level, outputs, weights, leaves, create_graph)
    earlier = [None if leaf.grad is None else level.tangents.get(leaf.grad) for leaf in leaves]
    run()
    for leaf, terms in zip(leaves, zip(earlier, tangents, strict=True), strict=True):
        if leaf.grad is not None and (tangent := total(terms)) is not None:
            level.tangents.overwrite(leaf.grad, tangent)


def _before_pass(
    level: Level, outputs: Sequence[Tensor], weights: Sequence[Any], inputs: Sequence[Tensor], create_graph: bool
) -> Sequence[Tensor | None]:
    """This comes first, since the pass itself may free the graph. It leaves bad arguments for that to report."""
    if not inputs or len(weights) != len(outputs) or not all(input.requires_grad for input in inputs):
        return [None] * len(inputs)
    pairs = zip(outputs, weights, strict=True)
    cotangents = [_C.ones_like(output) if weight is None else weight for output, weight in pairs]
    with _held_fixed(level):
        return tangents_of_gradients(level, outputs, inputs, cotangents, create_graph)


@contextlib.contextmanager
def _held_fixed(level: Level) -> Iterator[None]:
    """No gradient passes through the user's tangents, which may have been computed from an input."""
    with contextlib.ExitStack() as hooks:
        for seed in level.recorded_seeds:
            hooks.enter_context(seed.register_hook(_C.zeros_like))
        yield


def _leaves(outputs: Sequence[Tensor]) -> list[Tensor]:
    leaves = {id(output): output for output in outputs if output.is_leaf and output.requires_grad}
    waiting = [output.grad_fn for output in outputs if output.grad_fn is not None]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if (leaf := getattr(node, "variable", None)) is not None:
            leaves[id(leaf)] = leaf
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                waiting.append(following)
    return list(leaves.values())
