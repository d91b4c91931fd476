"""Activation checkpointing, which saves memory by recomputing part of the forward pass during backward."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support import missing as _missing
from rushlight.autograd import Function, backward, enable_grad
from rushlight.autograd._passes import _is_checkpoint_valid
from rushlight.autograd.graph import saved_tensors_hooks
from rushlight.memory._scope import disown
from rushlight.random import _restore, _states, fork_rng

__all__ = [
    "CheckpointError",
    "CheckpointFunction",
    "check_backward_validity",
    "checkpoint",
    "checkpoint_sequential",
    "detach_variable",
    "get_device_states",
    "noop_context_fn",
    "set_checkpoint_early_stop",
    "set_device_states",
]

_Context = AbstractContextManager[Any]

_early_stop: ContextVar[bool | None] = ContextVar("early_stop", default=None)


class CheckpointError(RuntimeError):
    """A checkpointed function behaved differently when it was recomputed."""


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


class _Surroundings:
    """The generators and the state of autocast, as the first run finds them."""

    def __init__(self, preserve_rng_state: bool) -> None:
        self.rng_state = _states() if preserve_rng_state else None
        self.autocast = _autocast_state()

    @contextmanager
    def restored(self) -> Iterator[None]:
        with fork_rng(enabled=self.rng_state is not None), _autocast_as(self.autocast), enable_grad():
            if self.rng_state is not None:
                _restore(self.rng_state)
            yield


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(part)


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The indices of the GPUs that the tensors in `args` are on, and the states of their generators."""
    devices = [tensor.get_device() for tensor in _tensors_in(args) if tensor.is_cuda]
    return devices, [_C.cuda_generator(device).get_state() for device in devices]


def set_device_states(devices: Iterable[int], states: Iterable[Tensor], *, device_type: str | None = None) -> None:
    """Restore the states from `get_device_states`."""
    for device, state in zip(devices, states, strict=True):
        _C.cuda_generator(device).set_state(state)


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """`inputs`, with each tensor detached into a leaf that keeps its `requires_grad`."""
    if not isinstance(inputs, tuple):
        raise RuntimeError(f"detach_variable takes a tuple, not a {type(inputs).__name__}")
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)


def check_backward_validity(inputs: Iterable[Any]) -> None:
    """Warn if no input needs a gradient, since a reentrant checkpoint then gives none to the weights inside it."""
    if not any(isinstance(each, Tensor) and each.requires_grad for each in inputs):
        warnings.warn(
            "no input of a reentrant checkpoint requires grad, so the weights inside it get no gradient", stacklevel=2
        )


def noop_context_fn() -> tuple[_Context, _Context]:
    """The default `context_fn`: two context managers that do nothing."""
    return nullcontext(), nullcontext()


@contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """A context manager that sets `early_stop` for the checkpoints that begin in it."""
    before = _early_stop.set(enable)
    try:
        yield
    finally:
        _early_stop.reset(before)


