"""The tangents of a custom `autograd.Function`."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._transforms.batching.functions import Vmapped, _Step
from rushlight._transforms.batching.level import BatchingError
from rushlight._transforms.forward.calls import can_have_tangent, conform_tangent
from rushlight._transforms.forward.from_backward import run_tracked
from rushlight.autograd.function import WATCHED, Function, FunctionCtx, Outcome, apply_function

if TYPE_CHECKING:
    from rushlight._transforms.forward.level import Level

# The Functions of these packages have no effects, and a backward pass that is exact and can be recorded.
_MATHEMATICS = ("ops.", "fft", "linalg", "nn.functional", "signal", "sparse", "special")


def apply(level: Level, call: _C.Call) -> Any:
    """Runs `apply_function`, whose forward half sees no tangents."""
    applied, *args = call.args
    tangents = [level.tangents.get(own) if isinstance(own, Tensor) else None for own in args]
    if all(tangent is None for tangent in tangents):
        return call.run()
    # Each `vmap` above has wrapped it, and added an argument.
    function, depth = applied, 0
    while issubclass(function, Vmapped):
        function, depth = args[-1 - depth].function, depth + 1
    dirty: Sequence[int] = ()
    if function.jvp is not Function.jvp:
        with _watching() as outcomes:
            answer = call.run()
        jvp = _Jvp(function, depth, args, answer, outcomes)
        found, dirty = level.differentiate(jvp.tangents, tangents), jvp.dirty
    elif _is_mathematics(function):
        answer = call.run()
        _, found = level.differentiate(run_tracked, functools.partial(apply_function, applied), args, tangents)
    else:
        raise NotImplementedError(f"{function.__name__} has no jvp method, so it cannot take a dual tensor")
    for place, (result, tangent) in enumerate(zip(_listed(answer), found, strict=False)):
        if isinstance(result, Tensor):
            give = level.tangents.overwrite if place in dirty else level.tangents.start
            give(result, conform_tangent(tangent, result, tangents))
    return answer


@contextlib.contextmanager
def _watching() -> Iterator[list[Outcome]]:
    """Nested levels share one list, whose last entry is the outermost call's."""
    thread = threading.get_ident()
    is_outermost = thread not in WATCHED
    try:
        yield WATCHED.setdefault(thread, [])
    finally:
        if is_outermost:
            del WATCHED[thread]


def _listed(answer: Any) -> tuple[Any, ...]:
    return answer if isinstance(answer, tuple) else (answer,)


def _is_mathematics(function: type[Function]) -> bool:
    package, _, module = getattr(function.forward, "__globals__", {}).get("__name__", "").partition(".")
    return bool(package == "rushlight" and module.lstrip("_").startswith(_MATHEMATICS))


class _Jvp:
    """The `jvp` of a call that has run. `depth` is the number of `vmap`s above the level."""

    def __init__(self, function: Any, depth: int, args: Sequence[Any], answer: Any, outcomes: list[Outcome]) -> None:
        self.function, self.args, self.results = function, args, _listed(answer)
        if not depth and function.setup_context is not Function.setup_context:
            # Filled here, the context holds what modes below can see, whatever way a `vmap` ran the call.
            ctx = FunctionCtx(function, tuple(isinstance(own, Tensor) and own.requires_grad for own in args))
            function.setup_context(ctx, tuple(args), answer)
            outcomes = [Outcome(ctx, self.results, ctx._for_forward, ctx._dirty, ctx._constant)]
        outcome = outcomes[-1] if outcomes else None
        plans = [] if outcome is None else getattr(outcome.ctx, "_plans", [])
        self.depth, results = depth, self.results
        for plan, *_ in plans[depth:]:
            results = tuple(map(plan.level.unwrap, results))
        if outcome is None or [*map(id, outcome.results)] != [*map(id, results)]:
            raise BatchingError(f"{function.__name__} needs a setup_context method for forward mode inside vmap")
        self.ctx, self.saved = outcome.ctx, outcome.saved
        for plan, (_, marks), _ in reversed(plans[depth:]):
            self.saved = plan.logical(self.saved, marks)
        self.dirty, self.constant = (
            [place for place, result in enumerate(results) if any(result is own for own in marked)]
            for marked in (outcome.dirty, outcome.constant)
        )

    def tangents(self, of_inputs: Sequence[Tensor | None]) -> Sequence[Any]:
        def given(argument: Any, tangent: Tensor | None) -> Tensor | None:
            if tangent is None:
                return _C.zeros_like(argument) if isinstance(argument, Tensor) and self.ctx._wants_zeros else None
            # `jvp` changes such a tangent in place.
            return tangent.clone() if any(argument is self.results[place] for place in self.dirty) else tangent

        return self._checked(_listed(self._call(list(map(given, self.args, of_inputs)))))

    def _call(self, tangents: Sequence[Any]) -> Any:
        ctx, outputs = self.ctx, [own for own in self.results if isinstance(own, Tensor)]
        # An output that is kept as an attribute has no history, which a second derivative needs.
        plain = {name: vars(ctx)[name] for name in ctx._outputs_kept}
        vars(ctx).update({name: outputs[place] for name, place in ctx._outputs_kept.items()})
        ctx._lent[threading.get_ident()] = tuple(self.saved)
        try:
            return _Step(ctx, self.depth - 1).jvp(*tangents) if self.depth else self.function.jvp(ctx, *tangents)
        finally:
            ctx._lent.pop(threading.get_ident(), None)
            vars(ctx).update(plain)

    def _checked(self, found: tuple[Any, ...]) -> tuple[Any, ...]:
        name, results = f"{self.function.__name__}.jvp", self.results
        if len(found) < len(results) or any(extra is not None for extra in found[len(results) :]):
            raise RuntimeError(f"{name} returned {len(found)} tangents for {len(results)} outputs")
        for place, (result, tangent) in enumerate(zip(results, found, strict=False)):
            if tangent is None:
                continue
            if not isinstance(tangent, Tensor):
                raise TypeError(f"{name} must return tensors or None, not {type(tangent).__name__}")
            if not can_have_tangent(result) or place in self.constant:
                raise RuntimeError(f"{name} must return None for output {place}, which is not differentiable")
            if tangent.shape != result.shape:
                shapes = f"{list(tangent.shape)} for output {place}, whose shape is {list(result.shape)}"
                raise RuntimeError(f"{name} returned a tangent of shape {shapes}")
        return found
