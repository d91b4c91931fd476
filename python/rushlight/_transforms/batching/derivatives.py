"""Rules for reverse mode, which give each sample a gradient of its own."""

from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._nested import map_tensors
from rushlight._transforms.reverse import needs_graph, pull_back, track, untrack
from rushlight.autograd import set_grad_enabled
from rushlight.autograd._passes import gradients

from . import loop as looping
from .level import Level
from .rules import composed_rule


@composed_rule(track)
def _track(level: Level, input: Tensor) -> Any:
    if not (level.batches_tracked or level.has(input)):
        return NotImplemented
    return level.stand_in(track(level.physical(input)))


@composed_rule(untrack)
def _untrack(level: Level, input: Tensor, since: int) -> Any:
    if not level.has(input):
        return NotImplemented
    kept = untrack(level.physical(input), since)
    return input if kept is level.physical(input) else level.stand_in(kept)


@composed_rule(needs_graph)
def _needs_graph(level: Level, tensors: Sequence[Tensor], since: int) -> bool:
    return needs_graph([*map(level.unwrap, tensors)], since)


def _backward(
    level: Level,
    run: Callable[..., Any],
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    cotangents: Sequence[Any],
) -> Any:
    """Samples do not mix, so one pass serves all batched inputs. Each other input needs a pass for each sample."""
    if not level.has_any((outputs, inputs, cotangents)):
        return NotImplemented
    found: dict[int, Any] = {}
    if own := {place: level.physical(input) for place, input in enumerate(inputs) if level.has(input)}:
        with set_grad_enabled(True):
            ends = [*map(level.physical, outputs)]
        results = run(ends, [*own.values()], map_tensors(level.physical, list(cotangents)))
        found |= zip(own, level.wrap(results), strict=True)
    if shared := {place: input for place, input in enumerate(inputs) if place not in own}:
        with set_grad_enabled(_C.is_grad_enabled() or level.has_any(outputs)):
            given = list(outputs), list(cotangents)
            results = looping.loop(level, "grad", lambda row: run(row[0], [*shared.values()], row[1]), given)
        found |= zip(shared, results, strict=True)
    return [found[place] for place in range(len(inputs))]


@composed_rule(pull_back)
def _pull_back(level: Level, outputs: Any, inputs: Any, cotangents: Any, create_graph: bool) -> Any:
    return _backward(level, lambda *tensors: pull_back(*tensors, create_graph), outputs, inputs, cotangents)  # type: ignore[call-overload]


@composed_rule(gradients)
def _gradients(level: Level, outputs: Any, weights: Any, inputs: Any, retain_graph: Any, create_graph: bool) -> Any:
    def run(ends: Any, starts: Any, given: Any) -> Any:
        return gradients(ends, given, starts, True, create_graph)

    if level.has_any((outputs, inputs)):
        weights = [
            _C.ones(end.shape, dtype=end.dtype, device=end.device) if own is None and end.numel() == 1 else own
            for end, own in zip(outputs, weights, strict=True)
        ]
    return _backward(level, run, outputs, inputs, weights)
