"""Recording a function's differentiable steps, to run them again under `vmap`.

Derivative formulas run beneath the modes, so a graph cannot take a batch of cotangents. A graph that is built again on
a batch of copies of the input can. All that takes no gradient, such as masks, indices and random numbers, is the same
for every copy, and is kept as a constant. The function itself runs once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rushlight import _C
from rushlight._C import Tensor
from rushlight._ops._modes import Mode
from rushlight._ops._nested import map_tensors, tensor_leaves
from rushlight._transforms.batching.rules import signature_of
from rushlight._transforms.reverse import graph_position, track
from rushlight.autograd import set_grad_enabled
from rushlight.autograd.function import apply_function


class _Step(NamedTuple):
    call: _C.Call
    results: list[Tensor]
    is_grad_enabled: bool


def _autocast() -> tuple[object, object]:
    return _C.get_autocast("cpu"), _C.get_autocast("cuda")


class Tape(Mode):
    """Tensors are known by their ids, and are kept alive for that."""

    _kind = "transform"

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self.inputs, self._start, self._autocast = inputs, graph_position(), _autocast()
        self._steps: list[_Step] = []
        self._is_whole = True
        self._dependent = {id(input): input for input in inputs}
        # Results that do not depend on the inputs, and whether each has its memory to itself.
        self._others: dict[int, tuple[Tensor, bool]] = {}
        self._constants: list[tuple[Tensor, int]] = []
        # What was in a tensor before a step first wrote to it.
        self._blanks: dict[int, Tensor] = {}

    def handle(self, call: _C.Call) -> Any:
        if not self._is_whole:
            return call.run()
        record = call.operation
        given = tensor_leaves((call.args, call.kwargs))
        depends = record.function is track or any(id(own) in self._dependent for own in given)
        if record.body is not None and record.function is not apply_function:
            # Only the parts say what is drawn, and what a function among the arguments reads.
            is_opaque = (depends and record.draws()) or any(map(callable, (*call.args, *call.kwargs.values())))
            if is_opaque or call.is_opened:
                return call.open()
        # Such a change leaves the version alone, and the copies need not have the strides that it counts on.
        self._is_whole &= not (depends and ("CHANGES_LAYOUT" in record.flags or record.name == "as_strided"))
        versions = [own._version for own in given]
        blank = self._blank(call) if depends and record.writes() else None
        result = call.run()
        written = [own for own, version in zip(given, versions, strict=True) if own._version != version]
        results = tensor_leaves(result)
        if blank is not None and given[0].requires_grad:
            self._blanks[id(given[0])], self._dependent[id(given[0])] = blank, given[0]
        new = [own for own in results if not any(own is other for other in given)]
        is_step = depends and any(own.requires_grad for own in (*new, *written))
        if is_step:
            self._add(call, given, results)
        for own in written:
            is_known = id(own) in self._dependent if is_step else self._others.get(id(own), (own, False))[1]
            self._is_whole &= is_known and (_C.is_grad_enabled() or not is_step)
        self._note_others(given, new, bool(record.aliases) and not record.writes())
        return result

    def _blank(self, call: _C.Call) -> Tensor | None:
        """A copy of the destination, if that is a new tensor which is about to join the graph."""
        target = call.args[0] if call.args else None
        is_new = id(target) not in self._dependent and self._others.get(id(target), (target, False))[1]
        return target.clone() if is_new and isinstance(target, Tensor) and not target.requires_grad else None

    def _add(self, call: _C.Call, given: list[Tensor], results: list[Tensor]) -> None:
        record = call.operation
        if (record.draws() and record.draws(call.arguments)) or _autocast() != self._autocast:
            self._is_whole = False
        for own in given:
            if id(own) not in self._dependent:
                self._constants.append((own, own._version))
                self._is_whole &= self._is_constant(own)
        self._steps.append(_Step(call, results, _C.is_grad_enabled()))
        self._dependent.update({id(own): own for own in results if own.requires_grad})

    def _is_constant(self, tensor: Tensor) -> bool:
        """False if it has got a history unseen, as through `as_subclass`, which may lead to the inputs."""
        return id(tensor) in self._others or tensor.grad_fn is None or tensor.grad_fn._sequence_nr() < self._start

    def _note_others(self, given: list[Tensor], results: list[Tensor], may_alias: bool) -> None:
        for own in given:
            if may_alias and id(own) in self._others:
                self._others[id(own)] = own, False
            elif own.requires_grad and id(own) not in self._dependent:
                self._is_whole &= self._is_constant(own)
        for own in results:
            if id(own) not in self._dependent:
                self._others[id(own)] = own, not may_alias

    def can_replay(self, outputs: Sequence[Tensor]) -> bool:
        return (
            self._is_whole
            and all(own._version == version for own, version in self._constants)
            and all(id(own) in self._dependent or self._is_constant(own) for own in outputs)
            and not any(own._backward_hooks for own in self._dependent.values())
        )

    def replay(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        """What `outputs` are for other inputs of the same values."""
        values = {id(old): new for old, new in zip(self.inputs, inputs, strict=True)}
        values |= {
            key: inputs[0].new_empty(blank.shape, dtype=blank.dtype, device=blank.device).copy_(blank)
            for key, blank in self._blanks.items()
        }

        def current(tensor: Tensor) -> Tensor:
            return values.get(id(tensor), tensor)

        for call, results, is_grad_enabled in self._steps:
            with set_grad_enabled(is_grad_enabled):
                if call.operation.body is None:
                    result = signature_of(call.operation, call.arguments).call(map_tensors(current, call.arguments))
                else:
                    result = call.operation.function(
                        *map_tensors(current, call.args), **map_tensors(current, call.kwargs)
                    )
            for old, new in zip(results, tensor_leaves(result), strict=True):
                if id(old) in self._dependent:
                    values[id(old)] = new
        return [*map(current, outputs)]
