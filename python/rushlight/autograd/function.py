"""Custom autograd functions."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from rushlight import _C
from rushlight._C import Node, Tensor
from rushlight._tensor.subclasses import keeps_class
from rushlight.autograd.grad_mode import no_grad
from rushlight.memory._scope import disown

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class _SavedObject:
    """What gives a saved tensor back as the very object. It is held weakly, since it could close a cycle."""

    def __init__(self, tensor: Tensor) -> None:
        self._original, self._type, self._attributes = weakref.ref(tensor), type(tensor), vars(tensor)

    def restore(self, elements: Tensor) -> Tensor:
        original = self._original()
        if original is not None and not original.closed:
            return original
        restored = elements if self._type is Tensor else elements.as_subclass(self._type)
        vars(restored).update(self._attributes)
        return restored


class FunctionCtx:
    """The context that a `Function` passes from `forward` to `backward`. Any attribute can be set on it."""

    def __init__(self, function: type[Function], needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._function = function
        self._to_save: Sequence[Tensor | None] = ()
        self._for_forward: Sequence[Tensor | None] = ()
        self._dirty: Sequence[Tensor] = ()
        self._constant: Sequence[Tensor] = ()
        self._wants_zeros = True
        self._tensor_inputs: list[bool] = []
        self._tensor_outputs: list[bool] = []
        self._outputs_kept: dict[str, int] = {}
        self._saved_objects: dict[int, _SavedObject] = {}
        # The graph owns the saved tensors. They are lent here while a thread runs backward.
        self._lent: dict[int, tuple[Tensor | None, ...]] = {}

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the function's context has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Save tensors for `saved_tensors`. They are checked for in-place changes, and freed after backward."""
        for tensor in tensors:
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward takes tensors, not {type(tensor).__name__}: store other values as attributes "
                    "of ctx"
                )
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Save tensors for `saved_tensors` in `jvp`."""
        for tensor in tensors:
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_forward takes tensors, not {type(tensor).__name__}: store other values as attributes of "
                    "ctx"
                )
        self._for_forward = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """The tensors from `save_for_backward`, or in `jvp` those from `save_for_forward`."""
        return self._lent.get(threading.get_ident(), tuple(self._to_save))

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` changed in place. It must return them too."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Mark outputs as not differentiable."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether `backward` gets zeros, or `None`, for an output that received no gradient."""
        self._wants_zeros = value

    def _run_backward(self, node: Node, grads: list[Tensor | None], saved: list[Any]) -> list[Tensor | None]:
        remaining, attributes = iter(grads), vars(self)
        # An output kept as an attribute has no history, or it would close a cycle. A second derivative needs one.
        plain = {name: attributes[name] for name in self._outputs_kept if _C.is_grad_enabled()}
        attributes.update({name: node._result(self._outputs_kept[name], value) for name, value in plain.items()})
        for place, kept in self._saved_objects.items():
            saved[place] = kept.restore(saved[place])
        self._lent[threading.get_ident()] = tuple(saved)
        try:
            answer = self._function.backward(self, *(next(remaining) if on else None for on in self._tensor_outputs))
        finally:
            self._lent.pop(threading.get_ident(), None)
            attributes.update(plain)
        results = list(answer) if isinstance(answer, tuple) else [answer]
        name = f"{self._function.__name__}.backward"
        for place, result in enumerate(results):
            if result is not None and not isinstance(result, Tensor):
                raise TypeError(f"{name} must return tensors or None, not {type(result).__name__}")
            if result is not None and self._tensor_inputs[place : place + 1] == [False]:
                raise RuntimeError(f"{name} returned a gradient for input {place}, which is not a tensor")
        return results


class Outcome:
    """What `jvp` needs of a call. The context itself must not keep these tensors, which would close a cycle."""

    def __init__(self, ctx: FunctionCtx, results: Sequence[Any], *lists: Sequence[Any]) -> None:
        self.ctx, self.results = ctx, results
        self.saved, self.dirty, self.constant = lists


# Forward mode puts a list here under its thread's number, to learn the outcomes of calls.
WATCHED: dict[int, list[Outcome]] = {}


