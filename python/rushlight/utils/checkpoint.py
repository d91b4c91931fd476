"""Trading time for memory: computing a part of the forward pass again instead of keeping its values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from rushlight import _C, _missing
from rushlight._C import Tensor
from rushlight.autograd import enable_grad
from rushlight.autograd.graph import saved_tensors_hooks
from rushlight.memory._scope import disown
from rushlight.random import _restore, _states, fork_rng

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential"]


class CheckpointError(RuntimeError):
    """A checkpointed function did something else the second time."""


def _autocast_state() -> dict[str, _C.dtype | None]:
    return {device: _C.get_autocast(device) for device in ("cpu", "cuda")}


@contextmanager
def _autocast_as(state: dict[str, _C.dtype | None]) -> Iterator[None]:
    before = _autocast_state()
    for device, dtype in state.items():
        _C.set_autocast(device, dtype)
    try:
        yield
    finally:
        for device, dtype in before.items():
            _C.set_autocast(device, dtype)


class _Segment:
    """One checkpointed call. Its graph holds slots where the saved tensors would be."""

    def __init__(self, call: functools.partial[Any], preserve_rng_state: bool) -> None:
        self.call = call
        self.rng_state = _states() if preserve_rng_state else None
        self.autocast = _autocast_state()
        self.versions = self.input_versions()
        self.count = 0
        self.finished = False
        self.awaited: set[int] = set()
        self.recomputed: dict[int, Tensor] = {}

    def input_versions(self) -> list[int]:
        arguments = (*self.call.args, *self.call.keywords.values())
        return [argument._version for argument in arguments if isinstance(argument, Tensor)]

    def pack(self, tensor: Tensor) -> _Slot:
        self.count += 1
        return _Slot(self, self.count - 1)

    def recompute(self) -> None:
        if self.input_versions() != self.versions:
            raise RuntimeError("an input of a checkpointed function has been modified by an inplace operation")
        saved: list[tuple[Tensor, int]] = []

        def keep(tensor: Tensor) -> int:
            saved.append((tensor, tensor._version))
            return len(saved) - 1

        with fork_rng(enabled=self.rng_state is not None), _autocast_as(self.autocast), enable_grad():
            if self.rng_state is not None:
                _restore(self.rng_state)
            with saved_tensors_hooks(keep, lambda number: saved[number][0]):
                self.call()
        # A function that differentiates inside itself asks before it has saved everything.
        if len(saved) < self.count or (self.finished and len(saved) > self.count):
            raise CheckpointError(f"the function saved {self.count} tensors at first, and {len(saved)} when run again")
        if any(tensor._version != version for tensor, version in saved):
            raise RuntimeError("a checkpointed function saved a tensor and then modified it by an inplace operation")
        self.recomputed = {number: tensor for number, (tensor, _) in enumerate(saved) if number in self.awaited}


class _Slot:
    """Stands for one saved tensor, and releases its recomputed value when the graph lets go of it."""

    def __init__(self, segment: _Segment, number: int) -> None:
        self.segment, self.number = segment, number
        segment.awaited.add(number)

    def unpack(self) -> Tensor:
        if self.number not in self.segment.recomputed:
            self.segment.recompute()
        return self.segment.recomputed[self.number]

    def __del__(self) -> None:
        self.segment.awaited.discard(self.number)
        self.segment.recomputed.pop(self.number, None)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only its arguments. Backward runs it again, with the same random numbers.

    There is one implementation, which works with any arguments and with `autograd.grad`, so `use_reentrant`,
    `determinism_check`, `debug` and `early_stop` change nothing.
    """
    if not _C.is_grad_enabled():
        return function(*args, **kwargs)
    # The second run has handles of its own, so that closing an argument does not break it.
    kept = [
        _C.own_handle(argument) if type(argument) is Tensor and not vars(argument) else argument for argument in args
    ]
    segment = _Segment(functools.partial(function, *kept, **kwargs), preserve_rng_state)
    disown(segment.call)
    with saved_tensors_hooks(segment.pack, _Slot.unpack):
        result = function(*args, **kwargs)
    segment.finished = True
    return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Apply `functions` in turn, in `segments` groups of which all but the last are checkpointed."""
    steps = list(functions)
    if not 1 <= segments <= len(steps):
        raise ValueError(f"checkpoint_sequential: {len(steps)} functions cannot form {segments} segments")

    def run(group: list[Callable[[Any], Any]], value: Any) -> Any:
        for step in group:
            value = step(value)
        return value

    length = len(steps) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        input = checkpoint(run, steps[start : start + length], input, preserve_rng_state=preserve_rng_state)
    return run(steps[last:], input)


_missing.explain_missing_names(__name__)
