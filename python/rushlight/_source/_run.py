"""Runs an example forward and backward, and notes the operations, functions, nodes and primitives that it reaches."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import rushlight
from rushlight import _C, Tensor
from rushlight._ops._modes import Mode
from rushlight._source._examples import Example
from rushlight.utils._pytree import tree_leaves


@dataclass
class Step:
    """One native call: of an operation, or with `None` of something else that launches."""

    operation: _C.Operation | None
    # The Python functions that were running, the outermost first.
    callers: list[CodeType]
    events: list[_C.WatchEvent] = field(default_factory=list)


class Steps(Mode):
    """Opens each composed operation, and files the events under the native calls."""

    def __init__(self) -> None:
        self.found: list[Step] = []
        self._callers: list[CodeType] = []
        self._watch = _C.Watch()
        self._is_in_operation = False

    @contextmanager
    def noting(self) -> Iterator[None]:
        before = sys.getprofile()
        with self:
            sys.setprofile(self._follow)
            try:
                yield
            finally:
                sys.setprofile(before)
                self._watch.stop()

    def _follow(self, frame: FrameType, event: str, _: Any) -> None:
        if not self._is_in_operation and (events := self._watch.take()):
            self.found.append(Step(None, self._callers.copy(), events))
        if event == "call":
            self._callers.append(frame.f_code)
        elif event == "return" and self._callers:
            self._callers.pop()

    def handle(self, call: _C.Call) -> Any:
        if call.operation.body is not None:
            return call.open()
        step, self._is_in_operation = Step(call.operation, self._callers.copy()), True
        try:
            return call.run()
        finally:
            step.events = self._watch.take()
            self._is_in_operation = False
            self.found.append(step)


def run(example: Example) -> tuple[list[Step], list[Step]]:
    """The steps of the forward pass, and of the backward pass."""
    forward = Steps()
    with forward.noting():
        result = example()
    outputs = [own for own in tree_leaves(result) if isinstance(own, Tensor) and own.grad_fn is not None]
    grads = [rushlight.ones(own.shape, dtype=own.dtype, device=own.device) for own in outputs]
    backward = Steps()
    # What has no derivative still has a forward pass to show.
    with backward.noting(), suppress(RuntimeError):
        if outputs:
            rushlight.autograd.backward(outputs, grads)
    return forward.found, backward.found
