"""Averages the ranks' gradients, in buckets that travel while the backward pass goes on.

A rank cannot know which gradients the others will have. So all follow one plan, made from the step before, and send
zeros for what they lack. When the pass ends they compare notes, and make up for whatever the plan did not foresee.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rushlight import _C, futures
from rushlight._C import Tensor
from rushlight.autograd import no_grad
from rushlight.distributed import GradBucket, ProcessGroup, ReduceOp, Work, all_reduce
from rushlight.distributed._bucket import parts_of
from rushlight.distributed._collectives import described
from rushlight.nn.parallel._buckets import in_buckets

# The last bucket is the only one that cannot hide behind the backward pass, so it is small.
_LAST_BUCKET_BYTES = 1 << 20


def _identities(tensors: Sequence[Tensor]) -> list[object]:
    return [(id(tensor), tensor.dtype, tensor.device) for tensor in tensors]


@dataclass
class _Pass:
    """What has happened so far in one backward pass."""

    # For each bucket of the plan, the gradients that it waits for.
    awaited: list[set[int]]
    # The parameters that had no gradient when it began.
    bare: set[int]
    # Where the gradients lie that this pass made, and that no hook of the user's has seen.
    fresh: dict[int, int] = field(default_factory=dict)
    # In which place each gradient came.
    arrivals: dict[int, int] = field(default_factory=dict)
    # Gradients that changed after their bucket had left, as they do when a backward pass runs another within it.
    late: set[int] = field(default_factory=set)
    sent: list[tuple[list[int], Tensor, Work | futures.Future[Any] | None]] = field(default_factory=list)
    # What completes the futures of a communication hook's collectives.
    completions: deque[Callable[[], None]] = field(default_factory=deque)


class Reducer:
    """The parameters' hooks hold it weakly, so it stops working when its `DistributedDataParallel` goes."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        group: ProcessGroup,
        capacity: float,
        beforehand: Callable[[Reducer], None],
        afterwards: Callable[[], None],
    ) -> None:
        self._beforehand = beforehand
        self._parameters, self._capacity, self._afterwards = parameters, capacity, afterwards
        # With a communicator of its own, no collective of the model's can come between the buckets in another order on
        # another rank. Two of NCCL's may block each other, though.
        self._group = group if group._uses_nccl else group._duplicate()
        self._identities = _identities(parameters)
        self._plan: list[list[int]] = []
        self._bucket_of: dict[int, int] = {}
        self._pass: _Pass | None = None
        self._hooks: dict[int, Any] = {}
        self.is_armed = False
        self.divisor = group.size()
        self.comm_hook: Callable[[GradBucket], futures.Future[Any]] | None = None

    def __del__(self) -> None:
        for hook in getattr(self, "_hooks", {}).values():
            hook.remove()

    def serves(self, parameters: Sequence[Tensor]) -> bool:
        """False once the module's parameters have been replaced, added to, moved or cast."""
        return self._identities == _identities(parameters)

    def prepare_for_backward(self, outputs: Iterable[Tensor]) -> None:
        """Average in the next backward pass that reaches a parameter, and in every one that goes through `outputs`."""
        if self._group.size() == 1 and self.comm_hook is None:
            return
        this = weakref.ref(self)
        for number, parameter in enumerate(self._parameters):
            if number not in self._hooks and parameter.requires_grad:
                self._hooks[number] = parameter.register_post_accumulate_grad_hook(partial(_on_gradient, this, number))
        for output in outputs:
            if output.grad_fn is not None:
                output.register_hook(partial(_on_output, this))
        self.is_armed = True

    def _rebuild_buckets(self) -> bool:
        """Frameworks call this before `prepare_for_backward`. Here the plan is always up to date."""
        return False

    def begin(self) -> None:
        if self._pass is None and _C.after_backward(self._end):
            self._start_pass()

    def _start_pass(self) -> None:
        self._beforehand(self)
        bare = {number for number, parameter in enumerate(self._parameters) if parameter.grad is None}
        self._pass = _Pass([set(bucket) for bucket in self._plan], bare)

    def stand_in(self) -> None:
        """Take part in the other ranks' backward pass with zeros, and leave this rank's gradients as they are."""
        own = [parameter.grad for parameter in self._parameters]
        try:
            for parameter in self._parameters:
                parameter.grad = None
            self._start_pass()
            self._end(True)
        finally:
            for parameter, grad in zip(self._parameters, own, strict=True):
                parameter.grad = grad

    def note_gradient(self, number: int) -> None:
        if self.is_armed:
            self.begin()
        if (current := self._pass) is None:
            return
        if number in current.bare and number not in current.arrivals:
            parameter = self._parameters[number]
            grad = parameter.grad
            if grad is not None and not grad.is_sparse and len(_C.hooks_of(parameter, True)) == 1:
                current.fresh[number] = grad.data_ptr()
        current.arrivals.setdefault(number, len(current.arrivals))
        if (bucket := self._bucket_of.get(number)) is None:
            return
        if bucket < len(current.sent):
            current.late.add(number)
        current.awaited[bucket].discard(number)
        while len(current.sent) < len(self._plan) and not current.awaited[len(current.sent)]:
            self._send(current, self._plan[len(current.sent)], self._plan)

    @no_grad()
    def _send(self, current: _Pass, bucket: list[int], among: list[list[int]]) -> None:
        """The bucket is a copy, so the gradients stay this rank's own until the pass has ended well."""
        members, pieces = [self._parameters[number] for number in bucket], []
        for parameter in members:
            grad = _C.zeros_like(parameter) if parameter.grad is None else parameter.grad
            pieces.append((grad.to_dense() if grad.is_sparse else grad).reshape(-1))
        flat = _C.own_handle(_C.cat(pieces))
        if self.comm_hook is not None:
            with futures._deferring(current.completions):
                future = self.comm_hook(GradBucket(len(current.sent), flat, members, bucket is among[-1]))
            if not isinstance(future, futures.Future):
                raise TypeError(f"a communication hook must return a Future, not {type(future).__name__}")
            current.sent.append((bucket, flat, future))
            return
        op = self._op
        work = self._group._run(
            f"the average of gradient bucket {len(current.sent)}, {described(flat)}",
            lambda engine, _, outputs: engine.all_reduce(outputs[0], op),
            [],
            [flat],
            async_op=True,
        )
        current.sent.append((bucket, flat, work))

    @property
    def _op(self) -> ReduceOp:
        """A sum is divided when it has arrived."""
        return ReduceOp.AVG if self.divisor == self._group.size() else ReduceOp.SUM

    def _compare_notes(self, current: _Pass) -> list[list[int]]:
        """For each parameter, the largest over the ranks of: dense, sparse dimensions, late, and place of arrival."""
        notes = []
        for number, parameter in enumerate(self._parameters):
            grad = parameter.grad if parameter.requires_grad else None
            is_dense, sparse_dims = (False, 0) if grad is None else (not grad.is_sparse, grad.sparse_dim())
            notes.append([is_dense, sparse_dims, number in current.late, current.arrivals.get(number, -1)])
        table = _C.tensor(notes, dtype=_C.int32, device="cpu")
        self._group._on_host("the end of a backward pass", lambda host: host.all_reduce(table.view(-1), ReduceOp.MAX))
        largest: list[list[int]] = table.tolist()
        return largest

    def _end(self, succeeded: bool) -> None:
        current, self._pass, self.is_armed = self._pass, None, False
        if current is None or not succeeded:
            return
        for bucket in self._plan[len(current.sent) :]:
            self._send(current, bucket, self._plan)
        notes = self._compare_notes(current)
        dense = {number for number, (is_dense, *_) in enumerate(notes) if is_dense}
        unforeseen = [number for number in sorted(dense) if number not in self._bucket_of or notes[number][2]]
        further = in_buckets(self._parameters, unforeseen, self._capacity, self._capacity)
        for bucket in further:
            self._send(current, bucket, further)
        with no_grad():
            for number, (is_dense, sparse_dims, *_) in enumerate(notes):
                if sparse_dims and not is_dense:
                    self._average_sparse(self._parameters[number], sparse_dims)
            with futures._deferring(current.completions):
                while current.completions:
                    current.completions.popleft()()
            while current.sent:
                self._receive(*current.sent.pop(0), dense, current.fresh)
        arrived = {number for number in dense if notes[number][3] >= 0}
        if arrived != self._bucket_of.keys():
            last_first = sorted(arrived, key=lambda number: (notes[number][3], number), reverse=True)
            first = min(self._capacity, _LAST_BUCKET_BYTES)
            self._plan = in_buckets(self._parameters, last_first, self._capacity, first)[::-1]
            self._bucket_of = {number: place for place, bucket in enumerate(self._plan) for number in bucket}
        self._afterwards()

    def _average_sparse(self, parameter: Tensor, sparse_dims: int) -> None:
        if parameter.grad is None:
            indices = parameter.new_empty((sparse_dims, 0), dtype=_C.int64)
            values = parameter.new_empty((0, *parameter.shape[sparse_dims:]))
            parameter.grad = _C.sparse_from_parts(indices, values, parameter.shape)
        all_reduce(parameter.grad, self._op, self._group)
        if self._op is ReduceOp.SUM:
            parameter.grad._values().div_(self.divisor)

    def _receive(
        self,
        bucket: list[int],
        flat: Tensor,
        work: Work | futures.Future[Any] | None,
        dense: set[int],
        fresh: dict[int, int],
    ) -> None:
        """Fresh gradients become parts of the bucket. Others keep their memory, of which the user may hold views."""
        assert work is not None
        if isinstance(work, futures.Future):
            _take_result(flat, work.wait())
        else:
            work.wait()
            if self._op is ReduceOp.SUM:
                flat.div_(self.divisor)
        members = [self._parameters[number] for number in bucket]
        for number, parameter, part in zip(bucket, members, parts_of(flat, members), strict=True):
            if number not in dense:
                continue
            if (grad := parameter.grad) is None or grad.is_sparse:
                parameter.grad = _C.empty_like(parameter).copy_(part)
            # A hook may have kept the bucket.
            elif self.comm_hook is None and fresh.get(number) == grad.data_ptr() and grad.stride() == part.stride():
                grad.data = part
            else:
                grad.data.copy_(part)


def _take_result(flat: Tensor, result: object) -> None:
    """A hook's future holds the new bucket, by itself or in a list as a collective's does."""
    if isinstance(result, list | tuple) and len(result) == 1:
        result = result[0]
    if not isinstance(result, Tensor) or result.numel() != flat.numel():
        given = described(result) if isinstance(result, Tensor) else type(result).__name__
        raise RuntimeError(f"a communication hook's future must hold a tensor like {described(flat)}, not {given}")
    if result is not flat:
        flat.copy_(result.reshape(-1))


def _on_gradient(reducer: weakref.ref[Reducer], number: int, _: Tensor) -> None:
    if (alive := reducer()) is not None:
        alive.note_gradient(number)


def _on_output(reducer: weakref.ref[Reducer], _: Tensor) -> None:
    if (alive := reducer()) is not None:
        alive.begin()