class Function:
    """The base class of custom autograd functions.

    Subclass it with static `forward(ctx, *inputs)` and `backward(ctx, *grads)`, and call `apply(*inputs)`. `backward`
    gets one gradient for each output, and returns one, or `None`, for each input. Instead of taking `ctx`, `forward`
    may leave it to a static `setup_context(ctx, inputs, output)`. For forward mode, a static `jvp(ctx, *tangents)` gets
    one tangent for each input, and returns one for each output.
    """

    generate_vmap_rule = False

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> Any:
        """A rule for `vmap`, which returns `(output, out_dims)`. With `generate_vmap_rule`, the other methods run under
        `vmap` instead. With neither, the Function is applied to each sample in turn."""
        raise NotImplementedError("this Function has no vmap rule")

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function needs a static forward method")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        raise NotImplementedError(
            "this Function has no setup_context method: its forward takes the context as an argument"
        )

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError(f"{ctx._function.__name__} has no backward method, so it has no derivative")

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(f"{ctx._function.__name__} has no jvp method, so it cannot take a dual tensor")

    def __call__(self, *args: Any) -> Any:
        raise RuntimeError(f"a Function is not called on an instance: use {type(self).__name__}.apply(...)")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record `backward` as its derivative."""
        separate_setup = cls.setup_context is not Function.setup_context
        if separate_setup or kwargs:
            args = _positional(cls.forward, args if separate_setup else (None, *args), kwargs)[not separate_setup :]
        return apply_function(cls, *args) if _C.transforms() else cls._record(*args)

    @classmethod
    def _record(cls, *args: Any) -> Any:
        separate_setup = cls.setup_context is not Function.setup_context
        inputs = [argument if isinstance(argument, Tensor) else None for argument in args]
        ctx = FunctionCtx(cls, tuple(tensor is not None and tensor.requires_grad for tensor in inputs))
        try:
            with no_grad():
                answer = cls.forward(*args) if separate_setup else cls.forward(ctx, *args)
                if separate_setup:
                    cls.setup_context(ctx, args, answer)
            results = answer if isinstance(answer, tuple) else (answer,)
            ctx._tensor_outputs = [isinstance(result, Tensor) for result in results]
            outputs = [result for result in results if isinstance(result, Tensor)]
            ctx._tensor_inputs = [tensor is not None for tensor in inputs]
            places = {id(output): place for place, output in enumerate(outputs)}
            ctx._outputs_kept = {name: places[id(value)] for name, value in vars(ctx).items() if id(value) in places}
            name, saved = f"{cls.__name__}Backward", list(ctx._to_save)
            recorded = _C.record_function(
                ctx, name, ctx._wants_zeros, inputs, outputs, ctx._dirty, ctx._constant, saved
            )
            dirty = {id(tensor) for tensor in ctx._dirty}
            if _C.saved_hooks() is None:
                results_only = dirty | (places.keys() - map(id, inputs))
                ctx._saved_objects = {
                    place: _SavedObject(tensor)
                    for place, tensor in enumerate(saved)
                    if tensor is not None and id(tensor) not in results_only
                }
        finally:
            marked = ctx._for_forward, ctx._dirty, ctx._constant
            ctx._to_save = ctx._for_forward = ctx._dirty = ctx._constant = ()
        if (recorder := _C.recorder()) is not None:
            recorder.custom_function(outputs, recorded, dirty)
        disown(ctx)
        fresh = {id(old): old if id(old) in dirty else new for old, new in zip(outputs, recorded, strict=True)}
        for output in outputs:
            vars(fresh[id(output)]).update(vars(output))
            if type(output) is not Tensor and keeps_class(type(output)):
                fresh[id(output)].__class__ = type(output)
        results = tuple(fresh.get(id(result), result) for result in results)
        if WATCHED and (outcomes := WATCHED.get(threading.get_ident())) is not None:
            renewed = ([fresh.get(id(tensor), tensor) for tensor in tensors] for tensors in marked)
            outcomes.append(Outcome(ctx, results, *renewed))
        return results if isinstance(answer, tuple) else results[0]


def _apply(function: type[Function], *args: Any) -> Any:
    return function._record(*args)


# `function.apply(*args)` as an operation, with the keywords bound. It is called only while a transform is active.
apply_function = _C.Composed.define("apply", _apply, ["function", "args"], [], {"aliases": ["args"]})


def _positional(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    import inspect

    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"a Function's forward cannot have keyword-only parameters, such as {next(iter(bound.kwargs))}")
    return bound.args


class _NoSecondDerivative(Function):
    @staticmethod
    def forward(ctx: Any, count: int, *tensors: Tensor | None) -> tuple[Tensor | None, ...]:
        return tensors[:count]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise RuntimeError("a function marked once_differentiable cannot be differentiated twice")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that is not itself differentiable, so that a second derivative through it raises an error."""

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *grads: Tensor | None) -> Any:
        with no_grad():
            answer = backward(ctx, *grads)
        if not _C.is_grad_enabled():
            return answer
        results = answer if isinstance(answer, tuple) else (answer,)
        return _NoSecondDerivative.apply(len(results), *results, *grads, *ctx.saved_tensors)

    return guarded