class CheckpointFunction(Function):
    """The reentrant checkpoint: the first run records nothing, and the second has a backward pass of its own."""

    @staticmethod
    def forward(ctx: Any, run_function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        ctx.run_function, ctx.surroundings = run_function, _Surroundings(preserve_rng_state)
        ctx.tensor_indices = [place for place, each in enumerate(args) if isinstance(each, Tensor)]
        ctx.inputs = [None if isinstance(each, Tensor) else each for each in args]
        ctx.save_for_backward(*(args[place] for place in ctx.tensor_indices))
        return run_function(*args)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if not _is_checkpoint_valid():
            raise RuntimeError(
                "a checkpoint with use_reentrant=True works with neither autograd.grad nor backward(inputs=...): "
                "pass use_reentrant=False"
            )
        saved = dict(zip(ctx.tensor_indices, ctx.saved_tensors, strict=True))
        inputs = detach_variable(tuple(saved.get(place, each) for place, each in enumerate(ctx.inputs)))
        with ctx.surroundings.restored():
            outputs = ctx.run_function(*inputs)
        pairs = zip(outputs if isinstance(outputs, tuple) else (outputs,), grads, strict=True)
        live = [(output, grad) for output, grad in pairs if isinstance(output, Tensor) and output.requires_grad]
        if not live:
            raise RuntimeError("no output of the checkpointed function requires grad, so it needs no checkpoint")
        backward([output for output, _ in live], [grad for _, grad in live])
        return None, None, *(each.grad if isinstance(each, Tensor) else None for each in inputs)


class _Recomputed(Exception):
    """Ends the second run once it has saved all that backward needs."""


def _kind(tensor: Tensor) -> tuple[Any, ...]:
    return list(tensor.shape), tensor.dtype, tensor.device


class _Segment:
    """One checkpointed call. Its graph holds slots where the saved tensors would be."""

    def __init__(
        self, call: functools.partial[Any], surroundings: _Surroundings, context: _Context, checks: bool, stops: bool
    ) -> None:
        self.call, self.surroundings, self.context = call, surroundings, context
        self.checks, self.stops = checks, stops
        self.versions = self.input_versions()
        self.kinds: list[tuple[Any, ...] | None] = []
        self.finished = False
        self.awaited: set[int] = set()
        self.recomputed: dict[int, Tensor] = {}

    def input_versions(self) -> list[int]:
        arguments = (*self.call.args, *self.call.keywords.values())
        return [argument._version for argument in arguments if isinstance(argument, Tensor)]

    def pack(self, tensor: Tensor) -> _Slot:
        self.kinds.append(_kind(tensor) if self.checks else None)
        return _Slot(self, len(self.kinds) - 1)

    def recompute(self) -> None:
        if self.input_versions() != self.versions:
            raise RuntimeError("an input of a checkpointed function has been modified by an inplace operation")
        saved: list[tuple[Tensor, int]] = []
        count = len(self.kinds)

        def keep(tensor: Tensor) -> int:
            saved.append((tensor, tensor._version))
            if self.stops and len(saved) == count:
                raise _Recomputed
            return len(saved) - 1

        hooks = saved_tensors_hooks(keep, lambda number: saved[number][0])
        with self.surroundings.restored(), self.context, hooks, suppress(_Recomputed):
            self.call()
        # A function that differentiates inside itself asks before it has saved everything.
        if len(saved) < count or (self.finished and len(saved) > count):
            raise CheckpointError(
                f"the checkpointed function saved {count} tensors in the forward pass, but {len(saved)} when it was "
                "recomputed"
            )
        for number, (first, (tensor, _)) in enumerate(zip(self.kinds, saved, strict=False)):
            if first is not None and first != _kind(tensor):
                raise CheckpointError(
                    f"saved tensor {number} had the shape, dtype and device {first} in the forward pass, but "
                    f"{_kind(tensor)} when the function was recomputed"
                )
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
    function: Callable[..., Any] | None = None,
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[_Context, _Context]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """Calls `function(*args, **kwargs)` and saves only its arguments. Backward recomputes it with the same RNG state.

    With `use_reentrant=True`, the first run has gradients off. Gradients then reach only tensors that are themselves
    arguments or results, the weights get gradients only if an argument requires grad, and `autograd.grad` raises an
    error.

    Otherwise, which is the default, the two runs are inside the two context managers that `context_fn()` returns. With
    `early_stop`, recomputation ends once it has all that backward needs. If it saves a tensor of another shape, dtype
    or device, it raises `CheckpointError`, unless `determinism_check` is "none". `debug` has no effect.

    Without `function`, it returns a decorator.
    """
    if function is None:
        options: dict[str, Any] = {
            "context_fn": context_fn,
            "determinism_check": determinism_check,
            "early_stop": early_stop,
        }
        with_options: Any = functools.partial(
            checkpoint, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state, **options, **kwargs
        )
        return lambda inner: functools.wraps(inner)(lambda *given, **named: with_options(inner, *given, **named))
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: determinism_check must be 'default' or 'none', not {determinism_check!r}")
    if any(hasattr(mode, "is_vmap") for mode in _C.transforms()):
        return function(*args, **kwargs)  # a second run would come after `vmap` has ended
    if use_reentrant:
        if context_fn is not noop_context_fn:
            raise ValueError("checkpoint: context_fn needs use_reentrant=False")
        if kwargs:
            raise ValueError(f"checkpoint: keyword arguments such as {next(iter(kwargs))} need use_reentrant=False")
        if _C.is_grad_enabled():
            check_backward_validity(args)
        return CheckpointFunction.apply(function, preserve_rng_state, *args)
    first, second = context_fn()
    if not _C.is_grad_enabled():
        with first:
            return function(*args, **kwargs)
    # The second run has handles of its own, so that closing an argument does not break it.
    kept = [
        _C.own_handle(argument) if type(argument) is Tensor and not vars(argument) else argument for argument in args
    ]
    stops = early_stop if (chosen := _early_stop.get()) is None else chosen
    call = functools.partial(function, *kept, **kwargs)
    segment = _Segment(call, _Surroundings(preserve_rng_state), second, determinism_check == "default", stops)
    disown(segment.call)
    with saved_tensors_hooks(segment.pack, _Slot.unpack), first:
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
        group = steps[start : start + length]
        input = checkpoint(run, group, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state)
    return run(steps[last:], input)


_missing.explain_missing_names(__name__)
