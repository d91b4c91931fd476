"""Backward hooks of modules: identity nodes on a call's inputs and outputs that hand the gradients to the hooks."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import ref

from rushlight._C import Tensor, zeros
from rushlight.autograd import Function

_Gradients = tuple[Tensor | None, ...]


class _Tap(Function):
    """Copies tensors, and passes their gradients through `edit`. Views could not be changed in place afterwards."""

    @staticmethod
    def forward(ctx: Any, edit: Callable[[_Gradients], _Gradients], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.edit = edit
        ctx.set_materialize_grads(False)
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> _Gradients:
        return None, *ctx.edit(gradients)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> _Gradients:
        return tangents


def _places_with_gradient(values: Sequence[Any]) -> list[int]:
    return [place for place, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]


def _tapped(values: Sequence[Any], edit: Callable[[_Gradients], _Gradients]) -> tuple[Any, ...]:
    """`values`, such that backward calls `edit` with one gradient, or None, for each of them."""
    places, count = _places_with_gradient(values), len(values)

    def edit_in_full(gradients: _Gradients) -> _Gradients:
        edited = edit(tuple(map(dict(zip(places, gradients, strict=True)).get, range(count))))
        return tuple(edited[place] for place in places)

    copies = _Tap.apply(edit_in_full, *(values[place] for place in places)) if places else ()
    copy_at = dict(zip(places, copies, strict=True))
    return tuple(copy_at.get(place, value) for place, value in enumerate(values))


def _first_tensor(output: Any) -> Tensor | None:
    if isinstance(output, Mapping | list | tuple):
        parts = output.values() if isinstance(output, Mapping) else output
        return next((found for part in parts if (found := _first_tensor(part)) is not None), None)
    return output if isinstance(output, Tensor) and output.requires_grad else None


class BackwardHookCall:
    """The backward hooks of one call. The graph holds this, so it holds the module weakly and no input or output."""

    def __init__(self, module: Any, pre_hooks: list[Callable[..., Any]], hooks: list[Callable[..., Any]]) -> None:
        self._module, self._layer = ref(module), type(module).__name__
        self._pre_hooks, self._hooks = pre_hooks, hooks
        self._grad_output: _Gradients | None = None
        self._is_legacy = module._is_full_backward_hook is False

    def on_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments to give to `forward`."""
        self._input_kinds = [(arg.shape, arg.dtype, arg.device) if isinstance(arg, Tensor) else None for arg in args]
        self._inputs_are_tapped = bool(self._hooks and _places_with_gradient(args))
        args = _tapped(args, self._inputs_reached) if self._inputs_are_tapped else args
        self._versions = {place: args[place]._version for place in _places_with_gradient(args)}
        return args

    def on_output(self, output: Any, originals: tuple[Any, ...], args: tuple[Any, ...]) -> Any:
        """The result to give to the caller, who passed `originals` where `forward` got `args`."""
        outputs = output if isinstance(output, tuple) else (output,)
        if self._is_legacy and not _places_with_gradient(outputs):
            if (first := _first_tensor(output)) is not None:
                first.register_hook(lambda grad: self._outputs_reached((grad,))[0])
        elif not isinstance(output, Tensor | tuple):
            kind = type(output).__name__
            warnings.warn(f"{self._layer} returned a {kind}: backward hooks need a tensor or a tuple", stacklevel=5)
        tapped = _tapped(outputs, self._outputs_reached)
        for place, version in self._versions.items():
            copy = args[place]
            if copy is not originals[place] and copy._version != version:  # the caller must see an in-place write
                originals[place].copy_(
                    next((new for old, new in zip(outputs, tapped, strict=True) if old is copy), copy)
                )
        if not isinstance(output, tuple):
            return tapped[0]
        return type(output)(*tapped) if hasattr(output, "_fields") else tapped

    def _run(self, hooks: list[Callable[..., Any]], gradients: _Gradients, *more: _Gradients) -> _Gradients:
        for hook in hooks:
            result = hook(self._module(), gradients, *more)
            if result is not None:
                if len(result) != len(gradients):
                    raise RuntimeError(
                        f"a backward hook of {self._layer} returned {len(result)} gradients, not {len(gradients)}"
                    )
                gradients = tuple(result)
        return gradients

    def _outputs_reached(self, grad_output: _Gradients) -> _Gradients:
        grad_output = self._run(self._pre_hooks, grad_output)
        if self._inputs_are_tapped:
            self._grad_output = grad_output
        else:
            self._run(self._hooks, (None,) * len(self._input_kinds), grad_output)
        return grad_output

    def _inputs_reached(self, grad_input: _Gradients) -> _Gradients:
        grad_output, self._grad_output = self._grad_output, None
        if grad_output is None:  # a second derivative can reach the inputs without passing the outputs
            return grad_input
        one_for_each_tensor = tuple(
            zeros(kind[0], dtype=kind[1], device=kind[2]) if kind and grad is None else grad
            for grad, kind in zip(grad_input, self._input_kinds, strict=True)
        )
        return self._run(self._hooks, one_for_each_tensor, grad_output)
